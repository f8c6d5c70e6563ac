"""A message crosses a link only if its home allows it, and reaches only the nodes that it allows."""

from collections import defaultdict

from tests.simulation import reach
from tests.simulation.plan import EVENTS, JOBS, NOT_AT_ALL, OUTBOX
from tests.simulation.sent import MARK
from tests.simulation.timeline import Violation


class Borders:
    def __init__(self, world):
        self._world = world
        self._plan = world.plan
        self._upstreams = defaultdict(set)  # all that each region has ever had
        self._lists = defaultdict(list)  # by region and name: each `lend_to`, and when it came into force

    def follow_settings(self, region):
        self._upstreams[region] |= {each.name for each in self._plan.upstreams[region]}
        for name in (JOBS, EVENTS, OUTBOX):
            self._lists[region, name].append(
                (self._world.timeline.now, self._plan.lend_to.get((region, name)))
            )

    def delivered(self, delivery):
        region, job = delivery.client.region, delivery.sent
        if delivery.place == JOBS and region != job.origin:
            ways = self._world.absences.ways(region, job.origin)
            if not any(all(self._may_cross(*link) for link in way) for way in ways):
                raise Violation(f"lent to {region} though it is not federated: {job}")

    def overhear(self, sender, receiver, is_link, data):
        """A relay has no client to tell what it has seen, so this listens to the wire between two regions."""
        for number in MARK.findall(data):
            sent = self._world.ledger.sent[int(number)]
            home, name = (sent.origin, sent.exchange or sent.key)
            if sent.route and is_link:
                home, name = sent.route.target, EVENTS
            lists = self._lists_since(home, name, sent.published_at)
            node = self._plan.node_of(receiver)
            vouched = is_link and (receiver, sender) not in self._plan.unvouched
            if not any(each is None or (vouched and node in each) for each in lists):
                raise Violation(f"sent from {sender} to {receiver} against lend_to: {sent}")

    def _may_cross(self, borrower, home):
        borrows = self._plan.federated.get((borrower, JOBS)) != NOT_AT_ALL
        return borrows and reach.consents(self._plan, home, borrower, JOBS, self._upstreams[home])

    def _lists_since(self, region, name, when):
        lists = []
        for since, nodes in reversed(self._lists[region, name]):
            lists.append(nodes)
            if since < when:
                break
        return lists or [None]
