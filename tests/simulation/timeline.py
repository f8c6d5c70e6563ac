"""Simulated time."""

import heapq
import itertools

MOST_EVENTS = 300_000  # far more than any run needs, unless a node spins
_LOOK_EVERY_S = 0.25


class Violation(AssertionError):
    """The mesh did what it must not."""


class Timeline:
    def __init__(self, tracing):
        self.now = 0.0
        self.tracing = tracing
        self._events = []
        self._serials = itertools.count()

    def at(self, when, action, *arguments):
        serial = next(self._serials)
        if serial > MOST_EVENTS:
            raise Violation("the mesh never comes to rest")
        heapq.heappush(self._events, (when, serial, action, arguments))

    def after(self, delay_s, action, *arguments):
        self.at(self.now + delay_s, action, *arguments)

    def run_for(self, duration_s):
        end = self.now + duration_s
        while self._events and self._events[0][0] <= end:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        self.now = end

    def run_until_none(self, complaints, patience_s):
        """Run until the generator function `complaints` yields nothing."""
        end = self.now + patience_s
        while (complaint := next(complaints(), None)) is not None:
            if self.now > end:
                raise Violation(f"after {patience_s:g} s, {complaint}")
            self.run_for(_LOOK_EVERY_S)

    def trace(self, *words):
        if self.tracing:
            print(f"{self.now:9.4f}", *words)
