"""Messages set aside because those who have room may not have them: no-local, and restrictions."""

import heapq
from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.clock import Timer
from meshbroker.broker.base.restriction import combine
from meshbroker.broker.storage.page import Stored

if TYPE_CHECKING:
    from meshbroker.broker.queues.queue import Queue

_JUST_AFTER_S: Final = 0.001
_HEAD_MESSAGES: Final = 100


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

    def first(self, count: int) -> list[Stored]:
        """In the queue's order, less those that have expired."""
        now = self._clock.now
        live = [each for entries in self._kinds.values() for each in entries if each[2].expires_at > now]
        return [each[2] for each in heapq.nsmallest(count, live)]

    def restrictions(self) -> list[tuple[str, int]]:
        return [(kind[1], len(entries)) for kind, entries in self._kinds.items()]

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


def ready_by_restriction(queue: "Queue") -> dict[str, int]:
    """How many ready messages have each restriction, the queue's own included, starting at the front.

    It reads nothing back. What lies behind those set aside and the head counts as having none of its own.
    """
    head: list[str] = []

    def visit(entry: Stored) -> bool:
        if entry.message is not None:
            head.append(entry.message.lend_to)
        return len(head) < _HEAD_MESSAGES

    for lane in queue.backlog.lanes:
        if len(head) >= _HEAD_MESSAGES or lane.glance(visit, _HEAD_MESSAGES) is not None:
            break
    found = [] if queue.withheld is None else queue.withheld.restrictions()
    if head and queue.withholds_no_more:  # nothing can pass the first
        found.append((head[0], queue.backlog.count))
    else:
        found += [(each, 1) for each in head] + [("", queue.backlog.count - len(head))]
    counts: dict[str, int] = {}
    for own, count in found:
        if count:
            restriction = combine(own, queue.lend_to)
            counts[restriction] = counts.get(restriction, 0) + count
    return counts
