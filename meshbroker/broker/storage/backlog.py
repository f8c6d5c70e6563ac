"""A queue's ready messages, in order."""

import hashlib
import heapq
from collections.abc import Callable, Iterator

from meshbroker.broker.base.clock import NEVER
from meshbroker.broker.base.message import Message
from meshbroker.broker.storage.bodies import PagedBody
from meshbroker.broker.storage.journal import Journal
from meshbroker.broker.storage.page import PAGE_BYTES, Page
from meshbroker.broker.storage.read_ahead import ReadAhead
from meshbroker.broker.storage.stored import Stored
from meshbroker.log import log


class Owner:
    """What a backlog needs of its queue."""

    def describe(self) -> str:
        raise NotImplementedError

    def settle(self, entry: Stored, outcome: int) -> None:
        raise NotImplementedError

    def wake(self) -> None:
        """A page has been read back."""
        raise NotImplementedError

    def watch_expiry(self) -> None:
        """It has messages that expire."""
        raise NotImplementedError


class Lane:
    """The messages of one priority, first in, first out. What comes back goes to its original place."""

    def __init__(self, backlog: "Backlog", journal: Journal, priority: int) -> None:
        self.priority = priority
        self.key: int = backlog.key
        names = f"{backlog.store_id} {self.key} {priority}"
        self.id = int.from_bytes(hashlib.blake2b(names.encode(), digest_size=7).digest()) + 1
        self.count = 0
        # The durable messages that the store may have ahead of the fresh ones.
        self.taken = 0
        self._returned_durable = 0  # of those
        self.leaving = 0  # removed, but not yet from the store
        self.shelves = 0  # how many of its pages have one
        self.backlog = backlog
        self.owner: Owner = backlog.owner
        self._journal = journal
        self._read_ahead = ReadAhead(journal)
        self._pages: dict[int, Page] = {}
        self._later: list[Page] = []  # those after the head, all of whose entries are fresh
        self._head: Page | None = None
        self._tail: Page | None = None
        self._returned: list[tuple[int, Stored]] = []  # a heap; all come before the fresh ones
        self._unread_bytes = 0  # about how much it has grown since the backlog last moved
        self._moves = 0

    def count_out(self, count: int, body_bytes: int) -> None:
        backlog = self.backlog
        self.count -= count
        backlog.count -= count
        backlog.body_bytes -= body_bytes

    def append(self, message: Message, durable: bool) -> Stored:
        if not self.count:
            self.backlog.moves += 1
        page = self._tail
        if page is None or page.sealed:
            page = self.add_page(self._journal.next_page_id())
            self._journal.admit(page)
            self._unread_bytes = self._unread_bytes + PAGE_BYTES if self._moves == self.backlog.moves else 0
            self._moves = self.backlog.moves
            page.deep = self._unread_bytes > self._journal.cache_bytes // 8
        entry = page.append(message, durable)
        self.count_out(-1, -entry.body_bytes)
        return entry

    def add_page(self, page_id: int) -> Page:
        page = Page(self._journal, self, page_id)
        self._pages[page_id] = self._tail = page
        self._later.append(page)
        return page

    def forget(self, page: Page) -> None:
        del self._pages[page.id]

    def peek(self) -> Stored | None:
        """The first entry. None if there is none, or until the store has read it back or committed it."""
        while (entry := self._first()) is not None and entry.page.bodies:
            body = entry.page.bodies.get(entry.slot)
            if body is None or not body.lost:
                break
            log.error(
                "%s: lost a message of %d bytes to damage in the store", self.owner.describe(), len(body)
            )
            self.take(entry)
            entry.page.remove(entry)
        return entry

    def _first(self) -> Stored | None:
        while self._returned:
            entry = self._returned[0][1]
            if entry.message is not None:
                return entry
            if not entry.page.resident:
                self._journal.fetch(entry.page)
                return None
            self.take(entry)  # its batch was damaged
            entry.page.remove(entry)
        while (page := self._first_fresh()) is not None:
            if page.starts_cold:
                self._journal.fetch(page)
                return None
            fresh = page.entries[page.cursor]
            if fresh is not None:
                return fresh if fresh.ticket <= self._journal.committed else None
            page.cursor += 1
        return None

    def first_position(self) -> int:
        """It must not be empty. This reads nothing back, so a settled slot may pass for the first."""
        if self._returned:
            return self._returned[0][0]
        page = self._first_fresh()
        return 0 if page is None else page.position_of(page.cursor)

    def oldest_arrival(self) -> float:
        """Of the ready messages, those in sidings too, or NEVER. This reads nothing back."""
        oldest = NEVER
        if self._returned:
            entry = self._returned[0][1]
            oldest = entry.page.arrival_of(entry.slot)
        elif self.count and (fresh := self._first_fresh()) is not None:
            oldest = fresh.arrival_of(fresh.first_fresh_slot())
        for page in self.shelved():
            if page.shelf is not None:
                return min(oldest, page.arrival_of(page.shelf.first_slot()))
        return oldest

    def shelved(self) -> Iterator[Page]:
        """The pages that have messages in sidings, in order."""
        left = self.shelves
        for page in self._pages.values():
            if not left:
                return
            if page.shelf is not None:
                left -= 1
                yield page

    def not_all_aside(self, most: int) -> list[int]:
        """The ids of the first pages that have, or may yet get, a message which is in no siding."""
        ids: list[int] = []
        for page in self._pages.values():
            growing = page.has_fresh or page is self._tail
            if growing or page.live > (0 if page.shelf is None else page.shelf.count):
                ids.append(page.id)
            if growing or len(ids) == most:
                return ids
        return [*ids, next(reversed(self._pages)) + 1] if self._pages else ids

    def backing_off(self, now: float) -> int:
        return sum([at > now for page in self._pages.values() if page.waits for at in page.waits.values()])

    def safe_until(self) -> float:
        """Its first entry does not expire before then. This reads nothing back."""
        if self._returned:
            return self._returned[0][1].expires_at
        page = self._first_fresh()
        return page.cold_from if page is not None and page.starts_cold else 0.0

    def drop_expired_pages(self, now: float) -> bool:
        """Those at the head that hold nothing else need not be read back. Returns whether any did."""
        count = self.count
        while not self._returned and (page := self._first_fresh()) is not None:
            if not page.expired_cold(now):
                break
            page.expire_cold()
            self.backlog.moves += 1
        return self.count < count

    def _first_fresh(self) -> Page | None:
        page = self._head
        while page is None or page.dropped or not page.has_fresh:
            if not self._later:
                return None
            page = self._head = self._later.pop(0)
        return page

    @property
    def ahead(self) -> int:
        """At most so many of the messages that the store has may come before the first."""
        return self.taken + self.leaving - self._returned_durable

    def live(self) -> int:
        return sum([page.live for page in self._pages.values()])

    def glance(self, visit: Callable[[Stored], bool], most_returned: int) -> Page | None:
        """Visit the ready entries in order while `visit` says so. It stops at a cold page, and returns it."""
        for _, returned in heapq.nsmallest(most_returned, self._returned):
            if not returned.page.resident:
                return returned.page
            if not visit(returned):
                return None
        if len(self._returned) > most_returned:
            return None
        for page in self._pages.values():
            if page.has_fresh and not page.resident:
                return page
            for entry in page.entries[page.cursor :]:
                if entry is not None and not visit(entry):
                    return None
        return None

    def pages(self) -> list[Page]:
        return list(self._pages.values())

    def page_from(self, page_id: int) -> Page | None:
        """The first page with this id or a later one."""
        return next((page for page in self._pages.values() if page.id >= page_id), None)

    def ready_in(self, page: Page) -> list[Stored]:
        """In order. The page must be resident."""
        returned = sorted([each for each in self._returned if each[1].page is page]) if page.cursor else []
        return [entry for _, entry in returned] + [each for each in page.entries[page.cursor :] if each]

    def remove_ready(self, entries: list[Stored]) -> None:
        """Drop these, wherever they stand."""
        self.backlog.moves += 1
        returned = {entry for entry in entries if entry.slot < entry.page.cursor}
        if returned:
            self._returned = [each for each in self._returned if each[1] not in returned]
            self._returned_durable -= sum([entry.durable for entry in returned])
            heapq.heapify(self._returned)
        for entry in entries:
            self.count_out(1, entry.body_bytes)
            entry.page.remove(entry)

    def take(self, entry: Stored) -> None:
        """Remove the entry that `peek` returned."""
        self.backlog.moves += 1
        self.count_out(1, entry.body_bytes)
        if self._returned:
            heapq.heappop(self._returned)
            self._returned_durable -= entry.durable
            return
        page = entry.page
        page.cursor += 1
        if entry.durable:
            self.taken += 1
        half_way = page.sealed and page.cursor * 2 in (len(page.entries), len(page.entries) + 1)
        if half_way and self._later and not page.has_cold:
            self._read_ahead.pages(self._later)

    def sending(self, body: PagedBody) -> None:
        """That of the entry which was just taken. Not all that are taken have their bodies read."""
        if self._head is not None:
            self._read_ahead.bodies(body, self._head, self._later)

    def put_back(self, entry: Stored) -> None:
        self.backlog.moves += 1
        self.count_out(-1, -entry.body_bytes)
        self._returned_durable += entry.durable
        heapq.heappush(self._returned, (entry.position, entry))

    def purge(self) -> None:
        returned, self._returned = self._returned, []
        self._returned_durable = 0
        for _, entry in returned:
            entry.page.remove(entry)
        for page in list(self._pages.values()):
            page.purge_aside()
            if not page.dropped:
                page.purge_fresh()
        self._later.clear()

    def destroy(self) -> None:
        self._returned = []
        self._later.clear()
        for page in list(self._pages.values()):
            page.drop()


