"""What the two ends of the load count and check, whatever their protocol."""

from array import array

from meshbroker.bench.bodies import Bodies
from meshbroker.bench.workload import BenchError


class Sent:
    def __init__(self, count: int, timed: bool = False) -> None:
        self.count = 0
        self.confirmed = 0
        self.nacked = 0
        self.lowest_open = 0
        self.latencies_us = array("q")
        self._answered = bytearray(count + 1)
        self._timed = timed
        self._sent_us = array("q")

    def add(self, count: int, now_us: int) -> None:
        self.count += count
        if self._timed:
            self._sent_us.extend([now_us] * count)

    def answer(self, first: int, last: int, accepted: bool, now_us: int) -> None:
        if not 0 <= last < self.count:
            raise BenchError("the broker confirmed a message that was never sent")
        first = min(first, last)
        if self._timed:
            for number in range(first, last + 1):
                if not self._answered[number]:
                    self.latencies_us.append(now_us - self._sent_us[number])
        fresh = self._answered.count(0, first, last + 1)
        self._answered[first : last + 1] = b"\x01" * (last + 1 - first)
        self.lowest_open = self._answered.index(0, self.lowest_open)
        if accepted:
            self.confirmed += fresh
        else:
            self.nacked += fresh


class Received:
    def __init__(self, count: int, bodies: Bodies) -> None:
        self.count = 0
        self.duplicated = 0
        self.damaged = 0
        self.reordered = 0
        self.latencies_us = array("q")
        self.body_bytes = bodies.stamp_bytes + len(bodies.filler(0))
        self._seen = bytearray(count)
        self._expected = count
        self._bodies = bodies
        self._newest = -1

    def check(self, data: bytes, start: int, stop: int, now_us: int) -> bool:
        """Returns whether to ack that body. A damaged one may be somebody else's."""
        bodies = self._bodies
        number = bodies.number_at(data, start) if stop - start == self.body_bytes else -1
        if not (
            0 <= number < self._expected
            and data.startswith(bodies.filler(number), start + bodies.stamp_bytes)
        ):
            self.damaged += 1
            return False
        if self._seen[number]:
            self.duplicated += 1
            return True
        self._seen[number] = 1
        self.count += 1
        self.latencies_us.append(now_us - bodies.sent_us_at(data, start))
        if number < self._newest:
            self.reordered += 1
        else:
            self._newest = number
        return True
