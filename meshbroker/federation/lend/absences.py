"""Borrowers that are not connected, and why, so that an operator sees it at the home too."""

from enum import StrEnum
from typing import Final, NamedTuple

from meshbroker.broker.base.clock import Clock

_MOST: Final = 100


class Cause(StrEnum):
    CUT = "cut"
    SILENT = "silent"
    PAUSED = "paused"
    STOPPED = "stopped"
    REFUSED = "refused"


class Absence(NamedTuple):
    cause: Cause
    since: float
    until: float


class Absences:
    """By the borrower's name. Each is forgotten `keep_s` after it was last noted."""

    def __init__(self, clock: Clock, keep_s: float) -> None:
        self._clock = clock
        self._keep_s = keep_s
        self._by_name: dict[str, Absence] = {}

    def note(self, name: str, cause: Cause, since: float) -> None:
        earlier = self._by_name.pop(name, None)
        if earlier is not None and earlier.cause == cause and earlier.until > self._clock.now:
            since = earlier.since
        if len(self._by_name) >= _MOST:
            del self._by_name[next(iter(self._by_name))]
        self._by_name[name] = Absence(cause, since, self._clock.now + self._keep_s)

    def forget(self, name: str) -> None:
        self._by_name.pop(name, None)

    def current(self) -> dict[str, Absence]:
        return {name: each for name, each in self._by_name.items() if each.until > self._clock.now}
