"""Messages set aside because those who have room may not have them: no-local, and restrictions."""

import heapq
from typing import TYPE_CHECKING, Final

from meshbroker.broker.clock import Timer
from meshbroker.broker.page import Stored

if TYPE_CHECKING:
    from meshbroker.broker.queue import Queue

_JUST_AFTER_S: Final = 0.001


class Withheld:
    """They are still ready, and go back to their place when somebody can take them, or they are to go."""

    def __init__(self, queue: "Queue") -> None:
        self._queue = queue
        self._backlog = queue.backlog
        self._clock = queue.vhost.clock
        # By the publisher, where that matters, and the restriction.
        self._kinds: dict[tuple[int, str], list[tuple[int, int, Stored]]] = {}
        self._expiry = Timer(self._clock, queue.wake)

    def add(self, entry: Stored, publisher: int, restriction: str) -> None:
        self._backlog.withhold(entry)
        entries = self._kinds.setdefault((publisher, restriction), [])
        heapq.heappush(entries, (-entry.page.lane.priority, entry.position, entry))

    def release_one(self, to_anyone: bool) -> bool:
        best: tuple[int, str] | None = None
        for kind, entries in self._kinds.items():
            expires_at = entries[0][2].expires_at
            if to_anyone or expires_at < self._clock.now or self._queue.has_taker(kind[0], kind[1]):
                if best is None or entries[0] < self._kinds[best][0]:
                    best = kind
            else:
                self._expiry.by(expires_at + _JUST_AFTER_S)
        if best is None:
            return False
        entry = heapq.heappop(self._kinds[best])[2]
        if not self._kinds[best]:
            del self._kinds[best]
        self._backlog.release(entry)
        self._backlog.put_back(entry)
        return True

    def release_all(self) -> None:
        self._expiry.cancel()
        while self.release_one(True):
            pass
