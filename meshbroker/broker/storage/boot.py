"""The node's own record in the store: what each boot must know of those before it."""

from typing import Any, Final

from meshbroker.broker.base.clock import Clock
from meshbroker.broker.storage.definitions import NODE_KEY
from meshbroker.broker.storage.journal import Journal
from meshbroker.log import log
from meshbroker.wire.values.tables import encode_table

_LEAST_STEP_S: Final = 0.25
_REFRESH_S: Final = 60.0
_SPARE_PAGE_IDS: Final = 1 << 21
_PAGE_IDS_PER_S: Final = 1 << 10


class Boot:
    """Stored expiry times are in the *store's time*, which no step of the wall clock moves.

    The record says how far that is from the wall clock, which is all that measures the time between boots.
    A clock that was set back may be put right while the node is down, so the record also says by how much.
    """

    def __init__(self, journal: Journal, clock: Clock, new_store_id: str, last: dict[str, Any]) -> None:
        self.store_id: str = last.get("store_id", new_store_id)
        self.number: int = last.get("boots", 0) + 1
        self.after_crash: bool = last.get("running", False)
        # Pages up to this id were there at a crash.
        self.suspect_through: int = max(
            last.get("suspect_through", 0), journal.last_page_id if self.after_crash else 0
        )
        self._journal = journal
        self._clock = clock
        self._running = True
        self._recorded_at = 0.0
        self._recorded_with = 0
        self._page_limit = 0
        # A page's id names its loans, so none is used twice, not even after an older backup is restored.
        journal.last_page_id = max(
            journal.last_page_id,
            self.suspect_through,
            last.get("page_limit", 0),
            int(clock.now) * _PAGE_IDS_PER_S,
        )
        self._set_back_s: float = last.get("set_back_ms", 0) / 1000
        stopped_at: float = last.get("time_ms", 0) / 1000
        gap_s: float = clock.now + last.get("ahead_ms", 0) / 1000 - stopped_at
        # A clock that is behind at a start is further behind than it seems, by however long the stop was.
        journal.epoch = clock.now - stopped_at - self._note_step(2 * gap_s if gap_s < 0 else gap_s)
        if self.after_crash:
            log.warning("the last run did not stop cleanly; stored messages are flagged redelivered")

    def record(self, running: bool) -> None:
        """`running` must be in the store before anything is delivered, so that a crash is known."""
        clock, journal = self._clock, self._journal
        self._running = running
        self._recorded_at = clock.now
        self._recorded_with = journal.ticket
        self._page_limit = journal.last_page_id + _SPARE_PAGE_IDS
        record = {
            "store_id": self.store_id,
            "boots": self.number,
            "running": running,
            "suspect_through": self.suspect_through,
            "page_limit": self._page_limit,
            "ahead_ms": round((-journal.epoch - clock.drift_s) * 1000),
            "set_back_ms": round(self._set_back_s * 1000),
            "time_ms": int((clock.now - journal.epoch) * 1000),
        }
        journal.define(NODE_KEY, encode_table(record))

    def follow(self, wall: float) -> None:
        clock, journal = self._clock, self._journal
        step_s = wall - clock.wall(clock.now)
        stepped = abs(step_s) >= _LEAST_STEP_S
        if stepped:
            clock.drift_s += step_s
            self._note_step(step_s)
            log.info("the system's clock has moved by %+.1f s; no message expires sooner or later", step_s)
        stale = clock.now >= self._recorded_at + _REFRESH_S and journal.committed > self._recorded_with
        if stepped or stale or journal.last_page_id + _SPARE_PAGE_IDS // 2 > self._page_limit:
            self.record(self._running)

    def _note_step(self, step_s: float) -> float:
        """Returns how much of it may be time that has passed, rather than the undoing of a step back."""
        if step_s < 0:
            self._set_back_s -= step_s
        elif 4 * step_s >= self._set_back_s:  # a shorter one is no correction
            step_s -= self._set_back_s
            self._set_back_s = 0.0
        return max(step_s, 0.0)
