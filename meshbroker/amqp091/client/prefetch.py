"""Which prefetch gives a consumer at another broker about the credit that is wanted.

A running consumer's prefetch cannot change, and quorum queues refuse a channel's. So a new consumer
replaces the old, and starts with all of its prefetch free, whatever the old one left unsettled.
"""

import math
from typing import Final

KEEP: Final = -1
STALL_S: Final = 0.25
_MOST: Final = 0xFFFF
_MEMORY_S: Final = 1.0
_FLOWING_BYTES: Final = 64 << 20
_ASSUMED_BYTES: Final = 256 << 10  # of a message, until one has come


class Prefetch:
    def __init__(self) -> None:
        self.current = 0  # 0 with no consumer
        self.taken = 0  # the part of it that is in use
        self.unsettled = 0  # of earlier consumers too
        self.used = 0
        self._given_back = 0  # and not yet made up for by as many that were used
        self._size_bytes = 0
        self._recent = 0.0  # settlements in about the last second
        self._settled_at = 0.0

    def arrived(self, size_bytes: int, by_current: bool) -> None:
        self.unsettled += 1
        self.taken += by_current
        # What overran the room must not do so again, so until then the largest size stands.
        decay_bytes = 0 if self._given_back else self._size_bytes // 16
        self._size_bytes = max(size_bytes, self._size_bytes - decay_bytes)

    def settled(self, now: float, by_current: bool, used: bool) -> None:
        self.unsettled -= 1
        self.taken -= by_current
        self.used += used
        self._given_back = max(0, self._given_back + (-1 if used else 1))
        self._recent = self._recent * math.exp((self._settled_at - now) / _MEMORY_S) + 1 if used else 0.0
        self._settled_at = now

    def flowing(self, now: float) -> bool:
        """Whether as many again as are unsettled would be used up within about a second."""
        return self._recent > self.unsettled + 2 and now < self._settled_at + STALL_S

    def choose(self, now: float, count: int, room_bytes: int) -> int:
        """The prefetch for a new consumer, 0 for no consumer, or KEEP."""
        size_bytes = self._size_bytes or _ASSUMED_BYTES
        credit = min(count, max(1, room_bytes // size_bytes), _MOST) if room_bytes else 0
        current = self.current
        if room_bytes and self.flowing(now):
            # What is unsettled soon passes to the new consumer, so that one will last.
            aim = min(self.unsettled + credit, max(credit, _FLOWING_BYTES // size_bytes, 1), _MOST)
            return KEEP if current - current // 2 <= aim <= current + current // 8 else aim
        free = current - self.taken
        return KEEP if credit - credit // 2 <= free <= credit + credit // 8 else credit
