"""Takes messages from one queue of another broker, within a credit, and settles them late."""

from collections import OrderedDict
from typing import Final

from meshbroker.amqp091.client.channel import RETRY_S, Channel, Channels, Listener
from meshbroker.amqp091.client.content import Content
from meshbroker.amqp091.client.prefetch import KEEP, STALL_S, Prefetch
from meshbroker.broker.base.clock import Chore, Timer
from meshbroker.broker.base.message import ACK, GIVE_BACK, REJECT, REQUEUE, Message
from meshbroker.dialing.standoff import Sample, Standoff
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.values.errors import Code
from meshbroker.wire.values.scalars import to_bytes, to_text
from meshbroker.wire.values.tables import Table

_LEAST_PAUSE_S: Final = 0.1  # between two consumers, or two counts
_TAG_BYTES: Final = 230  # leaves room for a number


class Delivery:
    """What settles one delivery. Once its channel has closed, the server has taken the message back."""

    def __init__(
        self, intake: "Intake", channel: Channel, method: m.BasicDeliver | m.BasicGetOk, message: Message
    ) -> None:
        self.intake = intake
        self.channel = channel
        self.tag: int = method.tag
        self.consumer_tag: str | None = method.consumer_tag if isinstance(method, m.BasicDeliver) else None
        self.routing_key: str = method.routing_key
        self.redelivered: bool = method.redelivered
        returns = message.headers().get("x-delivery-count") if self.redelivered else None
        # How often the server has taken it back, if it counts that, as one with a delivery limit does.
        self.returns: int = max(returns, 0) if isinstance(returns, int) else 0

    def settle(self, outcome: int) -> None:
        if self.channel.open:
            self.intake.settle(self, outcome)


class Leaver:
    """A consumer that has been replaced.

    At a cancel, a quorum queue takes back what is on its way, and counts that as a delivery. So the cancel
    waits until the consumer's prefetch is used up, or nothing more is likely, and no settlement frees it.
    """

    def __init__(self, consumer_tag: str, free: int) -> None:
        self.consumer_tag = consumer_tag
        self.free = free
        self.settlements: list[tuple[int, int]] = []


