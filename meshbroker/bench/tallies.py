"""What the two ends of the load count and check, whatever their protocol."""

import struct
from array import array
from typing import Final

from meshbroker.bench.workload import STAMP_BYTES, BenchError
from meshbroker.wire.values.scalars import u64

stamp: Final = struct.Struct(">QQ").pack


class Sent:
    def __init__(self, count: int) -> None:
        self.count = 0
        self.confirmed = 0
        self.nacked = 0
        self.lowest_open = 0
        self._answered = bytearray(count + 1)

    def answer(self, first: int, last: int, accepted: bool) -> None:
        if not 0 <= last < self.count:
            raise BenchError("the broker confirmed a message that was never sent")
        first = min(first, last)
        fresh = self._answered.count(0, first, last + 1)
        self._answered[first : last + 1] = b"\x01" * (last + 1 - first)
        self.lowest_open = self._answered.index(0, self.lowest_open)
        if accepted:
            self.confirmed += fresh
        else:
            self.nacked += fresh


class Received:
    def __init__(self, count: int, filler: bytes) -> None:
        self.count = 0
        self.duplicated = 0
        self.damaged = 0
        self.reordered = 0
        self.latencies_us = array("q")
        self.body_bytes = STAMP_BYTES + len(filler)
        self._seen = bytearray(count)
        self._expected = count
        self._filler = filler
        self._newest = -1

    def check(self, data: bytes, start: int, stop: int, now_us: int) -> bool:
        """Returns whether to ack that body. A damaged one may be somebody else's."""
        whole = stop - start >= STAMP_BYTES and data[start + STAMP_BYTES : stop] == self._filler
        number = u64(data, start) if whole else self._expected
        if number >= self._expected:
            self.damaged += 1
            return False
        if self._seen[number]:
            self.duplicated += 1
            return True
        self._seen[number] = 1
        self.count += 1
        self.latencies_us.append(now_us - u64(data, start + 8))
        if number < self._newest:
            self.reordered += 1
        else:
            self._newest = number
        return True
