"""Time to live, length and delivery limits, and dead letters: when a queue may give a message up."""

from collections import defaultdict

from meshbroker.broker.base.clock import NEVER
from tests.simulation.plan import DEAD, JOBS, LONG_TTL_MS, place_of
from tests.simulation.timeline import Violation

_TRAVEL_S = 2.5  # the time left to live stands still while a message is on a wire
_ROUNDING_S = 0.01


class Limits:
    """A job may have met any policy that its home has had since it was published."""

    def __init__(self, plan, network):
        self._plan = plan
        self._network = network
        self._timeline = network.timeline
        self._policies = defaultdict(list)  # by region: each with the time when it came into force
        self._untimed_until = defaultdict(float)  # by region
        self._uncounted_s = defaultdict(float)  # by region

    def follow_policy(self, region):
        self._policies[region].append((self._timeline.now, self._plan.policies[region]))

    def lose_track_of_time(self, regions):
        """Their node starts with no record of a step of its clock, so what it has may expire at any time."""
        self._untimed_until.update(dict.fromkeys(regions, self._timeline.now))

    def kept_time(self, region, since):
        return self._untimed_until.get(region, -1) < since

    def doubt_stop(self, regions, stop_s):
        """Their node's clock has been set back, so it may take this stop for the correction."""
        for region in regions:
            self._uncounted_s[region] += stop_s

    def keeps_rejects(self, sent, place, region):
        """Whether a reject at that region must make a dead letter."""
        kept_at = [
            [bool(each.dead_letter_exchange) for each in self._met(sent, at)] for at in (sent.origin, region)
        ]
        steady = all(len(set(each)) == 1 for each in kept_at)
        return place in self._plan.limited_queues and (all(kept_at[0]) or (steady and all(kept_at[1])))

    def may_drop(self, job, sees_every_delivery):
        """Whether its home may have given it up, with no dead-letter exchange to show for it."""
        policies = self._met(job)
        return any(each.dead_letter_exchange is None for each in policies) and (
            self._may_have_expired(job)
            or any(each.max_length is not None and each.overflow == "drop-head" for each in policies)
            or self._may_be_spent(job, sees_every_delivery)
        )

    def most_left(self, jobs):
        """How many of one home's may be in its queue in the end. A message expires only at the head."""
        lasting = [
            job for job in jobs if max(self._ttls_s(job)) >= LONG_TTL_MS / 1000 or self.is_untimed(job)
        ]
        first = min((job.published_at for job in lasting), default=NEVER)
        return sum((job.answered_at or self._timeline.now) >= first for job in jobs)

    def check_delivery(self, job):
        if job.answered_at is not None and not self.is_untimed(job):
            expired_at = max(job.answered_at, self._network.delayed_until) + max(self._ttls_s(job))
            if self._timeline.now > expired_at + _TRAVEL_S + self._uncounted_s[job.origin]:
                raise Violation(f"delivered after its time to live: {job}")

    def check_letter(self, sent, region, death):
        reason, queue = death["reason"], death["queue"]
        sent.reasons[region] = reason
        if reason == "rejected":
            has_cause = sent.tallies[queue].rejects > 0
        else:
            has_cause = queue != JOBS or self._has_cause(sent, reason)
        if not has_cause:
            raise Violation(f"dead-lettered as {reason} without cause: {sent}")
        adopted = reason == "rejected" and not all(each.dead_letter_exchange for each in self._met(sent))
        if queue == JOBS and region != sent.origin and not adopted:
            raise Violation(f"dead-lettered as {reason} at {region}, which is not its home: {sent}")

    def check_counts(self, sent, releases, sees_every_delivery):
        """For a run in which no duplicate is excused."""
        for queue in set(self._plan.limited_queues) & set(sent.places):
            tally = sent.tallies[queue]
            ends = tally.outstanding + sum(reason != "rejected" for reason in sent.reasons.values())
            if ends > 1 or len(sent.reasons) > 1:
                raise Violation(f"dead-lettered, but not gone from {queue}: {sent}, {tally}, {sent.reasons}")
        if (
            sent.key == JOBS
            and sent.tallies[JOBS].deliveries - releases > max(self._delivery_limits(sent)) + 1
        ):
            raise Violation(f"delivered more often than its limit allows: {sent}")
        spent = sent.key == JOBS and "delivery_limit" in sent.reasons.values()
        if spent and not self._may_be_spent(sent, sees_every_delivery):
            raise Violation(f"dead-lettered as delivery_limit without cause: {sent}")

    def _met(self, sent, region=None):
        met = []
        for since, policy in reversed(self._policies[region or sent.origin]):
            met.append(policy)
            if since < sent.published_at:
                break
        return met

    def _ttls_s(self, job):
        pairs = [(job.ttl_ms, policy.message_ttl_ms) for policy in self._met(job)]
        return [min(NEVER if each is None else each for each in pair) / 1000 for pair in pairs]

    def _delivery_limits(self, job):
        return [NEVER if each.delivery_limit is None else each.delivery_limit for each in self._met(job)]

    def is_untimed(self, job):
        return job.published_at < self._untimed_until[job.origin]

    def _has_cause(self, job, reason):
        if reason == "maxlen":
            return any(each.max_length is not None for each in self._met(job))
        if reason == "delivery_limit":
            return self._may_be_spent(job, False)  # its last delivery may not have arrived yet
        return self._may_have_expired(job)

    def _may_have_expired(self, job):
        ttl_s = min(self._ttls_s(job))
        due = self._timeline.now + _ROUNDING_S >= job.published_at + ttl_s
        return due or (ttl_s != NEVER and self.is_untimed(job))

    def _may_be_spent(self, job, sees_every_delivery):
        limit = min(self._delivery_limits(job))
        return limit != NEVER and (job.tallies[JOBS].deliveries > limit or not sees_every_delivery)


def is_buried(sent):
    return any(sent.tallies[place_of(region, DEAD)].finished for region in sent.reasons)
