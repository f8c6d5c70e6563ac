"""Takes messages from one queue of another broker, within a credit, and settles them late."""

from collections import OrderedDict
from typing import Final

from meshbroker.amqp091.client.channel import (
    Channel,
    Channels,
    Listener,
    round_trip,
    unexpected,
)
from meshbroker.amqp091.client.content import Content
from meshbroker.amqp091.client.prefetch import KEEP, STALL_S, Prefetch
from meshbroker.broker.base.clock import Chore
from meshbroker.broker.base.message import ACK, GIVE_BACK, REJECT, REQUEUE, Message
from meshbroker.dialing.reader import Reader, Receipt, returns_of
from meshbroker.dialing.standoff import UNCOUNTED, Standoff
from meshbroker.dialing.tally import Tally
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.values.errors import Code
from meshbroker.wire.values.scalars import to_bytes, to_text
from meshbroker.wire.values.tables import Table

_TAG_BYTES: Final = 230  # leaves room for a number


class Delivery(Receipt):
    def __init__(
        self, intake: "Intake", channel: Channel, method: m.BasicDeliver | m.BasicGetOk, message: Message
    ) -> None:
        returns = returns_of(message) if method.redelivered else 0
        super().__init__(method.routing_key, method.redelivered, returns)
        self.intake = intake
        self.channel = channel
        self.tag: int = method.tag
        self.consumer_tag: str | None = method.consumer_tag if isinstance(method, m.BasicDeliver) else None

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


class Intake(Reader):
    """It creates no queue: it asks for it each second, on a new channel, until it is there."""

    def __init__(self, channels: Channels, queue_name: str, tag: str, standoff: Standoff) -> None:
        super().__init__(channels.clock, queue_name, standoff)
        self.channels = channels
        self.arguments: Table = {}  # of its consumers
        self.prefetch = Prefetch()
        self.getting = False
        self._tag = to_text(to_bytes(tag)[:_TAG_BYTES])
        self._channel: Channel | None = None
        self._consumer_tag = ""
        self._consumers = 0
        self._leaver: Leaver | None = None
        self._in_doubt = False  # the last refusal may have been of the consumer, not of the declare
        self._may_count = True
        self._renew_at = 0.0
        self._open_tags: OrderedDict[int, None] = OrderedDict()  # as the server knows them
        self._acks: list[int] = []
        self._requeues: list[tuple[int, int]] = []  # tags and outcomes
        self._at_end_of_turn = Chore(self.clock.last, self._send_acks)

    @property
    def tally(self) -> Tally:
        return self.prefetch

    @property
    def round_trip_s(self) -> float:
        return self.channels.round_trip_s

    @property
    def idle(self) -> bool:
        """Whether the server is owed nothing, flawed messages included."""
        return not self._open_tags

    # For a subclass, which hears what a Recipient does

    def counted(self, ready: int) -> None:
        raise NotImplementedError

    def arrived(self, message: Message, delivery: Delivery) -> None:
        raise NotImplementedError

    def passed_over(self, flaw: str) -> None:
        raise NotImplementedError

    def interrupted(self, code: int, text: str) -> None:
        raise NotImplementedError

    # For the owner

    def look(self) -> None:
        self.look_timer.cancel()
        count = m.QueueDeclare(queue=self.queue_name, passive=True, arguments={})
        self._opened().call(count if self._may_count else round_trip(), self._declared)

    def get(self) -> None:
        """Ask for one message, with no consumer. The queue is counted as well."""
        if self.standoff.reason:
            self.look()
        elif not self.getting:
            self.getting = True
            self._opened().send(m.BasicGet(queue=self.queue_name))

    def withdraw(self) -> None:
        super().withdraw()
        self._renew_at = 0.0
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

    def close(self) -> None:
        """What is unsettled goes back with the channel."""
        self._cancel_leaver()
        self._send_acks()
        if self._channel is not None:
            self._channel.close()
        super().close()
        self._channel = None
        self.getting = False
        self._consumer_tag = ""
        self._open_tags.clear()
        self._requeues = []
        self.prefetch = Prefetch()

    def pace(self) -> None:
        if not self.found:
            return
        now = self.clock.now
        if now >= self._renew_at:
            self._cancel_leaver()
        prefetch = self.prefetch.choose(now, self.allowed, self.allowed_bytes)
        if prefetch != KEEP and now >= self._renew_at:
            self._renew_at = now + self.pause_s
            self._renew(prefetch)
            prefetch = KEEP
        if prefetch != KEEP or self._leaver is not None:
            self.pace_timer.by(self._renew_at)
            return
        # Only now, or a consumer that should have gone would be sent them again.
        if self._requeues:
            for tag, outcome in sorted(self._requeues):
                self._refuse(tag, outcome)
            self._requeues = []
        if self.prefetch.flowing(now):
            self.pace_timer.by(now + STALL_S)

    # The channel

    def received(self, method: m.Method, content: Content) -> None:
        if not isinstance(method, m.BasicDeliver | m.BasicGetOk) or self._channel is None:
            raise unexpected(method)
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
            self.note_flaw(content.flaw, delivery.returns)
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
            raise unexpected(method)
        elif method.consumer_tag == self._consumer_tag:
            self.refused(Code.NOT_FOUND, "it cancelled the consumer")

    def refused(self, code: int, text: str) -> None:
        forbidden = code == Code.ACCESS_REFUSED
        only_count = forbidden and self._may_count and not (self.found or self.getting or self._open_tags)
        if forbidden:
            self._may_count = not only_count
        self.note_refusal(code)
        self._in_doubt = code != Code.NOT_FOUND or not self._may_count
        if only_count:  # the consumer will tell whether the queue is there, and may be read
            self.look()
        else:
            self.interrupted(code, text)

    def _declared(self, reply: m.Method) -> None:
        self.found = True
        if self._in_doubt:
            self._in_doubt = False
            self.pace()
            self.look()
        else:
            self._got(reply.messages if isinstance(reply, m.QueueDeclareOk) else UNCOUNTED)

    def _got(self, ready: int) -> None:
        if self._channel is not None:
            self.note_count(ready, len(self._open_tags))
            self.counted(ready)

    def _opened(self) -> Channel:
        if self._channel is None:
            self._channel = Channel(self.channels, _Listener(self))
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
            self.pace_timer.by(self.clock.now)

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


class _Listener(Listener):
    def __init__(self, intake: Intake) -> None:
        self._intake = intake

    def received(self, method: m.Method, content: Content) -> None:
        self._intake.received(method, content)

    def notified(self, method: m.Method) -> None:
        self._intake.notified(method)

    def refused(self, code: int, text: str) -> None:
        self._intake.refused(code, text)
