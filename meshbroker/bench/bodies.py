"""The load's bodies. Each is a stamp, with its number and the time that it was sent, and then a filler."""

import struct
from typing import Final

from meshbroker.bench.workload import STAMP_BYTES
from meshbroker.wire.values.scalars import u64

_STAMP: Final = struct.Struct(">QQ").pack
# Added so that the numbers have a fixed width, as JSON allows no leading zeros.
_FIRST_ORDER: Final = 1_000_000_000
_FIRST_US: Final = 1_000_000_000_000_000
ORDER_STAMP_BYTES: Final = 47


class Bodies:
    """The fillers are of one size, and take turns."""

    def __init__(self, fillers: list[bytes]) -> None:
        self.fillers = fillers
        self.stamp_bytes = STAMP_BYTES
        self.content_type = "application/octet-stream"

    def filler(self, number: int) -> bytes:
        return self.fillers[number % len(self.fillers)]

    def stamp(self, number: int, now_us: int) -> bytes:
        return _STAMP(number, now_us)

    def number_at(self, data: bytes, start: int) -> int:
        """Negative if that is no stamp."""
        return u64(data, start)

    def sent_us_at(self, data: bytes, start: int) -> int:
        return u64(data, start + 8)


class Orders(Bodies):
    """The stamp opens a JSON object, which the filler closes."""

    def __init__(self, fillers: list[bytes]) -> None:
        super().__init__(fillers)
        self.stamp_bytes = ORDER_STAMP_BYTES
        self.content_type = "application/json"

    def stamp(self, number: int, now_us: int) -> bytes:
        return b'{"order":%d,"sent_us":%d,' % (_FIRST_ORDER + number, _FIRST_US + now_us)

    def number_at(self, data: bytes, start: int) -> int:
        try:
            number = int(data[start + 9 : start + 19]) - _FIRST_ORDER
            stamp = self.stamp(number, self.sent_us_at(data, start))
        except ValueError:
            return -1
        return number if data[start : start + ORDER_STAMP_BYTES] == stamp else -1

    def sent_us_at(self, data: bytes, start: int) -> int:
        return int(data[start + 30 : start + 46]) - _FIRST_US
