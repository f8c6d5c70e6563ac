"""How much to borrow beyond what consumers have room for."""

import math
from typing import Final

MAX_MARGIN: Final = 50_000
_SLACK_S: Final = 0.02  # for the turns that both nodes take, on top of the network's round trip


class Window:
    """Estimates how many messages the consumers get through in two round trips.

    Two, so that a window which holds consumers back grows by itself until it no longer does.
    """

    def __init__(self) -> None:
        self._level = 0.0
        self._consumed = 0
        self._at = 0.0

    def restart(self, consumed: int) -> None:
        self._level = 0.0
        self._consumed = consumed

    def margin(self, consumed: int, now: float, round_trip_s: float, busy_links: int) -> int:
        """`consumed` is a running total. Each busy link takes turns of its own, and gets only a share."""
        cover_s = 2 * round_trip_s + _SLACK_S * max(busy_links, 1)
        self._level = self._level * math.exp((self._at - now) / cover_s) + (consumed - self._consumed)
        self._consumed = consumed
        self._at = now
        # One message alone shows no rate, so a slow worker borrows nothing ahead.
        return max(0, min(MAX_MARGIN, int(self._level - 0.5)))
