"""Reads back what a lane's consumers need next, so that the store and the sockets work at the same time."""

import math
from typing import Final

from meshbroker.broker.storage.bodies import PIECE_BYTES, PagedBody
from meshbroker.broker.storage.journal import Journal
from meshbroker.broker.storage.page import PAGE_BYTES, Page
from meshbroker.broker.storage.piece import Piece

_MOST_BYTES: Final = 8 << 20  # for all lanes together


class ReadAhead:
    """A lane's window is its share of what has lately passed through the cache.

    So a lone backlog is read far ahead. One among hundreds is not, nor a slow one beside busy publishers,
    as the cache would have dropped the bytes again by the time of their use.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._recent_bytes = 0.0
        self._passed_bytes = 0  # the journal's count, when that was right

    def pages(self, later: list[Page]) -> None:
        """The page before these is half taken. The next is always read."""
        for page in later[: max(1, self._advance(PAGE_BYTES) // PAGE_BYTES)]:
            self._journal.fetch(page)

    def bodies(self, body: PagedBody, head: Page, later: list[Page]) -> None:
        """This one is being sent. Those behind it are only noted, as a link may take long to send it."""
        room = self._advance(body.size_bytes) // PIECE_BYTES
        pieces: list[Piece] = []
        for page in [head, *later[:1]]:
            for slot, each in page.bodies.items():
                if slot >= page.cursor and len(pieces) < room:
                    pieces += each.pieces[: room - len(pieces)]
        body.followers = pieces

    def _advance(self, taken_bytes: int) -> int:
        """Returns the window."""
        journal = self._journal
        most_bytes = min(_MOST_BYTES, journal.cache_bytes // 4) + 1
        window_bytes = self._recent_bytes * math.exp((self._passed_bytes - journal.passed_bytes) / most_bytes)
        self._recent_bytes = min(window_bytes + taken_bytes, float(most_bytes))
        journal.passed_bytes += taken_bytes
        self._passed_bytes = journal.passed_bytes
        return 0 if journal.behind or journal.refusal is not None else int(window_bytes)
