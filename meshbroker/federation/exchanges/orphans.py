"""Shares that cannot reach their owner, and the queues in which they wait for an heir.

They are in the buffer of a borrower that is away, or in a *share queue*, which nobody borrows from: a buffer
that was deleted, or the one for shares that have arrived with no way on, or have come back.
"""

from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.message import FIRST_TRY, Message, strings_in
from meshbroker.broker.base.names import SHARES_PREFIX
from meshbroker.broker.queues.options import QueueSpec
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import REFUSED, UNROUTABLE, Destination
from meshbroker.broker.routing.publisher import Publisher
from meshbroker.broker.vhost import VirtualHost
from meshbroker.federation.exchanges.buffer import RELAYED_ROOM, Buffer
from meshbroker.federation.exchanges.copying import Copying
from meshbroker.federation.exchanges.handover import Handover
from meshbroker.federation.exchanges.receipts import read_receipt
from meshbroker.federation.exchanges.seen import Seen
from meshbroker.federation.protocol.trail import decode_trail
from meshbroker.log import log

_STRAYS: Final = SHARES_PREFIX + ")"
_LED_TO: Final = "x-led-to"  # the argument in which a deleted buffer keeps `Buffer.leads_to`


class Orphans(Destination):
    """As a destination, it is the share queue for strays, which exists while it holds any."""

    def __init__(self, vhost: VirtualHost, copying: Copying, seen: Seen) -> None:
        super().__init__(_STRAYS, True, False)
        self.handovers: dict[Queue, Handover] = {}
        self._vhost = vhost
        self._copying = copying
        self._seen = seen
        self._mover = Publisher(vhost, whole=True, attended=False, moves=True)

    def restore(self) -> None:
        for name, queue in self._vhost.queues.items():
            if name.startswith(SHARES_PREFIX):
                self.watch(queue, strings_in(queue.spec.arguments.get(_LED_TO)), False)

    def watch(self, queue: Queue, leads_to: list[str], is_buffer: bool) -> None:
        self.forget(queue)
        self.handovers[queue] = Handover(queue, leads_to, is_buffer, self._copying, self)

    def forget(self, queue: Queue) -> None:
        if queue in self.handovers:
            self.handovers.pop(queue).stop()

    def follow(self, buffer: Buffer) -> None:
        """Its borrower is back, or has been away for longer than the grace."""
        if buffer.queue is not None and not buffer.away:
            self.forget(buffer.queue)
        elif buffer.queue is not None and buffer.twinned:
            self.watch(buffer.queue, buffer.leads_to(), True)

    def inherit(self, buffer: Buffer, queue: Queue) -> None:
        """The buffer's queue is to go. It does so under another name, once its shares have."""
        name = f"{SHARES_PREFIX} {queue.id})"
        log.info("any twins' shares from buffer %r wait in queue %r for a living twin", buffer.name, name)
        queue.spec.arguments = {_LED_TO: buffer.leads_to()}
        self._vhost.rename_queue(queue, name)
        self.watch(queue, buffer.leads_to(), False)

    def retry(self, names: set[str]) -> None:
        """The shares of these queues may have somewhere to go now."""
        for handover in self.handovers.values():
            if not handover.waiting.isdisjoint(names):
                handover.start_over()

    def retry_all(self) -> None:
        for handover in self.handovers.values():
            handover.start_over()

    def link_attached(self) -> None:
        for handover in self.handovers.values():
            if handover.needs_link:
                handover.start_over()

    def take_back(self, message: Message, done: Callable[[int], None]) -> None:
        """Shares from a borrower that cannot deliver them. `done` gets what a reply's would."""
        trail = decode_trail(message.trail)
        if not trail.receipts or not self._copying.seal.is_on(trail.receipts[-1], message, trail):
            done(UNROUTABLE)
            return
        receipt = read_receipt(trail.receipts[-1])
        origins = {name: f"{receipt.parcel_origin} {name}" for name in trail.shares if name in receipt.shares}
        number = receipt.parcel_number
        trail.shares = [name for name in origins if self._seen.hops_left(origins[name], number) < 0]
        if trail.shares:
            message.trail = trail.encode()
            message.lend_to = receipt.lend_to
            message.provisional = FIRST_TRY
            if self._mover.place(message, [self]) & REFUSED:
                done(REFUSED)
                return
            for name in trail.shares:
                self._seen.mark(origins[name], number, 0)
            self._seen.save()
        self._vhost.journal.when_committed(self._mover.ticket, lambda: done(0))

    def would_lose(self, message: Message) -> bool:
        queue = self._vhost.queues.get(_STRAYS)
        most_bytes: int = RELAYED_ROOM * self._vhost.context.limits.buffer_bytes
        return queue is not None and queue.backlog.body_bytes + message.size_bytes > most_bytes

    def publish(self, message: Message) -> int:
        queue = self._vhost.queues.get(_STRAYS)
        if queue is None:
            queue = self._vhost.declare_queue(QueueSpec(_STRAYS, True, False, 0, {}))
            self.watch(queue, [], False)
        return queue.publish(message)
