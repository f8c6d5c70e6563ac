"""Which prefetch gives a consumer at another broker about the credit that is wanted.

A running consumer's prefetch cannot change, and quorum queues refuse a channel's. So a new consumer
replaces the old, and starts with all of its prefetch free, whatever the old one left unsettled.
"""

import math
from typing import Final

from meshbroker.dialing.tally import Tally, is_about

KEEP: Final = -1
STALL_S: Final = 0.25
_MOST: Final = 0xFFFF
_MEMORY_S: Final = 1.0
_FLOWING_BYTES: Final = 64 << 20


class Prefetch(Tally):
    """What is unsettled may be of earlier consumers too."""

    def __init__(self) -> None:
        super().__init__()
        self.current = 0  # 0 with no consumer
        self.taken = 0  # the part of it that is in use
        self._recent = 0.0  # settlements in about the last second
        self._settled_at = 0.0

    def arrived(self, size_bytes: int, by_current: bool) -> None:
        self.add(size_bytes)
        self.taken += by_current

    def settled(self, now: float, by_current: bool, used: bool) -> None:
        self.remove(used)
        self.taken -= by_current
        self._recent = self._recent * math.exp((self._settled_at - now) / _MEMORY_S) + 1 if used else 0.0
        self._settled_at = now

    def flowing(self, now: float) -> bool:
        """Whether as many again as are unsettled would be used up within about a second."""
        return self._recent > self.unsettled + 2 and now < self._settled_at + STALL_S

    def choose(self, now: float, count: int, room_bytes: int) -> int:
        """The prefetch for a new consumer, 0 for no consumer, or KEEP."""
        credit = self.fitting(count, room_bytes)
        current = self.current
        if room_bytes and self.flowing(now):
            # What is unsettled soon passes to the new consumer, so that one will last.
            aim = min(self.unsettled + credit, max(credit, self.fitting(_MOST, _FLOWING_BYTES)), _MOST)
            return KEEP if is_about(aim, current) else aim
        return KEEP if is_about(current - self.taken, credit) else credit
