"""A client's consumer."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.clock import NEVER, Timer
from meshbroker.broker.base.message import ACK, INTERRUPT, Entry, Message
from meshbroker.broker.queues.consumers import Consumer, RemoteConsumer
from meshbroker.broker.queues.queue import Queue
from meshbroker.operations.clients import ClientConsumer
from meshbroker.wire.amqp091.frames import FrameWriter
from meshbroker.wire.values.scalars import short_string

if TYPE_CHECKING:
    from meshbroker.amqp091.server.consuming import Consuming

_FIRST_ALLOWANCE: Final = 128
_STARVED_AFTER_S: Final = 0.5
PLUGIN_TAG: Final = "federation-link-"  # RabbitMQ's federation plugin


class Getter(Consumer):
    """Holds what a basic.get took."""

    def __init__(self, queue: Queue, identity: str, close: Callable[[str], None]) -> None:
        super().__init__(queue, 0)
        self.identity = identity
        self._close = close

    def evict(self, entries: list[Entry], reason: str) -> None:
        self._close(reason)


class BasicConsumer(ClientConsumer):
    def __init__(self, owner: "Consuming", queue: Queue, tag: str, priority: int, no_ack: bool) -> None:
        super().__init__(owner.channel, queue, tag, priority, no_ack)
        self.plugin: PluginConsumer | None = None  # which the queue knows in its place
        self.prefetch = 0 if no_ack else owner.prefetch
        self.unsettled_bytes = 0
        self.prefetch_bytes = 0 if no_ack else owner.prefetch_bytes
        self._owner = owner
        self._writer: FrameWriter = owner.channel.writer
        # What it counts as for borrowing, if it has no prefetch limit.
        self._allowance = _FIRST_ALLOWANCE
        self._settled = 0  # since it was found at its allowance
        self._settled_before = 0  # likewise, when that last grew
        self._starved = Timer(owner.channel.clock, self._grow)
        self._encoded_tag = short_string(tag)
        self._unwritten: deque[Entry] = deque()  # auto-ack loans, and those that wait for a large body

    @property
    def in_queue(self) -> Consumer:
        return self if self.plugin is None else self.plugin

    def has_credit(self) -> bool:
        if self.prefetch and self.unsettled >= self.prefetch:
            return False
        return self._owner.can_send(self.in_queue, self.no_ack)

    def accepts(self, message: Message) -> bool:
        owner = self._owner
        size = len(message.body)
        # A limit by size never holds back the only message.
        if self.prefetch_bytes and self.unsettled and self.unsettled_bytes + size > self.prefetch_bytes:
            return False
        shared = owner.shared_prefetch_bytes
        return self.no_ack or not shared or not owner.prefetched or owner.prefetched_bytes + size <= shared

    def review_limits(self) -> None:
        self.picky = bool(self.no_local_for or self.prefetch_bytes or self._owner.shared_prefetch_bytes)

    def appetite(self) -> int:
        if not self._owner.has_room_for(self.in_queue, self.no_ack):
            return (
                1
                if self.in_queue.missed_turn and (not self.prefetch or self.unsettled < self.prefetch)
                else 0
            )
        free = (self.prefetch or self._allowance) - self.unsettled
        if free <= 0 and not self.prefetch and not self.no_ack and self._starved.at == NEVER:
            self._settled = 0
            self._starved.after(_STARVED_AFTER_S)
        shared = self._owner.shared_prefetch
        if shared and not self.no_ack:
            shared_free = shared - self._owner.prefetched
            return min(free, shared_free) if self.prefetch else shared_free
        return free

    def deliver(self, entry: Entry, message: Message) -> None:
        owner = self._owner
        owner.last_tag += 1
        self._writer.deliver(
            self.channel.number,
            self._encoded_tag,
            owner.last_tag,
            entry.redelivered,
            message.address,
            message.properties,
            message.body,
        )
        if not self.no_ack:
            self.unsettled += 1
            self.unsettled_bytes += entry.body_bytes
            owner.prefetched += 1
            owner.prefetched_bytes += entry.body_bytes
            owner.await_ack(entry, self)
        elif entry.borrowed or self._writer.outbox.streaming:
            self.unsettled += 1
            entry.holder = self
            self._unwritten.append(entry)
            self._writer.outbox.when_written(self._written)
        else:
            entry.settle(ACK)
            self._count(ACK)

    def settled(self, outcome: int) -> None:
        self.unsettled -= 1
        self._settled += 1
        self._count(outcome)
        self.queue.credit(self.in_queue)

    def cancelled(self) -> None:
        self._owner.cancelled(self)

    def evict(self, entries: list[Entry], reason: str) -> None:
        self._owner.channel.evict(reason)

    def _grow(self) -> None:
        """If it settled nothing, it may be waiting for more. Otherwise more must have helped last time."""
        settled, unsettled = self._settled, self.unsettled
        slow = settled < unsettled and 4 * unsettled > 3 * self._allowance
        if slow and (not settled or 2 * settled > 3 * self._settled_before):
            self._settled_before = max(settled, self._settled_before)
            self._allowance = 2 * max(unsettled, self._allowance)
        self.queue.credit(self.in_queue)

    def _written(self, reached_socket: bool) -> None:
        outcome = ACK if reached_socket else INTERRUPT
        self._unwritten.popleft().settle(outcome)
        self.settled(outcome)

    def _count(self, outcome: int) -> None:
        if self.plugin is not None:
            self.queue.lends().settled(self.plugin, outcome)
        else:
            self.count_settled(outcome)


class PluginConsumer(RemoteConsumer):
    """RabbitMQ's federation plugin consumes as any client does, but for another broker's consumers."""

    def __init__(self, inner: BasicConsumer) -> None:
        super().__init__(inner.queue, inner.priority, "RabbitMQ's federation plugin")
        self.sole, self.identity = inner.sole, inner.identity
        self.reaches = [""]
        self.is_client = True
        self.selector = inner.selector
        self._inner = inner

    def has_credit(self) -> bool:
        return not self.queue.consumers.drained and self._inner.has_credit()

    def deliver(self, entry: Entry, message: Message) -> None:
        self._inner.deliver(entry, message)

    def cancelled(self) -> None:
        self._inner.cancelled()
