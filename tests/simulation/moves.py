"""An operator's moves: none loses a message, doubles it, or takes one that it was not asked to.

Each region has a parked queue, and one to replay into, whose rejects are parked again. These messages stay
out of the ledger.
"""

from collections import Counter
from dataclasses import dataclass, field

from meshbroker.auth.access import Access
from meshbroker.config.users import PermissionSettings
from meshbroker.operations.actor import Actor
from meshbroker.operations.moving import start_move
from meshbroker.wire.amqp091 import methods as m
from tests.simulation import features
from tests.simulation.client import Client, check_bare
from tests.simulation.plan import LARGE_BYTES, PARKED, REPLAYED, RESTARTS
from tests.simulation.timeline import Violation


def focus(plan, random):
    features.add_some(plan, random)
    plan.moves = random.randint(2, 5)
    if not plan.link_bytes_per_s and not plan.hoarded and random.random() < 0.7:
        plan.faults, plan.gentle = RESTARTS, False


@dataclass
class Parked:
    number: int
    region: str
    size: int
    confirmed: bool = False
    asked_for: bool = False  # by a move that began after it was published
    acked: bool = False
    first_deliveries: Counter = field(default_factory=Counter)  # unflagged, by how often it has died
    boots: set = field(default_factory=set)  # in which it was acked
    bare: bytes | None = None
    persistent, presettled, priority, ttl_ms, group_id = True, False, 0, None, None

    @property
    def body(self):
        return b"%d;" % self.number + bytes(self.size)

    def __str__(self):
        return f"parked message {self.number} at {self.region}"


class Moves:
    def __init__(self, world):
        self.sent = []
        self.rejecting = True
        self._world = world
        self._moves = {}  # the latest, by region
        self._readers = {}

    def actions(self):
        return [
            self._publish,
            self._publish,
            self._move_some,
            self._move_some,
            self._read,
        ] * self._world.plan.moves

    def unfinished(self):
        self.rejecting = False
        regions = list(self._world.hosts) if self._world.plan.moves else []
        for region in regions:
            self._read(region)
            if self._parked(region).ready:
                self._move(region, REPLAYED, None, 0)
        for region in regions:
            if self._is_moving(region):
                yield f"a move at {region} does not end"

    def audit(self):
        for each in self.sent:
            if each.confirmed and not each.acked:
                raise Violation(f"lost in a move: {each}")

    def delivered(self, each, flagged, header, boot):
        """Returns whether to reject it."""
        self._world.timeline.trace(each, "arrives", "flagged" if flagged else "unflagged")
        check_bare(each, header)
        if not each.asked_for:
            raise Violation(f"moved though no move asked for it: {each}")
        deaths = sum(death["count"] for death in header.deaths)
        each.first_deliveries[deaths] += not flagged
        if each.first_deliveries[deaths] > 1:
            raise Violation(f"twice unflagged after a move: {each}")
        if boot in each.boots:
            raise Violation(f"doubled by a move: {each}")
        if self.rejecting and self._world.random.random() < 0.3:
            return True
        each.acked = True
        each.boots.add(boot)
        return False

    def _parked(self, region):
        world = self._world
        return world.hosts[region].node.broker.vhosts[world.plan.vhost_of(region)].queues[PARKED]

    def _is_moving(self, region):
        move = self._moves.get(region)
        if move is not None and move.moved > move.total:
            raise Violation(f"a move at {region} has taken more than was there")
        return move is not None and move.queue is self._parked(region) and move.state == "running"

    def _publish(self, region):
        if self._world.hosts[region].listening:
            _Sender(self._world, region).burst()

    def _move_some(self, region):
        random = self._world.random
        if self._world.hosts[region].listening:
            to, colour = random.choice([REPLAYED, REPLAYED, None]), random.choice([None, 0, 1])
            self._move(region, to, colour, random.choice([0, 0, 3]))
            self._world.ledger.on_risk(region)

    def _move(self, region, to, colour, limit):
        if self._is_moving(region):
            return
        self._world.timeline.trace(region, "moves to", to, "colour", colour, "limit", limit)
        for each in self.sent:
            each.asked_for |= each.region == region and to is not None and colour in (None, each.number % 2)
        vhost, host = self._parked(region).vhost, self._world.hosts[region]
        actor = Actor(vhost, Access("operator", PermissionSettings(vhost.name, ".*", ".*", ".*")))
        where = "" if colour is None else f"colour = {colour}"
        host.turn(lambda: self._moves.update({region: start_move(actor, PARKED, to, where, limit)}))

    def _read(self, region):
        reader = self._readers.get(region)
        if self._world.hosts[region].listening and (reader is None or not reader.connected):
            self._readers[region] = _Reader(self._world, region)


class _Sender(Client):
    bilingual = True

    def burst(self):
        world, random = self.world, self.random
        self._sent = []
        for _ in range(random.choice([1, 4, 15])):
            size = random.choice([0] * 20 + [50_000, LARGE_BYTES])
            each = Parked(len(world.moves.sent), self.region, size)
            world.moves.sent.append(each)
            self._sent.append(each)
            publish = m.BasicPublish(exchange="", routing_key=PARKED)
            self.protocol.publish(publish, each, headers={"colour": each.number % 2})

    def hear(self, method):
        if not isinstance(method, m.BasicAck):
            super().hear(method)
            return
        for each in self._sent[0 if method.multiple else method.tag - 1 : method.tag]:
            each.confirmed = True


class _Reader(Client):
    bilingual = True

    def __init__(self, world, region):
        super().__init__(world, region)
        self.send(m.BasicConsume(queue=REPLAYED, consumer_tag=REPLAYED, arguments={}))

    def take(self, method, header, body):
        moves = self.world.moves
        each = moves.sent[int(body.partition(b";")[0])]
        if body != each.body:
            raise Violation(f"its body has changed: {each}")
        if moves.delivered(each, method.redelivered, header, id(self.boot)):
            self.send(m.BasicNack(tag=method.tag, requeue=False))
        else:
            self.send(m.BasicAck(tag=method.tag, multiple=False))
        self.world.ledger.on_risk(self.region)
