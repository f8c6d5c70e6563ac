"""The transfer queue, from which a retiring node's messages go to its heir.

A message enters it in the commit that takes it from where it was. Its position there is its *transfer id*,
which outlasts a restart, and rises. It is sent only once that is committed, and is removed only once the heir
has committed it. The heir skips the ids that it has had, so whatever is in doubt is simply sent again.
"""

from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.clock import BYTES_PER_STEP, Timer
from meshbroker.broker.base.message import ACK, GIVE_BACK, Message
from meshbroker.broker.base.names import BUFFER_PREFIX
from meshbroker.broker.base.restriction import allows
from meshbroker.broker.queues.dispatch import Errand
from meshbroker.broker.queues.options import QueueSpec
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.storage.page import SLOT_MASK
from meshbroker.broker.storage.records import write_record
from meshbroker.broker.storage.stored import Stored
from meshbroker.broker.vhost import VirtualHost
from meshbroker.federation.borrow.bequests import BODY, MORE_BODY, PARCEL
from meshbroker.federation.borrow.links import Links
from meshbroker.federation.retiring.labels import Label, labelled
from meshbroker.wire.body import BodyLost, LargeBody

TRANSFER_QUEUE: Final = BUFFER_PREFIX + "(transfer)"
PARCEL_MESSAGES: Final = 1000
_HEIR: Final = "x-heir"
_DOUBT: Final = "x-doubt"  # the ids below it may have reached an earlier heir, which has died
_PARCEL_BYTES: Final = 512 << 10
_RETRY_S: Final = 1.0
_STEPS: Final = 10


def courier_for(vhost: VirtualHost, links: Links, heir: str) -> "Courier":
    queue = vhost.queues.get(TRANSFER_QUEUE)
    if queue is None or queue.spec.arguments.get(_HEIR) != heir:
        pages = [] if queue is None else queue.backlog.lane(0).pages()
        doubt = pages[-1].position_of(SLOT_MASK) + 1 if pages else 0
        queue = vhost.enforce_queue(QueueSpec(TRANSFER_QUEUE, True, False, 0, {_HEIR: heir, _DOUBT: doubt}))
    errand = queue.dispatcher.errand
    return errand if isinstance(errand, Courier) else Courier(queue, links)


class Courier(Errand):
    """It has one parcel on its way at a time, so the heir meets the ids in order."""

    def __init__(self, queue: Queue, links: Links) -> None:
        self.queue = queue
        self.obstacle = ""
        self.on_room: Callable[[], None] = lambda: None
        self._links = links
        self._clock = queue.context.clock
        self._journal = queue.context.journal
        self._out: list[Stored] = []
        self._busy = False  # it waits for an answer, or rests
        self._rest = Timer(self._clock, self._rested)
        self._awaited_ticket = 0
        self._large: Message | None = None  # while its body is on its way, as its page may leave memory
        self._body_at = 0
        queue.dispatcher.errand = self
        queue.wake()

    @property
    def heir(self) -> str:
        return str(self.queue.spec.arguments[_HEIR])

    @property
    def count(self) -> int:
        return self.queue.backlog.count + len(self._out)

    @property
    def has_room(self) -> bool:
        """What is in here is of no use to anyone else, so it holds little more than the next parcel."""
        backlog = self.queue.backlog
        return backlog.count < PARCEL_MESSAGES and backlog.body_bytes < _PARCEL_BYTES

    def add(self, message: Message, kind: int, name: str, at: float, flagged: bool) -> bool:
        """Returns whether it may go. If so, the caller removes it in this turn."""
        if self.queue.deleted or not allows(message.lend_to, self.heir):
            return False
        journal = self._journal
        parcelled = labelled(message, kind, name, at - journal.epoch)
        parcelled.redelivered = flagged
        if isinstance(message.body, bytes) and len(message.body) > _PARCEL_BYTES:
            parcelled.body = self.queue.context.bodies.paged(message.body)
        entry = self.queue.backlog.append(parcelled, True, 0)
        entry.ticket = journal.ticket
        self._clock.steps += _STEPS + entry.cost_bytes // BYTES_PER_STEP
        if self._awaited_ticket != journal.ticket:
            self._awaited_ticket = journal.ticket
            journal.when_committed(journal.ticket, self.queue.wake)
        return True

    def run(self) -> None:
        if self._busy or (self._large is None and not self.queue.backlog.count):
            return
        link = self._links.by_name.get(self.heir)
        if link is None:
            self._answered(0, [f"{self.heir} is no upstream in vhost {self.queue.vhost.name!r}"])
            return
        records = self._pack() if self._large is None else b""
        large = self._large
        if large is not None and isinstance(large.body, LargeBody):
            if self._body_at < len(large.body):
                kind, data = MORE_BODY if self._body_at else BODY, self._read(large.body)
                if data:
                    self._busy = True
                    link.bequests.ask(kind, data, self._piece_answered, len(large.body))
                return
            records = self._record(self._out[0], large)
        if records:
            self._busy = True
            link.bequests.ask(PARCEL, records, self._answered)

    def _read(self, body: LargeBody) -> bytes:
        data = b""
        try:
            while len(data) < _PARCEL_BYTES and self._body_at < len(body):
                piece = body.read(self._body_at, _PARCEL_BYTES, self.queue.wake)
                if not piece:
                    break
                data += piece
                self._body_at += len(piece)
        except BodyLost:
            self._answered(0, [])  # the next look drops it
            return b""
        return data

    def _pack(self) -> bytes:
        """A message with a large body travels alone, after that body."""
        backlog = self.queue.backlog
        records: list[bytes] = []
        size_bytes = 0
        while size_bytes < _PARCEL_BYTES and len(self._out) < PARCEL_MESSAGES:
            entry = backlog.peek()
            message = None if entry is None else entry.message
            if entry is None or message is None or (self._out and isinstance(message.body, LargeBody)):
                break
            backlog.take(entry)
            self._out.append(entry)
            if isinstance(message.body, LargeBody):
                self._large, self._body_at = message, 0
                break
            records.append(self._record(entry, message))
            size_bytes += len(records[-1])
        self._clock.steps += len(self._out) + size_bytes // BYTES_PER_STEP
        return b"".join(records)

    def _record(self, entry: Stored, message: Message) -> bytes:
        """The entry's own flag is for a crash here, but no consumer has had it from this queue."""
        doubt = self.queue.spec.arguments.get(_DOUBT)
        flagged = message.redelivered or (isinstance(doubt, int) and entry.position < doubt)
        at = self._journal.epoch + Label(message).store_time_s
        parts: list[bytes] = []
        write_record(parts, 0, message, flagged, at, self._clock.now, entry.position)
        return b"".join(parts)

    def _piece_answered(self, through: int, obstacles: list[str]) -> None:
        if obstacles:
            self._answered(0, obstacles)
        else:
            self._rested()

    def _answered(self, through: int, obstacles: list[str]) -> None:
        out, self._out, self._large = self._out, [], None
        for entry in out:
            entry.settle(ACK if entry.position <= through else GIVE_BACK)
        self.obstacle = obstacles[0] if obstacles else ""
        self._busy = True
        self._rest.after(_RETRY_S if obstacles else 0)
        self.on_room()

    def _rested(self) -> None:
        self._busy = False
        self.queue.wake()
