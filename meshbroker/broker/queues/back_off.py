"""A message that a consumer has requeued waits a while, and so does its group."""

import heapq

from meshbroker.broker.base.clock import Clock, Timer
from meshbroker.broker.queues.aside import Aside, Waiting, siding_of
from meshbroker.broker.queues.groups import Groups
from meshbroker.broker.storage.backlog import Owner
from meshbroker.broker.storage.stored import Stored


class BackOff:
    def __init__(self, clock: Clock, owner: Owner, aside: Aside, groups: Groups) -> None:
        self.timer = Timer(clock, owner.wake)
        self._clock = clock
        self._aside = aside
        self._groups = groups
        self._siding = Waiting(self._left, freezes=False)
        self._due: list[tuple[float, int, Stored]] = []  # a heap; some may have expired or been dropped
        self._serial = 0

    def add(self, entry: Stored, key: bytes) -> None:
        """It has been taken from its lane, and has its `due_at`."""
        self._aside.add(entry, self._siding)
        self._serial += 1
        if len(self._due) > 2 * self._siding.count + 8:
            self._due = [each for each in self._due if siding_of(each[2]) is self._siding]
            heapq.heapify(self._due)
        heapq.heappush(self._due, (entry.due_at, self._serial, entry))
        self.timer.by(entry.due_at)
        if key:
            entry.group = key
            group = self._groups.named(key)
            group.backing_off += 1
            self._groups.review(group)

    def release_one(self) -> bool:
        while self._due:
            due_at, _, entry = self._due[0]
            waits = entry.due_at == due_at and siding_of(entry) is self._siding
            if waits and due_at > self._clock.now:
                self.timer.by(due_at)
                return False
            heapq.heappop(self._due)
            if waits:
                entry.page.note_wait(entry, 0.0)
                self._aside.release(entry)
                return True
        return False

    def _left(self, siding: Waiting, entry: Stored) -> None:
        key, entry.group = entry.group, b""
        if key:
            group = self._groups.by_key[key]
            group.backing_off -= 1
            self._groups.review(group)
