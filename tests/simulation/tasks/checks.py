"""What must never happen to a task, judged by what clients see."""

from collections import defaultdict

from meshbroker.broker.base.clock import NEVER
from tests.simulation.holds import NEWS_S
from tests.simulation.timeline import Violation

_ROUNDING_S = 0.001  # of the store's time, at each start
_LINK_S = 1  # for a requeue to cross one sound link
_SLOW_COMMIT_S = 2
_SOCKET_S = 0.002  # at most, from a node to a client with auto-ack
_TRAVEL_S = 2.5  # the time left to live stands still while a message is on a wire


class Checks:
    def __init__(self, world, tasks):
        self._world = world
        self._tasks = tasks
        self._timeline = world.timeline
        self._passed_by = defaultdict(list)  # by task: handouts of later ones of its group, while it waited

    def delivered(self, handout):
        client, task = handout.client, handout.sent
        if not client.matches(task):
            raise Violation(f"{client.name} got what {client.selector!r} does not match: {task}")
        if client.connected:  # one that has left may be reading old bytes
            self._check_exclusive(handout)
            self._check_order(handout)
            self._check_requeues(handout)
            self._check_spill(handout)
            self._check_ttl(task)
        task.handouts.append(handout)

    def buried(self, task, region, reason):
        self._timeline.trace(region, "has buried", task, "as", reason)
        expired = self._timeline.now + 0.01 >= task.published_at + task.ttl_s
        untimed = not self._world.ledger.limits.kept_time(task.origin, task.published_at)
        causes = {
            "rejected": any(each.rejected for each in task.handouts),
            "expired": expired or (untimed and task.ttl_s != NEVER),
            "maxlen": task.rules.max_length is not None,
            "delivery_limit": task.rules.delivery_limit is not None,
        }
        if region != task.origin or not causes[reason]:
            raise Violation(f"dead-lettered at {region} as {reason} without cause: {task}")
        task.buried = True

    # Groups

    def _check_exclusive(self, handout):
        taker = handout.client
        for fellow in self._tasks.group_of(handout.sent):
            for held in fellow.handouts:
                crossed = taker.no_ack and held.at > handout.at - _SOCKET_S  # it was settled as it was sent
                if held.kept and held.client is not taker and not crossed:
                    self._timeline.trace("suspect:", held.client.name, "holds", fellow)
                    self._timeline.after(NEWS_S, self._judge_sharing, held, handout)

    def _judge_sharing(self, held, handout):
        """By now it is known whether one of the two had been closed."""
        if not any(each.client.dismissed or self._may_be_void(each) for each in (held, handout)):
            names = f"{held.client.name} and {handout.client.name}"
            raise Violation(f"{names} have one group at once: {held.sent} and {handout.sent}")

    def _check_order(self, handout):
        """A task that was passed may have been given up, so only its coming later shows the fault."""
        client, task = handout.client, handout.sent
        # An auto-ack delivery lets its group go on while it is still on its way.
        for later in [] if client.no_ack else self._passed_by.pop(task, []):
            revived = task.rules.sheds and self._world.hosts[task.origin].stopped_since(task.published_at)
            if not (revived or self._may_be_void(later) or _is_done(task)):
                passing = f"{later.client.name} got {later.sent} at {later.at:.4f}"
                raise Violation(f"out of group order: {passing}, while {task} waited")
        for earlier in self._tasks.group_of(task):
            in_hand = any(each.client is client and each.requeued_by == NEVER for each in earlier.handouts)
            if earlier.precedes(task) and not in_hand and not _is_done(earlier):
                self._passed_by[earlier].append(handout)

    def _may_be_void(self, handout):
        """Whether its home may have taken it back, or lost it, without its client's knowing."""
        task = handout.sent
        lost = task.confirmed_at == NEVER and task.sender.dismissed
        return lost or self._world.holds.may_be_taken_back(handout)

    # Back-off

    def _check_requeues(self, handout):
        world, task, rules = self._world, handout.sent, handout.sent.rules
        requeued = [each for each in task.handouts if self._must_reach_home(each)]
        if not requeued or self._may_be_void(handout):
            return
        counted = [each for each in requeued if not self._may_go_uncounted(each)]
        if len(counted) > (rules.delivery_limit or NEVER):
            raise Violation(f"delivered after {len(counted)} requeues, which is over its limit: {task}")
        since, count = requeued[-1].released_at, len({*counted, requeued[-1]})
        due = since + rules.back_off_s(count) - _ROUNDING_S * len(world.hosts[task.origin].boots)
        if handout.at < due and world.ledger.limits.kept_time(task.origin, since):
            raise Violation(f"back {due - handout.at:.3f} s early from requeue {count}: {task}")

    def _must_reach_home(self, handout):
        """Whether it was requeued, and no fault can have kept that from its home's store."""
        if handout.requeued_by == NEVER or self._may_be_void(handout):
            return False
        world, home = self._world, self._world.hosts[handout.sent.origin]
        links = world.absences.links_between(handout.client.region, handout.sent.origin)
        home_by = handout.requeued_by + _LINK_S * len(links)
        if world.absences.longest_s(links, handout.released_at):
            home_by = self._timeline.now
        carriers = [boot for borrower, _ in links for boot in world.hosts[borrower].boots]
        if any(boot.exited_at >= handout.at and boot.ended_at <= home_by for boot in carriers):
            return False
        commit_s = _SLOW_COMMIT_S if home.slow_until > handout.at - _SLOW_COMMIT_S else world.plan.commit_s
        return not any(
            boot.exited_at >= handout.released_at and boot.ended_at <= home_by + 2 * commit_s
            for boot in home.boots
        ) and not home.left_unsaved_since(handout.released_at)

    def _may_go_uncounted(self, handout):
        """A home that hears of a requeue after a restart will not risk counting it twice towards a limit."""
        task = handout.sent
        return (
            task.rules.delivery_limit is not None
            and handout.client.region != task.origin
            and self._world.hosts[task.origin].stopped_since(handout.at - NEWS_S)
        )

    # Spill and expiry

    def _check_spill(self, handout):
        """Until it is overdue, a task is kept for a consumer at its home that would take it."""
        task = handout.sent
        if self._world.upgrades.has_drained_since(self._world.hosts[task.origin], task.published_at):
            return
        early_s = task.published_at + task.rules.spill_s - handout.at
        if early_s > 0 and handout.client.region != task.origin and not self._tasks.has_overflow:
            for hand in self._tasks.hands:
                waiting = hand.connected and hand.subscribed_at < task.published_at
                if waiting and hand.region == task.origin and hand.matches(task):
                    raise Violation(f"lent {early_s:.3f} s early, though {hand.name} would take it: {task}")

    def _check_ttl(self, task):
        world = self._world
        expired_at = max(task.confirmed_at, world.network.delayed_until) + task.ttl_s
        timed = world.ledger.limits.kept_time(task.origin, task.published_at)
        timed &= not world.hosts[task.origin].wall_clock.was_set_back
        if timed and self._timeline.now > expired_at + _TRAVEL_S:
            raise Violation(f"delivered after its time to live: {task}")


def _is_done(task):
    """As far as its workers know: a fault may yet bring it back."""
    return any(each.acked or each.rejected for each in task.handouts)
