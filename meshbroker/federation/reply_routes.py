"""A bounded table of the reply-to names that requests have carried."""

from collections import OrderedDict
from typing import Final

from meshbroker.broker.clock import Clock, Timer

MAX_ROUTES: Final = 50_000
_SWEEP_EVERY_S: Final = 60.0


class ReplyRoute:
    def __init__(self, clock: Clock) -> None:
        self.ways: list[str] = []  # the upstreams that such requests came from, in the order to try
        self.open = 0  # requests that are not settled
        self.used_at = clock.now
        self._clock = clock

    def close(self) -> None:
        self.open -= 1
        self.used_at = self._clock.now


class ReplyRoutes:
    """A route lasts while a request is unsettled and `lifetime_s` more. When full, the stalest goes."""

    def __init__(self, clock: Clock, lifetime_s: float) -> None:
        self.table: OrderedDict[tuple[str, str], ReplyRoute] = OrderedDict()
        self._clock = clock
        self._lifetime_s = lifetime_s
        self._timer = Timer(clock, self._sweep)

    def open(self, name: str, qualifier: str) -> ReplyRoute:
        key = (name, qualifier)
        route = self.get(name, qualifier)
        if route is None:
            route = self.table[key] = ReplyRoute(self._clock)
            if len(self.table) > MAX_ROUTES:
                self.table.popitem(last=False)
            self._timer.by(self._clock.now + _SWEEP_EVERY_S)
        self.table.move_to_end(key)
        route.open += 1
        return route

    def get(self, name: str, qualifier: str) -> ReplyRoute | None:
        route = self.table.get((name, qualifier))
        return None if route is None or self._expired(route) else route

    def _expired(self, route: ReplyRoute) -> bool:
        return not route.open and route.used_at + self._lifetime_s <= self._clock.now

    def _sweep(self) -> None:
        for key in [key for key, route in self.table.items() if self._expired(route)]:
            del self.table[key]
        if self.table:
            self._timer.after(_SWEEP_EVERY_S)
