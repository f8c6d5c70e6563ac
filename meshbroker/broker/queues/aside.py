"""The messages that a queue has passed over. They are still ready, and go back to their place to leave.

They wait in sidings. Those that wait for the same thing are in one *yard*, which knows which of them is next.
"""

import heapq
from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.clock import NEVER, Clock, Timer
from meshbroker.broker.storage.backlog import Backlog
from meshbroker.broker.storage.journal import Journal
from meshbroker.broker.storage.page import Page
from meshbroker.broker.storage.sidings import Siding
from meshbroker.broker.storage.stored import SEVERAL, Stored

_PAUSE_PER_PAGE_S: Final = 0.01  # between two looks for what has expired in one page, as each may be a read


class Waiting(Siding):
    """`left` is told of each message that leaves it."""

    def __init__(self, left: Callable[["Waiting", Stored], None], freezes: bool = True) -> None:
        super().__init__(freezes)
        self.left = left
        self.yard: Yard | None = None
        self.serial = 0  # of its place there
        self.counted = 0  # there

    def move_to(self, yard: "Yard | None") -> None:
        """Also after its first message has changed."""
        if self.yard is not None:
            self.yard.count -= self.counted
            self.yard.members -= 1
        self.yard = yard if self.count else None
        if self.yard is not None:
            self.yard.admit(self)


class Yard:
    def __init__(self) -> None:
        self.count = 0  # of messages
        self.members = 0
        self._heap: list[tuple[int, int, int, Waiting]] = []  # a rank and a serial; some are out of date
        self._serial = 0

    def admit(self, siding: Waiting) -> None:
        self._serial += 1
        self.members += 1
        self.count += siding.count
        siding.serial, siding.counted = self._serial, siding.count
        if len(self._heap) > 2 * self.members + 8:
            self._heap = [each for each in self._heap if each[3].yard is self and each[3].serial == each[2]]
            heapq.heapify(self._heap)
        page = siding.first_page()
        heapq.heappush(self._heap, (-page.lane.priority, page.position_of(siding.slot), self._serial, siding))

    def first(self) -> Waiting:
        """It must not be empty."""
        while True:
            _, _, serial, siding = self._heap[0]
            if siding.yard is self and siding.serial == serial:
                return siding
            heapq.heappop(self._heap)


class Aside:
    def __init__(self, backlog: Backlog, journal: Journal, clock: Clock) -> None:
        self._backlog = backlog
        self._journal = journal
        self._clock = clock
        self._expiring: list[tuple[float, int, Page]] = []  # a heap
        self._watched: dict[Page, float] = {}  # and for when
        self._expired: list[Stored] = []
        self._serial = 0
        self._timer = Timer(clock, backlog.owner.wake)

    def add(self, entry: Stored, siding: Waiting) -> None:
        """It has been taken from its lane. If it is its siding's first, the caller moves that to a yard."""
        self._backlog.count_as_ready(entry)
        siding.add(entry)
        if siding.yard is not None:
            siding.yard.count += 1
            siding.counted += 1
        if entry.expires_at != NEVER:
            self._watch(entry.page, entry.expires_at)

    def entry_at(self, page: Page, slot: int) -> Stored | None:
        """None until its page has been read back."""
        entry = page.entries[slot]
        if entry is None:
            self._journal.fetch(page)
        return entry

    def release(self, entry: Stored) -> None:
        """Back to its lane."""
        self._take_out(entry)
        self._backlog.put_back(entry)

    def release_first(self) -> bool:
        """Whatever it waits for. Returns False if it must be read back first."""
        for lane in self._backlog.lanes:
            for page in lane.shelved():
                assert page.shelf is not None
                entry = self.entry_at(page, page.shelf.first_slot())
                if entry is not None:
                    self.release(entry)
                return entry is not None
        return True

    def take_expired(self) -> Stored | None:
        """Wherever it stands, as it may be behind one that nobody will ever take."""
        now = self._clock.now
        while True:
            while self._expired:
                entry = self._expired.pop()
                if siding_of(entry) is not None:
                    self._take_out(entry)
                    return entry
                self._watch(entry.page, now)  # it may have been frozen since
            if not self._expiring:
                return None
            at, _, page = self._expiring[0]
            if self._watched.get(page) == at and page.shelf is not None:
                if at > now:
                    self._timer.by(at)
                    return None
                if not page.resident:
                    self._journal.fetch(page)
                    return None
            heapq.heappop(self._expiring)
            if self._watched.get(page) == at:
                del self._watched[page]
                self._look_through(page)

    def close(self) -> None:
        self._timer.cancel()

    def _look_through(self, page: Page) -> None:
        now, next_at = self._clock.now, NEVER
        for entry in reversed(page.entries):
            if entry is not None and siding_of(entry) is not None:
                if entry.expires_at <= now:
                    self._expired.append(entry)
                else:
                    next_at = min(next_at, entry.expires_at)
        self._clock.steps += len(page.entries) // 16
        self._watch(page, max(next_at, now + _PAUSE_PER_PAGE_S * len(self._watched)))

    def _watch(self, page: Page, at: float) -> None:
        if page.shelf is not None and at < self._watched.get(page, NEVER):
            if len(self._expiring) > 2 * sum([lane.shelves for lane in self._backlog.lanes]) + 8:
                self._watched = {each: due for each, due in self._watched.items() if each.shelf is not None}
                self._expiring = [each for each in self._expiring if self._watched.get(each[2]) == each[0]]
                heapq.heapify(self._expiring)
            self._serial += 1
            self._watched[page] = at
            heapq.heappush(self._expiring, (at, self._serial, page))
            self._timer.by(at)

    def _take_out(self, entry: Stored) -> None:
        siding = siding_of(entry)
        assert siding is not None
        siding.remove(entry)
        self._backlog.release(entry)
        entry.declined_by = SEVERAL
        siding.left(siding, entry)


def siding_of(entry: Stored) -> Waiting | None:
    page = entry.page
    if page.shelf is None or entry.slot >= len(page.entries) or page.entries[entry.slot] is not entry:
        return None
    siding = page.shelf.siding_at(entry.slot)
    return siding if isinstance(siding, Waiting) else None
