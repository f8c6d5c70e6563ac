"""Going through a queue's ready messages, at any depth, without taking them."""

from collections import deque
from typing import Final

from meshbroker.broker.queues.aside import siding_of
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.storage.backlog import Lane
from meshbroker.broker.storage.bodies import is_lost
from meshbroker.broker.storage.page import Page
from meshbroker.broker.storage.stored import Stored

_ENTRIES_PER_STEP: Final = 16


class Cursor:
    """It shows each once, in order. One that a consumer holds as the cursor passes is not shown."""

    def __init__(self, queue: Queue) -> None:
        self.reading = False  # the store must read the next one back or commit it, and then wakes the queue
        self.queue = queue
        self._places: dict[Lane, tuple[int, int]] = {}  # the first page and position that are yet to be shown
        self._next: deque[Stored] = deque()  # of one page

    def next(self) -> Stored | None:
        context = self.queue.context
        self.reading = False
        while self._next or self._read_on():
            entry = self._next.popleft()
            page, message = entry.page, entry.message
            if message is None and not page.resident and not page.dropped:
                self._next.clear()
            elif entry.ticket > context.journal.committed:
                self._next.clear()
                self.reading = True
                return None
            elif message is not None:
                self._places[page.lane] = (page.id, entry.position + 1)
                if (
                    entry.holder is None
                    and entry.expires_at >= context.clock.now
                    and not is_lost(message.body)
                ):
                    return entry
        return None

    def _read_on(self) -> bool:
        for lane in self.queue.backlog.lanes:
            page_id, position = self._places.get(lane, (0, 0))
            page = lane.page_from(page_id)
            while page is not None:
                if not page.resident:
                    self.queue.context.journal.fetch(page)
                    self.reading = True
                    return False
                self._next.extend(self._ready_in(page, position))
                if self._next:
                    return True
                page = lane.page_from(page.id + 1)
                if page is not None:
                    self._places[lane] = (page.id, 0)
        return False

    def _ready_in(self, page: Page, position: int) -> list[Stored]:
        self.queue.context.clock.steps += 1 + len(page.entries) // _ENTRIES_PER_STEP
        ready = page.lane.ready_in(page)
        if page.shelf is not None:
            ready += [each for each in page.entries[: page.cursor] if each and siding_of(each)]
            ready.sort(key=lambda each: each.slot)
        return [each for each in ready if each.position >= position and each.message is not None]
