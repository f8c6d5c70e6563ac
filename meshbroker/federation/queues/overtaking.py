"""Keeps a lone consumer's order honest where the way from a home changes.

On one way, what goes back is in its place before more is lent. But while one way is cut another may serve,
and what the first was carrying then comes late. Waiting for it would stall the queue, so it is flagged.
"""

from typing import Final

from meshbroker.federation.borrow.source import Loan

_MOST_LANES: Final = 65_536


class OvertakeCheck:
    def __init__(self) -> None:
        self._latest: dict[int, int] = {}  # identities, by lane

    def check(self, loan: Loan, alone: bool) -> None:
        terms = loan.terms
        if not alone:
            if self._latest:
                self._latest = {}
        elif loan.identity >= self._latest.get(terms.lane_id, 0):
            if len(self._latest) >= _MOST_LANES:
                self._latest = {}
            self._latest[terms.lane_id] = loan.identity
        elif terms.ordered:
            loan.redelivered = True
