"""The loans that a borrower would reclaim from an upstream that had restarted."""

from collections import deque
from typing import Final

from meshbroker.broker.base.message import DURABLE, GIVE_BACK
from meshbroker.federation.borrow.source import Loan
from meshbroker.federation.protocol import methods as protocol
from meshbroker.federation.protocol.loans import LoanTerms, write_claim

_CLAIMS_PER_FRAME: Final = 4096
_MOST_UNKEPT: Final = 100_000  # for an upstream that can keep none for now


class Claims:
    """A settled one stays until the upstream has committed its fate, or a crash there would undo an ack."""

    def __init__(self) -> None:
        self.open: dict[int, Loan] = {}
        self.sole = 0  # of the open ones
        self.unkept = 0
        self._settling: list[Loan] = []
        self._settled: deque[tuple[int, list[Loan]]] = deque()  # with the order that settles the last

    def add(self, loan: Loan) -> None:
        self.open[loan.number] = loan
        if loan.terms.sole:
            self.sole += 1

    def close(self, number: int, outcome: int) -> bool:
        """Returns whether it was open."""
        loan = self.open.pop(number, None)
        if loan is None:
            return False
        if loan.terms.sole:
            self.sole -= 1
        # A transient one outlives the restart of a relay, which this node may be.
        lasts = loan.identity & DURABLE != 0 or loan.terms.via != b"" or loan.terms.path_sum != 0
        if outcome != GIVE_BACK and lasts and loan.terms.queue_name:
            loan.outcome = outcome
            loan.message = None
            self._settling.append(loan)
            self.unkept += 1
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
            self.unkept -= len(self._settled.popleft()[1])

    def reclaim(self) -> list[protocol.Reclaim]:
        """For a new session, whose orders are counted afresh."""
        self._settling = [loan for _, loans in self._settled for loan in loans] + self._settling
        self._settled.clear()
        self.open = {number: loan for number, loan in self.open.items() if loan.terms.queue_name}
        return reclaims_of([*self.open.values(), *self._settling])


def reclaims_of(loans: list[Loan]) -> list[protocol.Reclaim]:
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
        )
        for terms, claims in by_terms.items()
        for at in range(0, len(claims), _CLAIMS_PER_FRAME)
    ]
