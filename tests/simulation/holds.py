"""Work that a connected consumer holds is not given to another, and its ack of a loan counts."""

from meshbroker.broker.base.clock import NEVER
from tests.simulation.plan import CONSUMER_TIMEOUT, JOBS, SINGLE_ACTIVE, TASKS, TWIN
from tests.simulation.timeline import Violation

NEWS_S = 0.5  # the longest that a node's word takes to reach its client
_UNHANDED_S = 6  # a loan may wait this long for a consumer
_RECALL_S = 3
_LEASE = 0.4  # of the grace: a sole consumer may be closed once its link has been away so long


class Holds:
    def __init__(self, world):
        self._world = world
        self._timeline = world.timeline
        self._absences = world.absences
        self._recalls = []  # where and when
        self.on_loan = lambda delivery: None  # told of a job that is held away from its home

    def delivered(self, delivery):
        client, sent = delivery.client, delivery.sent
        self._check_others(sent, delivery.place, client)
        if delivery.place == JOBS and client.consuming:
            self._check_sole(delivery)
        if not client.no_ack:
            delivery.tally.holds.append(delivery)
            if _home(delivery) not in (None, client.region):
                self.on_loan(delivery)
            if (timeout_s := self._timeout_s(delivery, surely=True)) != NEVER:
                self._timeline.after(1.25 * timeout_s + 2 * NEWS_S, self._check_timed_out, delivery)

    def buried(self, sent, queue, client):
        """Its home has given it up, though nobody rejected it."""
        if queue == JOBS:
            self._check_others(sent, queue, client)

    def recalled(self, region):
        """Whoever holds one of its jobs must be closed, if word can get there."""
        self._recalls.append((region, self._timeline.now))
        for client in self._world.clients:
            for held in client.unacked.values():
                if held.kept and _home(held) == region != client.region:
                    self._timeline.after(_RECALL_S, self._check_recalled, held)

    def check_closing(self, client, text):
        """A node has closed the client's channel over what it holds."""
        now = self._timeline.now
        unsettled = [each for each in client.deliveries if each.released_at > now - NEWS_S or client.blocked]
        if "timed out" in text:
            has_cause = any(map(self._is_overdue, unsettled))
        elif "recalled" in text:
            has_cause = any(map(self._may_be_recalled, unsettled))
        else:
            sole = client.sole or SINGLE_ACTIVE in self._world.plan.arguments  # a get holds such a queue too
            has_cause = sole and any(map(self._may_be_void, unsettled))
        if not has_cause:
            raise Violation(f"{client.name} was closed without cause: {text}")

    def _check_others(self, sent, place, taker):
        if not taker.connected or not sent.tallies[place].holds:
            return
        if self._world.ledger.may_repeat(sent, place):
            return
        for held in sent.tallies[place].holds:
            if held.kept and not self.may_be_taken_back(held):
                self._accuse(held, taker, f"given to {taker.name} while {held.client.name} holds it: {sent}")
            elif held.acked and self._ack_must_count(held):
                self._accuse(held, taker, f"given to {taker.name} after {held.client.name} acked it: {sent}")

    def _check_sole(self, delivery):
        taker, home = delivery.client, delivery.sent.origin
        for_one = SINGLE_ACTIVE in self._world.plan.arguments_at(home)
        for other in self._world.clients:
            if (
                (other.sole or for_one)
                and other.consuming
                and other.region != taker.region
                and taker.connected
            ):
                for held in other.unacked.values():
                    rivals = held.place == JOBS and held.sent.origin == home and not held.sent.excused
                    forgotten = self._world.hosts[home].left_unsaved_since(held.at - _UNHANDED_S)
                    if (
                        rivals
                        and held.kept
                        and not forgotten
                        and (taker.sole or not self.may_be_taken_back(delivery))
                    ):
                        complaint = f"{other.name} and {taker.name} work at once on the jobs of {home}"
                        self._accuse(held, taker, f"{complaint}: {held.sent} and {delivery.sent}")
                        break

    def _accuse(self, held, taker, complaint):
        """Unless it turns out that one of them had been closed, and did not know yet."""

        def judge():
            if not (held.client.dismissed or taker.dismissed):
                raise Violation(complaint)

        self._timeline.trace("suspect:", complaint)
        self._timeline.after(NEWS_S, judge)

    def _check_timed_out(self, held):
        if held.kept and not held.sent.excused:
            raise Violation(f"{held.client.name} holds {held.sent} past the ack timeout")

    def _check_recalled(self, held):
        undisturbed = not self._absences.longest_s(self._links(held), held.at - _UNHANDED_S)
        if held.kept and undisturbed and not held.sent.excused:
            raise Violation(f"{held.client.name} holds {held.sent} though it was recalled")

    def _may_be_recalled(self, held):
        homes = {home for _, home in self._links(held)}
        return any(region in homes and at >= held.at - _UNHANDED_S for region, at in self._recalls)

    def _links(self, held):
        if held.place not in (JOBS, TASKS, TWIN):
            return set()
        return self._absences.links_between(held.client.region, _home(held))

    def may_be_taken_back(self, held):
        links, since = self._links(held), held.at - _UNHANDED_S
        hosts = [self._world.hosts[node] for link in links for node in link]
        return (
            self._absences.outlasted_grace(links, since)
            or any(host.burnt_at >= since - self._world.plan.grace_s for host in hosts)
            or any(host.left_unsaved_since(since) for host in hosts)
            or self._is_overdue(held)
            or self._may_be_recalled(held)
        )

    def _may_be_void(self, held):
        away_s = self._absences.longest_s(self._links(held), held.at - _UNHANDED_S)
        return bool(self._links(held)) and (
            away_s + 2 * NEWS_S >= _LEASE * self._world.plan.grace_s
            or self.may_be_taken_back(held)
            or self._may_be_gone(held)
        )

    def _may_be_gone(self, held):
        """Whether it may have ceased to exist at its home."""
        hosts = [self._world.hosts[home] for _, home in self._links(held)]
        restarted = any(host.stopped_since(held.at - _UNHANDED_S) for host in hosts)
        return held.sent.excused or (restarted and not held.sent.persistent)

    def _ack_must_count(self, held):
        """Until it is home, an ack is only in the memory of the nodes on its way."""
        links = self._links(held)
        carriers = [self._world.hosts[borrower] for borrower, _ in links]
        return (
            held.place == JOBS
            and bool(links)
            and not held.client.blocked
            and not any(host.stopped_since(held.released_at) for host in carriers)
            and not self.may_be_taken_back(held)
        )

    def _is_overdue(self, held):
        until = self._timeline.now if held.client.blocked else min(held.released_at, self._timeline.now)
        return until - held.at + NEWS_S >= self._timeout_s(held, surely=False)

    def _timeout_s(self, held, surely):
        """The ack timeout that applies for sure, or else the shortest that may."""
        plan = self._world.plan
        regions = {held.client.region, _home(held)} - {None}
        if not surely and plan.ack_timeouts_s:
            regions |= {home for _, home in self._links(held)}
        if CONSUMER_TIMEOUT in plan.arguments and held.place in plan.shared_queues:
            return plan.arguments[CONSUMER_TIMEOUT] / 1000
        return min(plan.ack_timeouts_s.get(plan.node_of(region), NEVER) for region in regions)


def _home(delivery):
    """No client can tell where an event's is."""
    return delivery.sent.origin if delivery.place in (JOBS, TASKS) else None
