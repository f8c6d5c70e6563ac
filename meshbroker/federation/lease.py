"""How long a borrower can be sure that its upstream has not given a sole consumer's loans to another.

The upstream's grace cannot begin before it has read a ping, so the lease runs from when that was sent.
"""

from collections.abc import Callable
from typing import Final

from meshbroker.broker.clock import Clock, Timer

LEAST_GRACE_S: Final = 4.0  # for such loans, as a shorter lease would lapse between two pings
_SHARE: Final = 0.9  # of the grace; the rest is for closing the consumer's channel


class Lease:
    def __init__(self, clock: Clock, ping: Callable[[], None], lapsed: Callable[[], None]) -> None:
        self._clock = clock
        self._ping = ping
        self._lapsed = lapsed
        self._length_s = 0.0
        self._from = 0.0
        self._fresh_until = 0.0
        self._waiters: dict[object, Callable[[], None]] = {}
        self._timer = Timer(clock, self._check)

    def renew(self, pinged_at: float, grace_s: float, needed: bool) -> None:
        self._length_s = _SHARE * max(grace_s, LEAST_GRACE_S)
        self._from = pinged_at
        self._fresh_until = min(self._clock.now + self._length_s / 2, pinged_at + self._length_s)
        self._timer.cancel()
        if needed:
            self._timer.by(pinged_at + self._length_s / 4)
        waiters, self._waiters = self._waiters, {}
        for wake in waiters.values():
            wake()

    def allows(self, waiter: object, wake: Callable[[], None]) -> bool:
        """Whether a loan may be handed out now. If not, `wake` follows the next renewal."""
        if self._clock.now < self._fresh_until:
            self._timer.by(self._from + self._length_s / 4)
            return True
        self._waiters[waiter] = wake
        self._ping()
        return False

    def _check(self) -> None:
        until = self._from + self._length_s
        if self._clock.now >= until:
            self._lapsed()
        else:
            self._ping()
            self._timer.by(until)
