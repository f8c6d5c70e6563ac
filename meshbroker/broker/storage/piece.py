"""A piece of a large body. It is written at most once, and may be read back any number of times."""

from collections.abc import Callable

from meshbroker.broker.storage.cached import Cached
from meshbroker.broker.storage.journal import Journal
from meshbroker.broker.storage.states import NO_STATE
from meshbroker.store.interface import Batch, Changes, Contents


class Piece(Cached):
    """One that is made with no data is in the store."""

    def __init__(self, journal: Journal, piece_id: int, data: bytes) -> None:
        super().__init__(piece_id)
        self.data = b""  # also if it is resident, but was damaged
        self.resident = False
        self.stored = self._saved = self._sent = not data
        self._journal = journal
        self._waiters: list[Callable[[], None]] | None = None
        if data:
            self._hold(data)
            journal.admit(self)

    def fetch(self, wake: Callable[[], None]) -> None:
        waiters = self._waiters = self._waiters or []
        if wake not in waiters:
            waiters.append(wake)
        self._journal.fetch(self)

    def spill(self) -> int:
        if self._saved:
            return 0
        self._saved = True
        self._journal.touch(self)
        return len(self.data)

    def evict(self, keep_bytes: int) -> None:
        if self.stored:
            self._release()

    def fill(self, contents: Contents) -> None:
        self._hold(b"".join(contents.payloads))
        waiters, self._waiters = self._waiters or [], None
        for wake in waiters:
            wake()

    def collect(self, changes: Changes) -> None:
        self.dirty = False
        if not self.dropped:
            self._sent = True
            changes.batches.append(Batch(self.id, 0, 0, [self.data]))
            changes.states.append((self.id, NO_STATE))

    def committed(self) -> None:
        self.stored = True

    def refused(self) -> None:
        self._journal.touch(self)

    def drop(self) -> None:
        self.dropped = True
        self._waiters = None
        self._release()
        if self._sent:
            self._journal.discard(self.id)

    def _hold(self, data: bytes) -> None:
        self.data = data
        self.resident = True
        self.resident_bytes = len(data)
        self._journal.resident_bytes += len(data)

    def _release(self) -> None:
        self._journal.resident_bytes -= self.resident_bytes
        self._journal.forget(self)
        self.data = b""
        self.resident = False
        self.resident_bytes = 0
