"""The parts of a schedule. Each is a backlog that gives up its messages in order of due time."""

import heapq

from meshbroker.broker.base.message import Message
from meshbroker.broker.delays.stamps import due_of, serial_of
from meshbroker.broker.storage.backlog import Backlog
from meshbroker.broker.storage.journal import Journal
from meshbroker.broker.storage.stored import Stored


class Part:
    def __init__(self, backlog: Backlog) -> None:
        self.backlog = backlog
        # None of its messages comes before this. It is that of the first, once `look` has found it.
        self.due_us = 0
        self.serial = 0
        self.resting = False  # others pass it

    @property
    def count(self) -> int:
        raise NotImplementedError

    def look(self) -> Stored | None:
        """The first entry. None if there is none, or until the store has read it back."""
        raise NotImplementedError

    def remove(self, entry: Stored) -> None:
        """The one that `look` returned."""
        raise NotImplementedError

    def destroy(self) -> None:
        self.backlog.destroy()


class Run(Part):
    """Sorted in the store, so it is paged as a queue is."""

    def __init__(self, backlog: Backlog) -> None:
        super().__init__(backlog)
        self.last_due_us = -1  # not known after a restart

    @property
    def count(self) -> int:
        return self.backlog.count

    def append(self, waiting: Message, durable: bool) -> None:
        self.last_due_us = due_of(waiting)
        if not self.count:
            self.due_us, self.serial = self.last_due_us, serial_of(waiting)
        self.backlog.append(waiting, durable, 0)

    def look(self) -> Stored | None:
        entry = self.backlog.peek()
        if entry is not None and entry.message is not None:
            self.due_us, self.serial = due_of(entry.message), serial_of(entry.message)
        return entry

    def remove(self, entry: Stored) -> None:
        self.backlog.take(entry)
        entry.page.remove(entry)


class Line(Run):
    """Messages that are due, and wait for the same destinations. After a restart it is a run like any."""

    def __init__(self, backlog: Backlog, names: set[str]) -> None:
        super().__init__(backlog)
        self.names = names
        self.obstacle = ""


class Pile(Part):
    """Stored in order of arrival and sorted in memory, so it must stay small."""

    def __init__(self, backlog: Backlog, journal: Journal) -> None:
        super().__init__(backlog)
        self.added_bytes = 0
        self._journal = journal
        self._heap: list[tuple[int, int, Stored]] = []

    @property
    def count(self) -> int:
        return len(self._heap) + self.backlog.count

    def add(self, waiting: Message, durable: bool) -> int:
        """Returns its size in memory."""
        cost_bytes = self.backlog.append(waiting, durable, 0).cost_bytes
        self.added_bytes += cost_bytes
        self._take_in()
        return cost_bytes

    def look(self) -> Stored | None:
        while self._take_in():
            entry = self._heap[0][2]
            if entry.message is not None:
                return entry
            if not entry.page.resident:
                self._journal.fetch(entry.page)
                break
            self.remove(entry)  # its batch was damaged
        return None

    def remove(self, entry: Stored) -> None:
        heapq.heappop(self._heap)
        entry.page.remove(entry)

    def destroy(self) -> None:
        self._heap = []
        self.backlog.destroy()

    def _take_in(self) -> bool:
        """Returns whether the first is known. After a restart, that takes reading them all."""
        backlog = self.backlog
        while (entry := backlog.peek()) is not None:
            waiting = entry.message
            assert waiting is not None
            backlog.take(entry)
            heapq.heappush(self._heap, (due_of(waiting), serial_of(waiting), entry))
        if backlog.count or not self._heap:
            return False
        self.due_us, self.serial, _ = self._heap[0]
        return True


def earliest(parts: list[Part]) -> Part | None:
    """The one that may have the first message of all that do not rest."""
    best: Part | None = None
    due_us = serial = 0
    for part in parts:
        sooner = best is None or part.due_us < due_us or (part.due_us == due_us and part.serial < serial)
        if sooner and part.count and not part.resting:
            best, due_us, serial = part, part.due_us, part.serial
    return best


def first_of(parts: list[Part]) -> tuple[Part, Stored] | None:
    """None if they are empty, or until the store has read back what decides it."""
    while (part := earliest(parts)) is not None:
        due_us, serial = part.due_us, part.serial
        entry = part.look()
        if part.count and part.due_us == due_us and part.serial == serial:
            return None if entry is None else (part, entry)
    return None


def message_of(entry: Stored) -> Message:
    """It takes the entry's flag along: before a crash, it may have left the wait and been delivered."""
    waiting = entry.message
    assert waiting is not None
    waiting.redelivered = waiting.redelivered or entry.redelivered
    return waiting
