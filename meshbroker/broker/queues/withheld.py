"""Messages set aside because those who have room may not have them: no-local, and restrictions."""

import heapq
from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.clock import Clock, Timer
from meshbroker.broker.storage.backlog import Backlog
from meshbroker.broker.storage.page import Stored

_JUST_AFTER_S: Final = 0.001


class Withheld:
    """They are still ready, and go back to their place when somebody can take them, or they are to go."""

    def __init__(self, backlog: Backlog, clock: Clock, has_taker: Callable[[int, str], bool]) -> None:
        self._backlog = backlog
        self._clock = clock
        self._has_taker = has_taker
        # By the publisher, where that matters, and the restriction.
        self._kinds: dict[tuple[int, str], list[tuple[tuple[int, int], Stored]]] = {}
        self._expiry = Timer(self._clock, backlog.owner.wake)

    def add(self, entry: Stored, publisher: int, restriction: str) -> None:
        self._backlog.withhold(entry)
        entries = self._kinds.setdefault((publisher, restriction), [])
        heapq.heappush(entries, (entry.rank, entry))

    def first(self, count: int) -> list[Stored]:
        """In the queue's order, less those that have expired."""
        now = self._clock.now
        live = [each for entries in self._kinds.values() for each in entries if each[1].expires_at > now]
        return [each[1] for each in heapq.nsmallest(count, live)]

    def restrictions(self) -> list[tuple[str, int]]:
        return [(kind[1], len(entries)) for kind, entries in self._kinds.items()]

    def release_one(self, to_anyone: bool) -> bool:
        best: tuple[int, str] | None = None
        for kind, entries in self._kinds.items():
            expires_at = entries[0][1].expires_at
            if to_anyone or expires_at < self._clock.now or self._has_taker(kind[0], kind[1]):
                if best is None or entries[0] < self._kinds[best][0]:
                    best = kind
            else:
                self._expiry.by(expires_at + _JUST_AFTER_S)
        if best is None:
            return False
        entry = heapq.heappop(self._kinds[best])[1]
        if not self._kinds[best]:
            del self._kinds[best]
        self._backlog.release(entry)
        self._backlog.put_back(entry)
        return True

    def release_all(self) -> None:
        self._expiry.cancel()
        while self.release_one(True):
            pass