class Intake(Listener):
    """It creates no queue: it asks for it each second, on a new channel, until it is there."""

    def __init__(self, channels: Channels, queue_name: str, tag: str, standoff: Standoff) -> None:
        self.channels = channels
        self.clock = channels.clock
        self.queue_name = queue_name
        self.arguments: Table = {}  # of its consumers
        self.prefetch = Prefetch()
        self.standoff = standoff
        self.getting = False
        self.counted_flaw = ""  # about a message that the server will count again when it takes it back
        self._tag = to_text(to_bytes(tag)[:_TAG_BYTES])
        self._channel: Channel | None = None
        self._consumer_tag = ""
        self._consumers = 0
        self._leaver: Leaver | None = None
        self._found = False
        self._in_doubt = False  # the last refusal may have been of the consumer, not of the declare
        self._count = 0
        self._room_bytes = 0
        self._renew_at = 0.0
        self._open_tags: OrderedDict[int, None] = OrderedDict()  # as the server knows them
        self._acks: list[int] = []
        self._requeues: list[tuple[int, int]] = []  # tags and outcomes
        self._at_end_of_turn = Chore(self.clock.last, self._send_acks)
        self._pace_timer = Timer(self.clock, self.pace)
        self._look_timer = Timer(self.clock, self.look)

    @property
    def idle(self) -> bool:
        """Whether the server is owed nothing, flawed messages included."""
        return not self._open_tags

    # For a subclass

    def counted(self, ready: int) -> None:
        """The queue is there, with this many messages ready."""

    def arrived(self, message: Message, delivery: Delivery) -> None:
        raise NotImplementedError

    def passed_over(self, flaw: str) -> None:
        """A message cannot be taken. It stays unacked for as long as the channel lasts."""
        raise NotImplementedError

    def interrupted(self, code: int, text: str) -> None:
        """Every open delivery is void."""
        raise NotImplementedError

    # For the owner

    def look(self) -> None:
        """Start, or have the queue counted again."""
        self._look_timer.cancel()
        self._opened().call(m.QueueDeclare(queue=self.queue_name, passive=True, arguments={}), self._declared)

    def get(self) -> None:
        """Ask for one message, with no consumer. The queue is counted as well."""
        if self.standoff.reason:
            self.look()
        elif not self.getting:
            self.getting = True
            self._opened().send(m.BasicGet(queue=self.queue_name))

    def look_soon(self) -> None:
        self._look_timer.by(self.clock.now + self._pause_s())

    def offer(self, count: int, room_bytes: int) -> None:
        """How much more may arrive, what is on its way included."""
        self._count = count
        self._room_bytes = room_bytes
        self.pace()

    def withdraw(self) -> None:
        """Take no more, from now. The next offer is met without a pause."""
        self._count = self._room_bytes = 0
        self._renew_at = 0.0
        self._look_timer.cancel()
        self._renew(0)
        self._cancel_leaver()

    def settle(self, delivery: Delivery, outcome: int) -> None:
        by_current = delivery.consumer_tag == self._consumer_tag
        self.prefetch.settled(self.clock.now, by_current, outcome != GIVE_BACK)
        leaver = self._leaver
        if leaver is not None and delivery.consumer_tag == leaver.consumer_tag:
            leaver.settlements.append((delivery.tag, outcome))
        else:
            self._send_settlement(delivery.tag, outcome)

    def foresee(self, reason: str, sample: Sample | None) -> None:
        """Say what waits here for room, if anything. No room would get the owner past a flaw."""
        self.standoff.foresee(self.counted_flaw or reason, None if self.counted_flaw else sample)
        self._keep_watch()

    def close(self) -> None:
        """What is unsettled goes back with the channel."""
        self._cancel_leaver()
        self._send_acks()
        if self._channel is not None:
            self._channel.close()
        if self.counted_flaw:
            self.standoff.begin(self.counted_flaw, [])
        self.standoff.foresee("", None)
        self.counted_flaw = ""
        self._channel = None
        self._found = self.getting = False
        self._consumer_tag = ""
        self._open_tags.clear()
        self._requeues = []
        self.prefetch = Prefetch()
        self._pace_timer.cancel()
        self._look_timer.cancel()

    def pace(self) -> None:
        if not self._found:
            return
        now = self.clock.now
        if now >= self._renew_at:
            self._cancel_leaver()
        count = min(self._count, 1 + self.prefetch.used) if self.standoff.wary else self._count
        prefetch = self.prefetch.choose(now, count, 0 if self.standoff.reason else self._room_bytes)
        if prefetch != KEEP and now >= self._renew_at:
            self._renew_at = now + self._pause_s()
            self._renew(prefetch)
            prefetch = KEEP
        if prefetch != KEEP or self._leaver is not None:
            self._pace_timer.by(self._renew_at)
            return
        # Only now, or a consumer that should have gone would be sent them again.
        if self._requeues:
            for tag, outcome in sorted(self._requeues):
                self._refuse(tag, outcome)
            self._requeues = []
        if self.prefetch.flowing(now):
            self._pace_timer.by(now + STALL_S)

    # The channel

    def received(self, method: m.Method, content: Content) -> None:
        if not isinstance(method, m.BasicDeliver | m.BasicGetOk) or self._channel is None:
            super().received(method, content)
            return
        self._open_tags[method.tag] = None
        delivery = Delivery(self, self._channel, method, content.message)
        self.standoff.delivered(delivery.redelivered, delivery.returns)
        by_current = delivery.consumer_tag == self._consumer_tag
        leaver = self._leaver
        if leaver is not None and delivery.consumer_tag == leaver.consumer_tag:
            leaver.free -= 1
            if leaver.free <= 0:
                self._cancel_leaver()
        if content.flaw:
            self.prefetch.taken += by_current
            self._pace_timer.by(self.clock.now)
            if delivery.returns:
                self.counted_flaw = f"its first message cannot be taken, as {content.flaw}"
                self.foresee("", None)
            self.passed_over(content.flaw)
        else:
            self.prefetch.arrived(content.message.size_bytes, by_current)
            self.arrived(content.message, delivery)
        if isinstance(method, m.BasicGetOk):
            self.getting = False
            if content.flaw:
                self.get()  # for the one behind it
            else:
                self._got(method.messages)

    def notified(self, method: m.Method) -> None:
        if isinstance(method, m.BasicGetEmpty):
            self.getting = False
            self._got(0)
        elif not isinstance(method, m.BasicCancel):
            super().notified(method)
        elif method.consumer_tag == self._consumer_tag:
            self.refused(Code.NOT_FOUND, "it cancelled the consumer")

    def refused(self, code: int, text: str) -> None:
        self.close()
        if code == Code.NOT_FOUND:
            self.standoff.end()
        self._in_doubt = code != Code.NOT_FOUND
        self._look_timer.after(RETRY_S)
        self.interrupted(code, text)

    def _declared(self, reply: m.Method) -> None:
        self._found = True
        if self._in_doubt:
            self._in_doubt = False
            self.pace()
            self.look()
        else:
            self._got(reply.messages if isinstance(reply, m.QueueDeclareOk) else 0)

    def _got(self, ready: int) -> None:
        if self._channel is not None:
            self._found = True
            self._pace_timer.by(self.clock.now)
            self.standoff.counted(ready, len(self._open_tags), self.clock.now)
            self._keep_watch()
            self.counted(ready)

    def _keep_watch(self) -> None:
        if self._found and self.standoff.watchful:
            self._look_timer.by(self.clock.now + RETRY_S)

    def _opened(self) -> Channel:
        if self._channel is None:
            self._channel = Channel(self.channels, self)
        return self._channel

    def _renew(self, prefetch: int) -> None:
        """The new consumer comes first, so that an auto-delete queue is never without one."""
        channel = self._channel
        if channel is None:
            return
        self._cancel_leaver()
        leaver = Leaver(self._consumer_tag, self.prefetch.current - self.prefetch.taken)
        self._consumer_tag = ""
        self.prefetch.current = prefetch
        self.prefetch.taken = 0
        if prefetch:
            self._consumers += 1
            tag = self._consumer_tag = f"{self._tag}-{self._consumers}"
            channel.call(m.BasicQos(prefetch=prefetch))
            name, arguments = self.queue_name, self.arguments
            channel.send(m.BasicConsume(queue=name, consumer_tag=tag, no_wait=True, arguments=arguments))
        if leaver.consumer_tag:
            self._leaver = leaver
            if leaver.free <= 0:
                self._cancel_leaver()

    def _cancel_leaver(self) -> None:
        leaver, self._leaver = self._leaver, None
        if leaver is not None and self._channel is not None:
            self._channel.send(m.BasicCancel(consumer_tag=leaver.consumer_tag, no_wait=True))
            for tag, outcome in leaver.settlements:
                self._send_settlement(tag, outcome)

    def _send_settlement(self, tag: int, outcome: int) -> None:
        if outcome == ACK:
            self._acks.append(tag)
            self._at_end_of_turn.schedule()
        elif outcome == REJECT:
            self._refuse(tag, outcome)
        else:
            self._requeues.append((tag, outcome))
            self._pace_timer.by(self.clock.now)

    def _pause_s(self) -> float:
        return max(2 * self.channels.round_trip_s, _LEAST_PAUSE_S)

    def _refuse(self, tag: int, outcome: int) -> None:
        del self._open_tags[tag]
        if self._channel is None:
            return
        if outcome in (REJECT, REQUEUE):
            self._channel.send(m.BasicReject(tag=tag, requeue=outcome == REQUEUE))
        else:  # no consumer failed, and from 4.3 RabbitMQ does not count a nack towards the delivery limit
            self._channel.send(m.BasicNack(tag=tag, requeue=True))

    def _send_acks(self) -> None:
        """One frame for all those that no open delivery comes before."""
        acks, self._acks = self._acks, []
        if not acks or self._channel is None:
            return
        for tag in acks:
            del self._open_tags[tag]
        self.standoff.length -= len(acks)
        first_open = next(iter(self._open_tags), max(acks) + 1)
        run = [tag for tag in acks if tag < first_open]
        if run:
            self._channel.send(m.BasicAck(tag=max(run), multiple=len(run) > 1))
        for tag in acks:
            if tag > first_open:
                self._channel.send(m.BasicAck(tag=tag))
