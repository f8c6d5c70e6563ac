"""What a reader has been sent, and so how many more messages would fit some room."""

from typing import Final

_MOST: Final = 0xFFFF
_ASSUMED_BYTES: Final = 256 << 10  # of a message, until one has come


class Tally:
    def __init__(self) -> None:
        self.unsettled = 0
        self.used = 0
        self._given_back = 0  # and not yet made up for by as many that were used
        self._size_bytes = 0

    def add(self, size_bytes: int) -> None:
        self.unsettled += 1
        # What overran the room must not do so again, so until then the largest size stands.
        decay_bytes = 0 if self._given_back else self._size_bytes // 16
        self._size_bytes = max(size_bytes, self._size_bytes - decay_bytes)

    def remove(self, used: bool) -> None:
        self.unsettled -= 1
        self.used += used
        self._given_back = max(0, self._given_back + (-1 if used else 1))

    def fitting(self, count: int, room_bytes: int) -> int:
        """How many of so many. Any room is enough for one."""
        if not room_bytes:
            return 0
        return min(count, max(1, room_bytes // (self._size_bytes or _ASSUMED_BYTES)), _MOST)


def is_about(present: int, wanted: int) -> bool:
    """Whether a credit is near enough to leave it as it is."""
    return wanted - wanted // 2 <= present <= wanted + wanted // 8
