"""Large bodies: kept in pieces, which are paged one by one and stored once for all who share them.

A body lasts for as long as anything refers to it: a page, an outbox, a link, a transaction. Python counts
those references already, so its pieces are dropped when it is freed. A start drops those that no page names.
"""

import hashlib
from collections import deque
from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.clock import Chore, Clock, Timer
from meshbroker.broker.storage.journal import Journal
from meshbroker.broker.storage.piece import Piece
from meshbroker.wire.body import Body, BodyLost, LargeBody
from meshbroker.wire.memory import Memory

PIECE_BYTES: Final = (128 << 10) - 8  # what most clients put in a frame, so it need not be copied again
FIRST_PIECE: Final = 1 << 46  # the ids of pages stay below it
_READ_AHEAD_BYTES: Final = 2 << 20
_WORTH_PARKING_BYTES: Final = 1024
_WHOLE_FOR_S: Final = 2.0


def piece_ids(first: int, size_bytes: int) -> range:
    return range(first, first + (size_bytes + PIECE_BYTES - 1) // PIECE_BYTES)


def _part_of(data: bytes, start: int, most_bytes: int) -> bytes:
    """When compiled, even a slice of the whole is a copy."""
    return data if not start and most_bytes >= len(data) else data[start : start + most_bytes]


class PagedBody(LargeBody):
    def __init__(self, bodies: "Bodies", first: int, size_bytes: int) -> None:
        super().__init__(size_bytes)
        self.first = first
        self.pieces: list[Piece] = []
        self.followers: list[Piece] = []  # of other bodies, to be read ahead once all its own are
        self.missing_bytes = 0  # while it arrives
        self.partial = bytearray()  # of the next piece
        self.lost = False
        self.digest = b""  # SHA-256, if that was asked for as it began to arrive
        self.hash: hashlib._Hash | None = None
        self._bodies = bodies

    def __del__(self) -> None:
        self._bodies.freed.append(self.pieces)  # and no more, as this may run at any time and on any thread

    def add(self, data: bytes) -> None:
        """At most what is missing."""
        self.missing_bytes -= len(data)
        if self.hash is not None:
            self.hash.update(data)
            if not self.missing_bytes:
                self.digest, self.hash = self.hash.digest(), None
        at = 0
        while at < len(data):
            part = _part_of(data, at, PIECE_BYTES - len(self.partial))
            at += len(part)
            if len(self.partial) + len(part) < PIECE_BYTES and self.missing_bytes:
                self.partial += part
                return
            if len(self.partial):
                part, self.partial = b"".join([self.partial, part]), bytearray()
            self.pieces.append(Piece(self._bodies.journal, self.first + len(self.pieces), part))

    def end(self) -> None:
        """It was begun with the most that it might have, and this is all."""
        if self.missing_bytes:
            self.size_bytes -= self.missing_bytes
            rest, self.partial = bytes(self.partial), bytearray()
            self.missing_bytes = 0
            self.add(b"")
            if rest:
                self.pieces.append(Piece(self._bodies.journal, self.first + len(self.pieces), rest))

    def compact(self) -> Body:
        """A small one is better off in its page, unless it has left memory while its message arrived."""
        return self.pieces[0].data if len(self.pieces) == 1 and self.pieces[0].data else self

    def save(self) -> None:
        for piece in self.pieces:
            piece.spill()

    def read(self, at: int, most_bytes: int, wake: Callable[[], None]) -> bytes:
        index, start = at // PIECE_BYTES, at % PIECE_BYTES
        piece, journal = self.pieces[index], self._bodies.journal
        if not piece.resident:
            piece.fetch(wake)
        if not start:
            ahead = (
                self._bodies.memory.allowance(min(_READ_AHEAD_BYTES, journal.cache_bytes // 4)) // PIECE_BYTES
            )
            for later in self.pieces[index + 1 : index + 1 + ahead]:
                journal.fetch(later)
            if self.followers and ahead and index + 1 + ahead >= len(self.pieces):
                for later in self.followers:
                    journal.fetch(later)
                self.followers = []
        data = piece.data
        if piece.resident and not data:
            self.lost = True
            raise BodyLost
        if journal.refusal is not None and journal.over_budget and start + most_bytes >= len(data):
            piece.evict(0)  # no commit is going to
        return _part_of(data, start, most_bytes)


class Bodies:
    def __init__(self, journal: Journal, memory: Memory, clock: Clock, last_piece: int) -> None:
        self.journal = journal
        self.memory = memory
        self.digests = False  # they take time, and only receipts need them
        self.freed: list[list[Piece]] = []
        # Even ids that a damaged store has failed to drop are unlikely to come again.
        self._next_piece = max(last_piece, FIRST_PIECE + journal.last_page_id) + 1
        self._restored: dict[int, PagedBody] = {}
        self._gatherings: deque[tuple[LargeBody, Callable[[bytes | None], None]]] = deque()
        self._gathered = bytearray()
        self._whole: tuple[LargeBody, bytes] | None = None  # the last that was gathered
        self._next = Timer(clock, self._gather)
        self._piece_read = Chore(clock.soon, self._gather)  # before a commit can push it out again
        self._stale = Timer(clock, self._forget_whole)

    def begin(self, size_bytes: int, digest: bool = False) -> PagedBody:
        """The caller adds its content."""
        body = PagedBody(self, self._next_piece, size_bytes)
        self._next_piece = piece_ids(body.first, size_bytes).stop
        body.missing_bytes = size_bytes
        if digest or self.digests:
            body.hash = hashlib.sha256()
        return body

    def paged(self, data: bytes) -> PagedBody:
        body = self.begin(len(data))
        body.add(data)
        return body

    def parked(self, body: Body) -> Body:
        """For one that may have to wait long for a peer."""
        if isinstance(body, bytes) and len(body) > _WORTH_PARKING_BYTES and self.memory.tight:
            return self.paged(body)
        return body

    def drop_freed(self) -> None:
        while self.freed:
            for piece in self.freed.pop():
                piece.drop()

    # At a start

    def restore(self, first: int, size_bytes: int) -> PagedBody:
        body = self._restored.get(first)
        if body is None:
            body = self._restored[first] = PagedBody(self, first, size_bytes)
            ids = piece_ids(first, size_bytes)
            body.pieces = [Piece(self.journal, each, b"") for each in ids]
            self._next_piece = max(self._next_piece, ids.stop)
        return body

    def finish_restoring(self) -> set[int]:
        """Returns the pieces that are in use."""
        bodies, self._restored = self._restored, {}
        return {piece.id for body in bodies.values() for piece in body.pieces}

    # For those who need all of a body at once

    def whole(self, body: Body) -> bytes | None:
        """None if it must be gathered first."""
        if isinstance(body, bytes):
            return body
        if self._whole is not None and self._whole[0] is body:
            return self._whole[1]
        if isinstance(body, PagedBody) and all(piece.data for piece in body.pieces):
            return b"".join([piece.data for piece in body.pieces])
        return None

    def gather(self, body: Body, then: Callable[[bytes | None], None]) -> None:
        """`then` gets None if it is lost. Bodies are read back one at a time, whatever their number."""
        data = self.whole(body)
        if data is None and isinstance(body, LargeBody):
            self._gatherings.append((body, then))
            self._next.after(0)
        else:
            then(data)

    def _gather(self) -> None:
        if not self._gatherings:
            return
        body, then = self._gatherings[0]
        whole: bytes | None = None
        try:
            while len(self._gathered) < body.size_bytes:
                data = body.read(len(self._gathered), PIECE_BYTES, self._piece_read.schedule)
                if not data:
                    return
                self._gathered += data
            whole = bytes(self._gathered)
            self._whole = (body, whole)  # some only come for it in a later turn
            self._stale.after(_WHOLE_FOR_S)
        except BodyLost:
            pass
        self._gathered = bytearray()
        self._gatherings.popleft()
        then(whole)
        self._next.after(0)

    def _forget_whole(self) -> None:
        self._whole = None


def digest_of(body: Body) -> bytes:
    """Nothing, if it is not known."""
    if isinstance(body, bytes):
        return hashlib.sha256(body).digest()
    return body.digest if isinstance(body, PagedBody) else b""


def is_lost(body: Body) -> bool:
    return isinstance(body, PagedBody) and body.lost
