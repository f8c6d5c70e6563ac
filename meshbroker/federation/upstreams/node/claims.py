"""The loans that a borrower would reclaim from an upstream that had restarted."""

from collections import deque
from typing import Final

from meshbroker.broker.base.message import DURABLE, GIVE_BACK
from meshbroker.broker.base.notes import joined
from meshbroker.federation.borrow.source import Loan
from meshbroker.federation.protocol import methods as protocol
from meshbroker.federation.protocol.loans import LoanTerms, write_claim

_CLAIMS_PER_FRAME: Final = 4096
_MOST_UNKEPT: Final = 100_000  # for an upstream that can keep none for now
_MOST_NOTE_BYTES: Final = 4 << 20
_NOTE_ORDER_BYTES: Final = 200


class Claims:
    """A settled one stays until the upstream has committed its fate, or a crash there would undo an ack."""

    def __init__(self) -> None:
        self.open: dict[int, Loan] = {}
        self.sole = 0  # of the open ones
        self.unkept = 0
        self._settling: list[Loan] = []
        self._settled: deque[tuple[int, list[Loan]]] = deque()  # with the order that settles the last
        self._notes: dict[Loan, tuple[bytes, int]] = {}  # with what all its orders weigh
        self._note_bytes = 0

    def add(self, loan: Loan) -> None:
        self.open[loan.number] = loan
        if loan.terms.sole:
            self.sole += 1

    def annotate(self, number: int, notes: bytes) -> bool:
        """Returns whether its home is to hear of them."""
        loan = self.open.get(number)
        if loan is None or not loan.terms.queue_name or self._note_bytes >= _MOST_NOTE_BYTES:
            return False
        older, older_bytes = self._notes.get(loan, (b"", 0))
        size_bytes = len(notes) + _NOTE_ORDER_BYTES
        self._notes[loan] = (joined(older, notes), older_bytes + size_bytes)
        self._note_bytes += size_bytes
        return True

    def close(self, number: int, outcome: int) -> bool:
        """Returns whether it was open."""
        loan = self.open.pop(number, None)
        if loan is None:
            return False
        if loan.terms.sole:
            self.sole -= 1
        # A transient one outlives the restart of a relay, which this node may be.
        lasts = loan.identity & DURABLE != 0 or loan.terms.via != b"" or loan.terms.path_sum != 0
        if outcome != GIVE_BACK and (lasts or loan in self._notes) and loan.terms.queue_name:
            loan.outcome = outcome
            loan.message = None
            self._settling.append(loan)
            self.unkept += 1
        elif self._notes:
            self._forget_notes([loan])
        return True

    def ordered(self, orders: int) -> None:
        """That many orders tell of every settlement so far."""
        if self._settling:
            self._settled.append((orders, self._settling))
            self._settling = []
            if self.unkept > _MOST_UNKEPT:
                self.kept(self._settled[0][0])

    def kept(self, orders: int) -> None:
        while self._settled and self._settled[0][0] <= orders:
            loans = self._settled.popleft()[1]
            self.unkept -= len(loans)
            if self._notes:
                self._forget_notes(loans)

    def reclaim(self) -> list[protocol.Reclaim]:
        """For a new session, whose orders are counted afresh."""
        self._settling = [loan for _, loans in self._settled for loan in loans] + self._settling
        self._settled.clear()
        self.open = {number: loan for number, loan in self.open.items() if loan.terms.queue_name}
        loans = [*self.open.values(), *self._settling]
        reclaims = reclaims_of([loan for loan in loans if loan not in self._notes])
        for loan, (notes, _) in self._notes.items():
            reclaims += reclaims_of([loan], notes)
        return reclaims

    def _forget_notes(self, loans: list[Loan]) -> None:
        for loan in loans:
            self._note_bytes -= self._notes.pop(loan, (b"", 0))[1]


def reclaims_of(loans: list[Loan], notes: bytes = b"") -> list[protocol.Reclaim]:
    by_terms: dict[LoanTerms, list[bytes]] = {}
    for loan in loans:
        by_terms.setdefault(loan.terms, []).append(write_claim(loan.number, loan.identity, loan.outcome))
    return [
        protocol.Reclaim(
            queue=terms.queue_name,
            lane=terms.lane_id,
            via=terms.via,
            origin=terms.origin,
            holder=terms.holder,
            sole=terms.sole,
            path_sum=terms.path_sum,
            claims=b"".join(claims[at : at + _CLAIMS_PER_FRAME]),
            notes=notes,
        )
        for terms, claims in by_terms.items()
        for at in range(0, len(claims), _CLAIMS_PER_FRAME)
    ]
