"""Loans on their way to one borrower, gathered into as few frames as their terms allow."""

from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.clock import NEVER, Chore
from meshbroker.broker.base.entry import Entry
from meshbroker.broker.base.message import Message
from meshbroker.broker.storage.page import Stored
from meshbroker.broker.storage.records import write_record
from meshbroker.federation.borrow.source import Loan
from meshbroker.federation.lend.want import LinkConsumer
from meshbroker.federation.protocol import methods as link
from meshbroker.federation.protocol.pieces import PIECE_BYTES, split
from meshbroker.federation.protocol.terms import hop_of

if TYPE_CHECKING:
    from meshbroker.federation.lend.session import Lender

_BATCH_BYTES: Final = 96 << 10
_LONGEST_S: Final = 1e12


class Batches:
    def __init__(self, lender: "Lender") -> None:
        self._lender = lender
        self._clock = lender.vhost.clock
        self._records: list[bytes] = []
        self._size_bytes = 0
        self._consumer: LinkConsumer | None = None
        self._kind: object = None  # the lane or the terms that the batch's loans share
        self._ordered = False
        self._first: Entry | None = None
        self._at_end_of_turn = Chore(self._clock.last, self.flush)

    def add(self, consumer: LinkConsumer, entry: Entry, message: Message) -> None:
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
        self._size_bytes += write_record(
            self._records,
            entry.returns,
            message,
            entry.redelivered,
            entry.expires_at,
            self._clock.now,
            entry.identity,
        )
        if self._size_bytes >= _BATCH_BYTES:
            self.flush()
        else:
            self._at_end_of_turn.schedule()

    def drop(self) -> None:
        self._records = []
        self._size_bytes = 0
        self._consumer = self._kind = self._first = None

    def flush(self) -> None:
        consumer, first, endpoint = self._consumer, self._first, self._lender.endpoint
        if consumer is None or first is None or endpoint is None:
            return
        records = b"".join(self._records)
        self.drop()
        queue = consumer.queue
        dead_letters = queue.options.dead_letter_exchange is not None
        via = b""
        grace_s: float = queue.vhost.broker.settings.limits.grace_s
        if isinstance(first, Loan):
            via = hop_of(first.upstream, dead_letters and not first.terms.dead_letters) + first.terms.via
            grace_s = min(grace_s, first.terms.grace_s)
            dead_letters = dead_letters or first.terms.dead_letters
        timeout_s = consumer.ack_timeout_for(first)
        for piece, more in split(records, PIECE_BYTES):
            lend = link.Lend(
                subscription=consumer.demand.id,
                more=more,
                dead_letters=dead_letters,
                ordered=self._ordered,
                lane=first.lane_id,
                ack_timeout_ms=0 if timeout_s == NEVER else max(_ms(timeout_s), 1),
                grace_ms=_ms(grace_s),
                via=via,
                records=piece,
            )
            endpoint.outbox.push(0, lend)


def _ms(seconds: float) -> int:
    return int(min(seconds, _LONGEST_S) * 1000)
