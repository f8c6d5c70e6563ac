"""Time to live, length and delivery limits, and dead letters: when a queue may give a message up."""

from tests.simulation.plan import DEAD, JOBS, LONG_TTL_MS, RESTARTS, place_of
from tests.simulation.timeline import Violation

_TRAVEL_S = 2.5  # the time left to live stands still while a message is on a wire


class Limits:
    def __init__(self, plan, timeline):
        self.delayed_until = 0.0  # the end of the last silence
        self._plan = plan
        self._timeline = timeline
        self._clocks_are_steady = plan.faults != RESTARTS

    def ttl_s(self, job):
        ttls_ms = [job.ttl_ms, self._plan.policies[job.origin].message_ttl_ms, LONG_TTL_MS]
        return min(each for each in ttls_ms if each is not None) / 1000

    def keeps_rejects(self, sent, place, node):
        """Whether a reject at that node must make a dead letter."""
        policies = self._plan.policies
        return place in self._plan.limited_queues and any(
            policies[each].dead_letter_exchange for each in (sent.origin, node)
        )

    def may_drop(self, job, sees_every_delivery):
        """Whether its home may have given it up, with no dead-letter exchange to show for it."""
        policy = self._plan.policies[job.origin]
        return policy.dead_letter_exchange is None and (
            self.ttl_s(job) < LONG_TTL_MS / 1000
            or (policy.max_length is not None and policy.overflow == "drop-head")
            or self._may_be_spent(job, sees_every_delivery)
        )

    def check_delivery(self, job):
        if self._clocks_are_steady and job.answered_at is not None:
            expired_at = max(job.answered_at, self.delayed_until) + self.ttl_s(job)
            if self._timeline.now > expired_at + _TRAVEL_S:
                raise Violation(f"delivered after its time to live: {job}")

    def check_letter(self, sent, node, death):
        reason, queue = death["reason"], death["queue"]
        sent.reasons[node] = reason
        if reason == "rejected":
            has_cause = sent.tallies[queue].rejects > 0
        else:
            has_cause = queue != JOBS or self._has_cause(sent, reason)
        if not has_cause:
            raise Violation(f"dead-lettered as {reason} without cause: {sent}")
        adopted = reason == "rejected" and not self._plan.policies[sent.origin].dead_letter_exchange
        if queue == JOBS and node != sent.origin and not adopted:
            raise Violation(f"dead-lettered as {reason} at {node}, which is not its home: {sent}")

    def check_counts(self, sent, sees_every_delivery):
        """For a run in which no duplicate is excused."""
        for queue in set(self._plan.limited_queues) & set(sent.places):
            tally = sent.tallies[queue]
            ends = tally.outstanding + sum(reason != "rejected" for reason in sent.reasons.values())
            if ends > 1 or len(sent.reasons) > 1:
                raise Violation(f"dead-lettered, but not gone from {queue}: {sent}, {tally}, {sent.reasons}")
        limit = self._plan.policies[sent.origin].delivery_limit
        if sent.key == JOBS and limit is not None and sent.tallies[JOBS].deliveries > limit + 1:
            raise Violation(f"delivered more often than its limit allows: {sent}")
        spent = sent.key == JOBS and "delivery_limit" in sent.reasons.values()
        if spent and not self._may_be_spent(sent, sees_every_delivery):
            raise Violation(f"dead-lettered as delivery_limit without cause: {sent}")

    def _has_cause(self, job, reason):
        if reason == "maxlen":
            return self._plan.policies[job.origin].max_length is not None
        if reason == "delivery_limit":
            return self._may_be_spent(job, False)  # its last delivery may not have arrived yet
        leap_s = 0 if self._clocks_are_steady else LONG_TTL_MS / 2000
        return self._timeline.now + leap_s >= job.published_at + self.ttl_s(job)

    def _may_be_spent(self, job, sees_every_delivery):
        limit = self._plan.policies[job.origin].delivery_limit
        return limit is not None and (job.tallies[JOBS].deliveries > limit or not sees_every_delivery)


def is_buried(sent):
    return any(sent.tallies[place_of(node, DEAD)].finished for node in sent.reasons)
