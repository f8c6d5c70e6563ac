"""How long a leader may act on its last proof that it holds the lock."""

import math
import threading
import time
from collections.abc import Callable

from meshbroker.store.interface import SessionLost

PROVE_EVERY_S = 1.0
LEASE_S = 3.0  # a successor waits this long after it gets the lock, unless the leader resigned
SILENCE_S = 10.0  # a silent leader loses the lock after this long, and a leader gives up on a silent database

_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # it must count a suspended machine's sleep


def now() -> float:
    return time.clock_gettime(_CLOCK)


class Lease:
    """Shared between threads. Once it has ended, nothing renews it."""

    def __init__(self, on_end: Callable[[], None]) -> None:
        self.proved_at = now()
        self._until = -math.inf
        self._ending: str | None = None
        self._on_end = on_end
        self._changed = threading.Condition()

    def renew(self, asked_at: float) -> None:
        """The answer may have been long on its way, so a proof counts from its question."""
        with self._changed:
            if self._ending is None:
                self.proved_at = max(self.proved_at, asked_at)
                self._until = self.proved_at + LEASE_S
                self._changed.notify_all()

    def end(self, reason: str) -> str:
        """Returns the first reason that was given."""
        with self._changed:
            if self._ending is None:
                self._ending = reason
                self._until = -math.inf
                self._changed.notify_all()
                self._on_end()
            return self._ending

    def check(self) -> None:
        """Return only while no other process can be serving, or raise SessionLost.

        A lapsed lease blocks the caller. A new proof shows that the lock was never let go, so a slow
        commit costs a pause and not every connection.
        """
        if now() < self._until:
            return
        with self._changed:
            while now() >= self._until:
                patience_s = self.proved_at + SILENCE_S - now()
                if self._ending is not None or patience_s <= 0:
                    raise SessionLost(self.end(f"it has had no proof of its lock for {SILENCE_S:g} s"))
                self._changed.wait(patience_s)
