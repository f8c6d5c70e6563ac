"""An AMQP client of either protocol, which tells the ledger all that it does and sees.

It reads its socket to the end, even after leaving, so that no delivery goes unrecorded.
"""

from meshbroker.broker.base.clock import NEVER
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.values.errors import Code
from tests.simulation.amqp091 import Amqp091
from tests.simulation.amqp10 import Amqp10
from tests.simulation.delivery import Delivery
from tests.simulation.ledger import CONFIRMED, NACKED, RETURNED
from tests.simulation.plan import DELAYS, JOBS, SIZES, TTLS_MS
from tests.simulation.timeline import Violation

_ROUND_TRIP_S = 0.004  # at most, to its node


class Client:
    expects_only_its_own = True
    mode = m.ConfirmSelect(no_wait=True)
    bilingual = False  # whether all that it does can be done in AMQP 1.0
    may_presettle = False  # a publish, which then has no answer
    may_release = True  # in place of a requeue that counts
    consuming = False
    busy_until = 0.0
    sole = False  # whether it is an exclusive or single active consumer

    def __init__(self, world, region, place=None, no_ack=False, amqp10=False):
        self.world = world
        self.region = region
        self.host = host = world.hosts[region]
        self.random = world.random
        self.place = place
        self.no_ack = no_ack
        self.active = True
        self.boot = host.boots[-1]
        self.began_at, self.ended_at = world.timeline.now, NEVER
        self.blocked = False  # whether the node has ever stopped reading it
        self.deliveries = []
        self.unacked = {}
        self.unconfirmed = {}
        self.name = f"{type(self).__name__.lower()} {world.next_number()} at {region}"
        self._closed = False
        self._published = 0
        rate = world.plan.amqp10_rate
        self.amqp10 = amqp10 or bool(self.bilingual and rate and self.random.random() < rate)
        self.name += " (1.0)" * self.amqp10
        self._socket, far = world.network.connect(self.name, region, 0.001, False)
        self._socket.owner = self
        # A write that is cut short loses an auto-ack delivery, and flags another that nobody saw.
        host.accept(far, may_stall=not no_ack and not world.ledger.exact)
        world.clients[self] = None
        if place == JOBS:
            world.order.readers.append(self)
        world.timeline.trace(self.name, "connects for", place, "with auto-ack" if no_ack else "")
        self.protocol = (Amqp10 if self.amqp10 else Amqp091)(self, self._socket)

    @property
    def connected(self):
        return self.active and self.boot.ended_at == NEVER

    @property
    def dismissed(self):
        """Whether its node has closed its channel, or stopped."""
        return self._closed or self.boot.ended_at != NEVER

    def on_delivery(self, delivery):
        pass

    def on_method(self, method):
        pass

    def send(self, method):
        if self.active:
            self.protocol.send(method)

    def later(self, delay_s, action, *arguments):
        self.world.timeline.after(delay_s, lambda: self.active and action(*arguments))

    def publish(self, exchange, key, reply_to="", persistent=False, size=0, headers=None, request=None):
        """Unless told, it picks whether the message is persistent, and its size."""
        random, plan = self.random, self.world.plan
        persistent = random.random() < 0.85 or persistent
        size = size or (random.choice(SIZES) if random.random() < plan.large_rate else random.randrange(90))
        sent = self.world.ledger.publish(self, exchange, key, persistent, size, request)
        if key == JOBS and "x-max-priority" in plan.arguments:
            sent.priority = random.randint(0, 1)
        if key == JOBS and random.random() < plan.ttl_rate:
            sent.ttl_ms = random.choice(TTLS_MS)
        self._published += 1
        sent.presettled = self.amqp10 and self.may_presettle and random.random() < 0.15
        if not sent.presettled:
            self.unconfirmed[self._published] = sent
        publish = m.BasicPublish(exchange=exchange, routing_key=key, mandatory=request is not None)
        self.protocol.publish(publish, sent, reply_to, headers)
        return sent

    def reply(self, request):
        self.publish("", request.reply_to, request=request)

    def settle(self, method):
        self.send(method)
        self.settled(method)

    def settled(self, method):
        tag, ledger = method.tag, self.world.ledger
        nack = isinstance(method, m.BasicNack)
        for each in [each for each in self.unacked if each <= tag] if method.multiple else [tag]:
            verb = "acks" if not nack else "requeues" if method.requeue else "rejects"
            self.world.timeline.trace(self.name, verb, "tag", each)
            delivery = self.unacked.pop(each)
            delivery.released_at = min(delivery.released_at, self.world.timeline.now)
            delivery.acked = not nack
            if verb == "requeues":
                ledger.requeued(delivery)
            else:
                ledger.finished(delivery, self.region, rejected=nack)
        if nack and not method.requeue:
            ledger.on_risk(self.region)

    def leave(self):
        if self.active:
            self.world.timeline.trace(self.name, "leaves")
            if self.random.random() < 0.5:
                self.protocol.send(m.ConnectionClose(code=200, text=""))
                self.active = False
            else:
                self.hang_up()

    def hang_up(self):
        self._socket.shut()
        self.active = False

    def received(self, data):
        self.protocol.received(data)

    def ended(self):
        self.active = False
        self.ended_at = self.world.timeline.now
        self._socket.close()
        del self.world.clients[self]
        if self.protocol.within_a_delivery:  # the rest was still in the store, or behind its window
            self.world.ledger.sees_every_delivery = False
        for delivery in self.unacked.values():
            self.world.ledger.requeued(delivery)

    def returned(self, sent):
        self.world.ledger.answered(sent, RETURNED)

    def hear(self, method):
        self._closed |= isinstance(method, m.ChannelClose)
        if isinstance(method, m.BasicAck | m.BasicNack):
            tags = [tag for tag in self.unconfirmed if tag < method.tag] if method.multiple else []
            if method.tag not in self.unconfirmed:
                raise Violation(f"{self.name} had two answers to publish {method.tag}")
            for tag in [*tags, method.tag]:
                answer = CONFIRMED if isinstance(method, m.BasicAck) else NACKED
                self.world.ledger.answered(self.unconfirmed.pop(tag), answer)
        elif isinstance(method, m.ChannelClose) and f"no queue '{JOBS}'" in method.text:
            self.leave()  # it came between an operator's delete and declare
        elif isinstance(method, m.ChannelClose) and "is deleted" in method.text:
            self._doubt_last_acks()  # a link's deliveries go back with it
            self.leave()
        elif isinstance(method, m.ChannelClose) and "transaction is rolled back" in method.text:
            self.leave()  # a queue is full, or a reply was refused
        elif isinstance(method, m.ChannelClose) and "partial tx completion" in method.text:
            self.leave()  # a full queue refused one of its publishes, and the rest stands
        elif (
            isinstance(method, m.ChannelClose)
            and "exclusive" in method.text
            and self.world.plan.exclusive_rate
        ):
            self.leave()
        elif isinstance(method, m.ChannelClose) and ("timed out" in method.text or "loans" in method.text):
            self.world.timeline.trace(self.name, "is closed:", method.text)
            self._doubt_last_acks()
            if self.connected:
                self.world.holds.check_closing(self, method.text)
            self.leave()
        elif isinstance(method, m.ConnectionBlocked):
            self.blocked = True
        elif isinstance(method, m.ConnectionClose | m.ChannelClose):
            if method.code != Code.CONNECTION_FORCED:
                raise Violation(f"{self.name} was closed: {method.text}")
            self.active = False
            self.protocol.send(m.ConnectionCloseOk())
        elif self.active:
            self.on_method(method)

    def take(self, method, header, body):
        world, ledger = self.world, self.world.ledger
        death = header.deaths[0] if header.deaths else None
        exchange = method.exchange if death is None else death["exchange"]
        sent = ledger.identify(exchange, method.routing_key, header.persistent, body)
        if isinstance(method, m.BasicReturn):
            self.returned(sent)
            return
        if not sent.route:  # those speak 0-9-1
            check_bare(sent, header)
        flag = "flagged" if method.redelivered else "unflagged"
        world.timeline.trace(self.name, "gets", sent, flag, "as tag", method.tag)
        if death is not None and death["queue"] not in DELAYS:
            ledger.limits.check_letter(sent, self.region, death)
            if death["reason"] != "rejected":
                world.holds.buried(sent, death["queue"], self)
        expected = self.expects_only_its_own and death is None
        tally = ledger.delivered(sent, self.region, self.place, method.redelivered, expected)
        if self.active and tally.gone_from == self.region:  # one that has left may be reading old bytes
            raise Violation(f"delivered after a transaction had settled it: {sent}")
        counted = ledger.counts(sent, self.place)
        delivery = Delivery(self, world.timeline.now, method.redelivered, method.tag, sent, header, counted)
        self.deliveries.append(delivery)
        for check in (world.borders, world.holds, world.order, world.upgrades):
            check.delivered(delivery)
        if self.no_ack:
            tally.finished = True
        else:
            self.unacked[method.tag] = delivery
        if self.active:
            self.on_delivery(delivery)

    def _doubt_last_acks(self):
        for each in self.deliveries:
            if each.acked and each.released_at > self.world.timeline.now - _ROUND_TRIP_S:
                each.tally.outstanding -= 1  # its ack may have crossed the close


def check_bare(sent, header):
    """Where both ends speak AMQP 1.0."""
    if sent.bare and header.bare and sent.bare != header.bare:
        raise Violation(f"its bare message has changed: {sent}")
