"""How long a borrower can be sure that no upstream has given a sole consumer's loans to another.

The upstream's grace cannot begin before it has read a ping, so the lease runs from when that was sent. On a
slow link the answer waits behind loans. Their steady arrival then counts instead, as of a while ago, since
what the upstream wrote before a cut may still be on its way.
"""

from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.clock import NEVER, Clock, Timer
from meshbroker.dialing.dials import Dialled
from meshbroker.federation.protocol.loans import LEAST_GRACE_S

_SHARE: Final = 0.9  # of the grace; the rest is for closing the consumer's channel
_LOOK_AGAIN_S: Final = 0.5


class SoleLease:
    def __init__(self, clock: Clock, ping: Callable[[], None], lapsed: Callable[[], None]) -> None:
        self._clock = clock
        self._ping = ping
        self._lapsed = lapsed
        self._endpoint: Dialled | None = None
        self._length_s = NEVER
        self._pinged_at = 0.0
        self._answered_at = 0.0
        self._waiters: dict[object, Callable[[], None]] = {}
        self._timer = Timer(clock, self._check)

    def limit(self, grace_s: float, alone: bool) -> None:
        """A node on a loan's way has this grace. `alone`: no other loan depends on the lease."""
        length_s = _SHARE * max(grace_s, LEAST_GRACE_S)
        self._length_s = length_s if alone else min(self._length_s, length_s)

    def renew(self, endpoint: Dialled | None, pinged_at: float, needed: bool) -> None:
        self._endpoint = endpoint
        self._pinged_at = pinged_at
        self._answered_at = self._clock.now
        self._timer.cancel()
        if needed:
            self._timer.by(pinged_at + self._length_s / 4)
        self._wake()

    def allows(self, waiter: object, wake: Callable[[], None]) -> bool:
        """Whether a loan may be handed out now. If not, `wake` follows."""
        now, length_s = self._clock.now, self._length_s
        answered = now < self._answered_at + length_s / 2 and now < self._pinged_at + length_s
        if answered or now < self._streamed_at() + length_s / 4:
            self._timer.by(max(self._pinged_at, self._streamed_at()) + length_s / 4)
            return True
        self._waiters[waiter] = wake
        self._timer.by(now + _LOOK_AGAIN_S)
        self._ping()
        return False

    def _streamed_at(self) -> float:
        return 0.0 if self._endpoint is None else self._endpoint.streamed_at

    def _wake(self) -> None:
        waiters, self._waiters = self._waiters, {}
        for wake in waiters.values():
            wake()

    def _check(self) -> None:
        until = max(self._pinged_at, self._streamed_at() - self._length_s / 4) + self._length_s
        if self._clock.now >= until:
            self._lapsed()
        else:
            self._ping()
            self._timer.by(until)
        self._wake()
