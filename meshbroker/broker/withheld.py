"""Messages set aside for no-local consumers, which must not get their own connection's."""

import heapq
from typing import TYPE_CHECKING

from meshbroker.broker.page import Stored

if TYPE_CHECKING:
    from meshbroker.broker.queue import Queue


class Withheld:
    """They are still ready, and go back to their place when somebody else can take them."""

    def __init__(self, queue: "Queue") -> None:
        self.count = 0
        self._queue = queue
        self._by_publisher: dict[int, list[tuple[int, int, Stored]]] = {}

    def add(self, entry: Stored, publisher: int) -> None:
        self.count += 1
        heapq.heappush(
            self._by_publisher.setdefault(publisher, []), (-entry.page.lane.priority, entry.position, entry)
        )

    def release_one(self, to_anyone: bool) -> bool:
        consumers = self._queue.consumers.active()
        for publisher, entries in self._by_publisher.items():
            if to_anyone or any(c.no_local_for != publisher and c.has_credit() for c in consumers):
                self.count -= 1
                self._queue.backlog.put_back(heapq.heappop(entries)[2])
                if not entries:
                    del self._by_publisher[publisher]
                return True
        return False

    def release_all(self) -> None:
        while self.release_one(True):
            pass
