"""Delayed messages: none is early, out of due order, repeated unflagged or forgotten.

Each region has a federated delayed exchange, and a plain queue that is bound to it. An AMQP 1.0 client
schedules messages through that exchange, or straight to the queue. These messages stay out of the ledger.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from meshbroker.broker.base.clock import NEVER
from meshbroker.wire.amqp091 import methods as m
from tests.simulation import features
from tests.simulation.client import Client, check_bare
from tests.simulation.plan import LARGE_BYTES, LATER, RESTARTS
from tests.simulation.timeline import Violation

_ROUNDING_S = 0.001  # of the store's time, at each start


def focus(plan, random):
    features.add_some(plan, random)
    features.delays(plan, random)
    if not plan.link_bytes_per_s and not plan.hoarded and random.random() < 0.5:
        plan.faults, plan.gentle = RESTARTS, False


@dataclass
class Delayed:
    number: int
    sender: Client
    exchange: str
    delay_ms: int
    size: int
    published_at: float
    confirmed_at: float = NEVER
    deliveries: Counter = field(default_factory=Counter)  # by region
    unflagged: Counter = field(default_factory=Counter)
    bare: bytes | None = None
    persistent, presettled, priority, ttl_ms, group_id = True, False, 0, None, None

    @property
    def body(self):
        return b"%d;" % self.number + bytes(self.size)

    def is_due_before(self, other):
        """For certain: a node notes the time somewhere between the publish and its confirm."""
        if self.exchange != other.exchange:
            return False
        if self.sender is other.sender and self.number < other.number and self.delay_ms <= other.delay_ms:
            return True
        latest = self.confirmed_at + self.delay_ms / 1000
        return self.sender.boot is other.sender.boot and latest < other.published_at + other.delay_ms / 1000

    def __str__(self):
        return f"delayed message {self.number} (from {self.sender.region}, for {self.delay_ms} ms)"


class Delays:
    def __init__(self, world):
        self.sent = []
        self._world = world
        self._readers = {}
        self._arrived = defaultdict(list)  # by region, those of its own

    def actions(self):
        return [self._publish, self._publish, self._read] * self._world.plan.delays

    def unfinished(self):
        world = self._world
        hosts = world.hosts if world.plan.delays else {}
        for region in hosts:
            self._read(region)
        for region, host in hosts.items():
            delays = host.node.broker.vhosts[world.plan.vhost_of(region)].delays.values()
            if count := sum(each.schedule.count for each in delays):
                yield f"{count} delayed messages wait at {region}"

    def audit(self):
        plan = self._world.plan
        for each in self.sent:
            origin = each.sender.region
            regions = [origin]
            if each.exchange and not plan.reloads:
                # An operator may delete the buffer of a dead region.
                living = [name for name in plan.names if plan.node_of(name) != plan.doomed]
                regions += [name for name in living if origin in [up.name for up in plan.upstreams[name]]]
            for region in regions:
                if each.confirmed_at != NEVER and not each.deliveries[region]:
                    raise Violation(f"forgotten on its way to {region}: {each}")

    def delivered(self, each, region, flagged, header):
        world, origin = self._world, each.sender.region
        world.timeline.trace(region, "gets", each, "flagged" if flagged else "unflagged")
        due = each.published_at + each.delay_ms / 1000 - _ROUNDING_S * len(world.hosts[origin].boots)
        if world.timeline.now < due and world.ledger.limits.kept_time(origin, each.published_at):
            raise Violation(f"early by {due - world.timeline.now:.3f} s: {each}")
        check_bare(each, header)
        if not each.sender.amqp10 and header.values["x-delay"] != -each.delay_ms:
            raise Violation(f"its header is not negated: {each}")
        each.deliveries[region] += 1
        each.unflagged[region] += not flagged
        if each.unflagged[region] > 1:
            raise Violation(f"twice unflagged at {region}: {each}")
        if region == origin and each.deliveries[region] == 1:
            for earlier in filter(each.is_due_before, self._arrived[region]):
                raise Violation(f"out of due order: {each} came after {earlier}")
            self._arrived[region].append(each)

    def _publish(self, region):
        if self._world.hosts[region].listening:
            _Sender(self._world, region).burst()

    def _read(self, region):
        """One at a time, or the order could not be seen."""
        reader = self._readers.get(region)
        if self._world.hosts[region].listening and (reader is None or reader.ended_at != NEVER):
            self._readers[region] = _Reader(self._world, region)


class _Sender(Client):
    bilingual = True

    def burst(self):
        world, random = self.world, self.random
        self._sent = []
        exchange = random.choice([LATER, ""]) if self.amqp10 else LATER
        roomy = world.plan.buffer_bytes > 1 << 20 and not world.plan.link_bytes_per_s
        for _ in range(random.choice([1, 4, 15])):
            delay_ms = random.choice([1, 50, 500, 500, 3000, random.randint(1, 8000)])
            size = LARGE_BYTES if roomy and random.random() < 0.02 else 0
            each = Delayed(len(world.delays.sent), self, exchange, delay_ms, size, world.timeline.now)
            world.timeline.trace(self.name, "publishes", each)
            world.delays.sent.append(each)
            self._sent.append(each)
            publish = m.BasicPublish(exchange=exchange, routing_key=LATER)
            self.protocol.publish(publish, each, headers={"x-delay": delay_ms}, apart=True)

    def hear(self, method):
        if isinstance(method, m.BasicNack):
            raise Violation(f"{self.name} had a delayed message refused")
        if not isinstance(method, m.BasicAck):
            super().hear(method)
            return
        for each in self._sent[0 if method.multiple else method.tag - 1 : method.tag]:
            each.confirmed_at = min(each.confirmed_at, self.world.timeline.now)
        self.world.ledger.on_promise(self.region)


class _Reader(Client):
    bilingual = True

    def __init__(self, world, region):
        super().__init__(world, region)
        self.send(m.BasicConsume(queue=LATER, consumer_tag=LATER, arguments={}))

    def take(self, method, header, body):
        delays = self.world.delays
        each = delays.sent[int(body.partition(b";")[0])]
        if body != each.body:
            raise Violation(f"its body has changed: {each}")
        delays.delivered(each, self.region, method.redelivered, header)
        self.send(m.BasicAck(tag=method.tag, multiple=False))
        self.world.ledger.on_risk(self.region)
