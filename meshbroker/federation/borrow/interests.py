"""The bindings that a link sends upstream, so that only wanted messages cross."""

from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.clock import Chore, Clock
from meshbroker.log import log

Export = Callable[[dict[bytes, int], bool, Callable[[], None]], None]  # as `LoanSource.export`


_MAX_INTEREST_BYTES: Final = 100 << 10


class Interests:
    """Many bindings here, and at the nodes downstream, can share one interest. The nearest counts."""

    def __init__(self, clock: Clock, upstream: str, exporter: Callable[[], Export | None]) -> None:
        self._upstream = upstream
        self._exporter = exporter  # gives None while the link is down
        self._by_cause: dict[object, tuple[bytes, int]] = {}
        self._causes: dict[bytes, dict[int, int]] = {}  # how many there are at each distance
        self._changed: dict[bytes, None] = {}
        self._sent: dict[bytes, int] = {}
        self._unconfirmed = 0
        self._waiters: list[Callable[[], None]] = []
        self._at_end_of_turn = Chore(clock.last, self._send_changes)

    @property
    def pending(self) -> bool:
        """Whether the link is up, and the upstream has yet to hear of something."""
        if self._exporter() is None:
            return False
        return self._unconfirmed > 0 or any(
            self._hops(each) != self._sent.get(each, 0) for each in self._changed
        )

    def add(self, cause: object, interest: bytes, hops: int) -> None:
        self.remove(cause)
        if len(interest) > _MAX_INTEREST_BYTES:
            log.warning("a binding's arguments are too large to send to %s", self._upstream)
            return
        self._by_cause[cause] = (interest, hops)
        self._count(interest, hops, 1)

    def remove(self, cause: object) -> None:
        if cause in self._by_cause:
            interest, hops = self._by_cause.pop(cause)
            self._count(interest, hops, -1)

    def when_in_force(self, callback: Callable[[], None]) -> None:
        self._waiters.append(callback)
        self._at_end_of_turn.schedule()

    def send_everything(self) -> None:
        self._sent = {interest: self._hops(interest) for interest in self._causes}
        self._export(self._sent.copy(), True)

    def _count(self, interest: bytes, hops: int, change: int) -> None:
        counts = self._causes.setdefault(interest, {})
        counts[hops] = counts.get(hops, 0) + change
        if not counts[hops]:
            del counts[hops]
        if not counts:
            del self._causes[interest]
        self._changed[interest] = None
        self._at_end_of_turn.schedule()

    def _hops(self, interest: bytes) -> int:
        return min(self._causes[interest]) if interest in self._causes else 0

    def _send_changes(self) -> None:
        changes: dict[bytes, int] = {}
        for interest in self._changed:
            hops = self._hops(interest)
            if hops != self._sent.pop(interest, 0):
                changes[interest] = hops
            if hops:
                self._sent[interest] = hops
        self._changed = {}
        if changes or self._waiters:
            # Withdrawals go last, or a binding whose interest has changed would miss what comes in between.
            self._export(dict(sorted(changes.items(), key=lambda change: not change[1])), False)

    def _export(self, changes: dict[bytes, int], everything: bool) -> None:
        waiters, self._waiters = self._waiters, []
        self._unconfirmed += 1

        def done() -> None:
            self._unconfirmed -= 1
            for waiter in waiters:
                waiter()

        export = self._exporter()
        if export is None:
            done()
        else:
            export(changes, everything, done)
