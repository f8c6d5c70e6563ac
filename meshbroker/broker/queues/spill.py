"""Knows which of a queue's messages have waited so long that other regions may help with them."""

from collections import deque
from typing import Final

from meshbroker.broker.base.clock import Clock, Timer
from meshbroker.broker.storage.backlog import Lane, Owner
from meshbroker.broker.storage.stored import Stored

_SPANS: Final = 50  # so none is later than a fiftieth of the wait


class _Span:
    """Messages that arrived at about the same time."""

    def __init__(self, began_at: float, through: int) -> None:
        self.began_at = began_at
        self.ended_at = began_at
        self.through = through  # the position of the last


class Spill:
    """What was there before it counts as having arrived just then."""

    def __init__(self, clock: Clock, owner: Owner, after_ms: int) -> None:
        self.after_ms = after_ms
        self.timer = Timer(clock, owner.wake)
        self._clock = clock
        self._after_s = after_ms / 1000
        self._began_at = clock.now
        self._spans: dict[Lane, deque[_Span]] = {}  # the first may be overdue

    def note(self, entry: Stored) -> None:
        now, lane = self._clock.now, entry.page.lane
        spans = self._spans.get(lane)
        if spans is None:
            spans = self._spans[lane] = deque([_Span(self._began_at, entry.position - 1)])
        last = spans[-1]
        if now - last.began_at < self._after_s / _SPANS:
            last.ended_at, last.through = now, entry.position
            return
        spans.append(_Span(now, entry.position))
        while len(spans) > 1 and spans[1].ended_at + self._after_s <= now:
            spans.popleft()

    def is_overdue(self, lane: Lane, position: int) -> bool:
        """If not, the queue is woken when it is."""
        arrived_at = self._began_at
        for span in self._spans.get(lane, ()):
            arrived_at = span.ended_at
            if position <= span.through:
                break
        if arrived_at + self._after_s <= self._clock.now:
            return True
        self.timer.by(arrived_at + self._after_s)
        return False
