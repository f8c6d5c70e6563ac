"""Loans on their way to one borrower, gathered into as few frames as their terms allow."""

from typing import Final

from meshbroker.broker.base.clock import NEVER, Chore
from meshbroker.broker.base.message import Entry, Message
from meshbroker.broker.context import Context
from meshbroker.broker.storage.records import write_record
from meshbroker.broker.storage.stored import Stored
from meshbroker.federation.borrow.source import Loan
from meshbroker.federation.lend.loans import LoanHolder
from meshbroker.federation.protocol import methods as protocol
from meshbroker.federation.protocol.compression import Compression, Run, Runs, carried_bytes
from meshbroker.federation.protocol.flow import Flow
from meshbroker.federation.protocol.loans import hop_of
from meshbroker.federation.protocol.pieces import RECORDS_BYTES, split
from meshbroker.wire.amqp091.frames import FrameWriter
from meshbroker.wire.amqp091.methods import Method

_BATCH_BYTES: Final = 96 << 10
_LONGEST_S: Final = 1e12


class Batches:
    def __init__(self, context: Context, compression: Compression) -> None:
        self.writer: FrameWriter | None = None  # None during a cut
        self.flow = Flow(context.clock)
        self.record_bytes = 0  # sent so far, as they travelled
        self._compression = compression
        self._runs = Runs()
        self._clock = context.clock
        self._grace_s = context.limits.grace_s
        self._records: list[bytes] = []
        self._size_bytes = 0
        self._consumer: LoanHolder | None = None
        self._kind: object = None  # the lane or the terms that the batch's loans share
        self._ordered = False
        self._first: Entry | None = None
        self._at_end_of_turn = Chore(self._clock.last, self.flush)

    @property
    def has_room(self) -> bool:
        return self.writer is not None and self.flow.has_room and not self.writer.outbox.full

    def connect(self, writer: FrameWriter) -> None:
        self.writer, self.flow = writer, Flow(self._clock)

    def push(self, method: Method, want: int, runs: list[Run]) -> int:
        """Returns how many bytes of the link it takes."""
        if self.writer is None:
            return 0
        method = self._compression.compress(method, want.to_bytes(4), runs)
        self.writer.push(0, method)
        size_bytes = carried_bytes(method)
        self.flow.sent(size_bytes)
        return size_bytes

    def add(self, consumer: LoanHolder, entry: Entry, message: Message) -> None:
        kind: object = None
        ordered = False
        if isinstance(entry, Stored):
            kind = entry.page.lane
            ordered = not entry.declined_by or entry.declined_by == consumer.region
        elif isinstance(entry, Loan):
            kind = entry.terms
            ordered = entry.terms.ordered
        if consumer is not self._consumer or kind is not self._kind or ordered != self._ordered:
            self.flush()
            self._consumer, self._kind, self._ordered, self._first = consumer, kind, ordered, entry
        size_bytes = write_record(
            self._records,
            entry.returns,
            message,
            entry.redelivered,
            entry.expires_at,
            self._clock.now,
            entry.identity,
            entry.released,
        )
        self._size_bytes += size_bytes
        if self._compression.on:
            self._runs.add(message.address, size_bytes)
        if self._size_bytes >= _BATCH_BYTES:
            self.flush()
        else:
            self._at_end_of_turn.schedule()

    def send(self, method: Method) -> None:
        """It follows the loans so far."""
        if self.writer is not None:
            self.flush()
            self.writer.method(0, method)

    def drop(self) -> None:
        self._records = []
        self._runs = Runs()
        self._size_bytes = 0
        self._consumer = self._kind = self._first = None

    def flush(self) -> None:
        consumer, first = self._consumer, self._first
        if consumer is None or first is None or self.writer is None:
            return
        records, runs = b"".join(self._records), self._runs
        self.drop()
        queue = consumer.queue
        dead_letters = queue.options.dead_letter_exchange is not None
        via = b""
        grace_s = self._grace_s
        if isinstance(first, Loan):
            via = hop_of(first.upstream, dead_letters and not first.terms.dead_letters) + first.terms.via
            grace_s = min(grace_s, first.terms.grace_s)
            dead_letters = dead_letters or first.terms.dead_letters
        timeout_s = consumer.ack_timeout_for(first)
        for piece, more in split(records, RECORDS_BYTES):
            lend = protocol.Lend(
                want=consumer.want_id,
                more=more,
                dead_letters=dead_letters,
                ordered=self._ordered,
                lane=first.lane_id,
                ack_timeout_ms=0 if timeout_s == NEVER else max(_ms(timeout_s), 1),
                grace_ms=_ms(grace_s),
                via=via,
                records=piece,
            )
            self.record_bytes += self.push(lend, consumer.want_id, runs.take(len(piece)))


def _ms(seconds: float) -> int:
    return int(min(seconds, _LONGEST_S) * 1000)