class Backlog:
    def __init__(self, owner: Owner, journal: Journal, store_id: str, key: int) -> None:
        self.owner = owner
        self.store_id = store_id
        self.key = key  # by which its stored pages name it
        self.count = 0
        self.body_bytes = 0
        self.withheld = 0  # ready too, but in no lane
        self.withheld_bytes = 0
        self.moves = 0  # goes up whenever a lane may have a new head
        self.lanes: list[Lane] = []  # highest priority first
        self.weighs_whole = False  # otherwise only bodies count, as in RabbitMQ
        self._journal = journal

    @property
    def ready(self) -> int:
        return self.count + self.withheld

    @property
    def ready_bytes(self) -> int:
        return self.body_bytes + self.withheld_bytes

    def weigh(self, message: Message) -> int:
        return message.size_bytes if self.weighs_whole else len(message.body)

    def lane(self, priority: int) -> Lane:
        at = 0
        for lane in self.lanes:
            if lane.priority == priority:
                return lane
            if lane.priority > priority:
                at += 1
        self.lanes.insert(at, Lane(self, self._journal, priority))
        return self.lanes[at]

    def append(self, message: Message, durable: bool, priority: int) -> Stored:
        return self.lane(priority).append(message, durable)

    def peek(self) -> Stored | None:
        for lane in self.lanes:
            if lane.count:
                entry = lane.peek()
                if lane.count:
                    return entry
        return None

    def live(self) -> int:
        """Those that are ready and those that are out."""
        return sum([lane.live() for lane in self.lanes])

    def take(self, entry: Stored) -> None:
        entry.page.lane.take(entry)

    def put_back(self, entry: Stored) -> None:
        entry.page.lane.put_back(entry)

    def withhold(self, entry: Stored) -> None:
        """Take it from its lane, but go on counting it as ready until it is released."""
        self.take(entry)
        self.count_as_ready(entry)

    def count_as_ready(self, entry: Stored) -> None:
        """For one that is in no lane."""
        self.withheld += 1
        self.withheld_bytes += entry.body_bytes

    def release(self, entry: Stored) -> None:
        self.withheld -= 1
        self.withheld_bytes -= entry.body_bytes

    def purge(self) -> None:
        """Drop what is ready. What is out stays out."""
        for lane in self.lanes:
            lane.purge()
            lane.count = 0
        self.count = self.body_bytes = self.withheld = self.withheld_bytes = 0

    def destroy(self) -> None:
        for lane in self.lanes:
            lane.destroy()
        self.lanes = []
        self.count = self.body_bytes = self.withheld = self.withheld_bytes = 0
