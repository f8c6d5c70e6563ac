"""A lone consumer gets one home's jobs of one priority in order, unless they are flagged."""

from collections import defaultdict

from tests.simulation.holds import NEWS_S
from tests.simulation.plan import JOBS, TWIN
from tests.simulation.roles import Getter
from tests.simulation.timeline import Violation

_WAY_S = 2  # for word of a consumer's leaving to cross sound links
_NOTICE_S = 15  # and to be missed on one that is not


class Order:
    def __init__(self, world):
        self.readers = []  # every client that has asked for jobs
        self._world = world
        self._arrivals = defaultdict(list)  # by node, queue and home

    def delivered(self, delivery):
        client, sent = delivery.client, delivery.sent
        if delivery.place not in (JOBS, TWIN):
            return
        home = sent.origin if delivery.place == JOBS else None
        earlier = self._arrivals[client.region, delivery.place, home]
        if delivery.flagged:
            # One that comes late is flagged instead.
            if not delivery.tally.unflagged and (not home or self._may_be_overtaken(client, sent)):
                delivery.tally.late |= any(not home or not _precedes(each.sent, sent) for each in earlier)
        elif home and client.connected:
            for other in reversed(earlier):
                if other.client is client and not other.flagged and _precedes(sent, other.sent):
                    if self._was_alone(client, sent):
                        raise Violation(f"out of order: {client.name} got {sent} after {other.sent}")
                    break
        earlier.append(delivery)

    def _may_be_overtaken(self, client, job):
        """On a single way, only through a rival. A get goes on borrowing after its client has left."""
        return (
            len(self._world.absences.ways(client.region, job.origin)) > 1
            or not self._was_alone(client, job)
            or any(
                isinstance(each, Getter) and each is not client and each.region == client.region
                for each in self.readers
            )
        )

    def _was_alone(self, client, job):
        """A job that was lent for a consumer elsewhere, and given back, has become ready anew."""
        absences = self._world.absences
        for other in self.readers:
            if other.boot is client.boot and other.region == client.region:
                if other is not client and other.ended_at + NEWS_S >= max(client.began_at, job.published_at):
                    return False
            else:
                links = absences.links_between(other.region, job.origin)
                wait_s = _NOTICE_S * len(links) if absences.longest_s(links, other.ended_at) else _WAY_S
                if other.ended_at + wait_s >= job.published_at:
                    return False
        return True


def _precedes(one, other):
    """Whether it surely became ready first, among the jobs of its priority."""
    if one.number >= other.number or one.priority != other.priority:
        return False
    return one.publisher is other.publisher or (one.answered_at or other.published_at) < other.published_at
