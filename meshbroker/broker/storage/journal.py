"""Gathers changes into commits, and keeps the pages in memory within a budget.

One job is with the store at a time. Whatever changes meanwhile joins the next, so nobody waits for a timer,
and all that one turn changes is one transaction. A *ticket* is the number of a commit.
"""

from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.clock import NEVER, Clock, Timer
from meshbroker.broker.storage.cached import Cached
from meshbroker.broker.storage.states import NO_STATE
from meshbroker.log import log
from meshbroker.store.interface import Changes, Contents, Job, Result

RETRY_S: Final = 1.0
REWRITE_AFTER_S: Final = 2.0  # most sparse pages are about to empty by themselves
_READS_PER_JOB: Final = 32
_REWRITES_PER_SWEEP: Final = 64
# What no confirm waits for is spread over commits, so that none takes long.
_DROPS_PER_JOB: Final = 256
_SPILL_PER_JOB_BYTES: Final = 16 << 20
# Scattered acks change many pages, each a little. With nothing else to commit, they gather for a moment.
_SCATTERED_PAGES: Final = 16
_GATHER_PER_PAGE_S: Final = 0.00025
_MOST_GATHER_S: Final = 0.1
_GATHER_BESIDE_READS_S: Final = 0.02  # a backlog's consumer would wait for each commit of its own acks
_QUIET_S: Final = 60.0


class Journal:
    def __init__(self, clock: Clock, cache_bytes: int) -> None:
        self.ticket = 1  # the commit that will hold a change made now
        self.committed = 0
        self.refusal: str | None = None  # why commits are failing
        self.resident_bytes = 0
        self.passed_bytes = 0  # taken from backlogs, or pushed out of the cache, so far
        self.note_bytes = 0
        self.cache_bytes = cache_bytes
        self.last_page_id = 0
        self.epoch = 0.0  # when the store's time began, by the clock
        self.has_new_messages = False  # for the next commit
        self.after_job: Callable[[], None] | None = None
        self._clock = clock
        self._quiet_until = 0.0
        self._definitions: dict[bytes, bytes | None] = {}
        self._discarded: list[int] = []
        self._dirty: list[Cached] = []
        self._waiters: list[tuple[int, Callable[[], None]]] = []
        self._impatient: list[tuple[int, Callable[[], None]]] = []  # those of them that a refusal wakes too
        self._resident: dict[int, Cached] = {}  # oldest first
        self._wanted: dict[int, Cached] = {}
        self._readers: list[Callable[[], None]] = []
        self._sparse: dict[int, Cached] = {}
        self._rewrite_when_read: set[int] = set()
        self._sweep = Timer(clock, self._rewrite_sparse)
        self._retry = Timer(clock, self._allow_commits)
        self._resting = False
        self._gathering = Timer(clock, lambda: None)  # the turn that it brings takes the job
        self._job: Job | None = None
        self._job_ticket = 0
        self._job_pages: list[Cached] = []
        self._job_evictions: list[Cached] = []
        self._job_discards = 0

    @property
    def now(self) -> float:
        return self._clock.now

    @property
    def settled(self) -> bool:
        """Whether the store has every change."""
        return self._job is None and not self._dirty and not self._definitions

    @property
    def over_budget(self) -> bool:
        return self.resident_bytes > self.cache_bytes

    @property
    def behind(self) -> bool:
        """Whether messages have been arriving faster than pages leave memory."""
        return self.resident_bytes > self.cache_bytes + self.cache_bytes // 8

    @property
    def wants_reads(self) -> bool:
        return len(self._wanted) > 0

    def define(self, key: bytes, value: bytes | None) -> None:
        self._definitions[key] = value

    def discard(self, page_id: int) -> None:
        """Drop a stored page that belongs to no queue."""
        self._discarded.append(page_id)

    def drop(self, page_id: int, changes: Changes) -> None:
        """For a page that is over. If the commit drops many already, it only cuts this one loose."""
        if len(changes.dropped_pages) < _DROPS_PER_JOB or self._drops_all:
            changes.dropped_pages.append(page_id)
        else:
            changes.states.append((page_id, NO_STATE))
            self.discard(page_id)

    @property
    def _drops_all(self) -> bool:
        """A full disk needs the room. After a start, a new queue may get the id that such pages name."""
        return self.refusal is not None or not self.committed

    def ticket_for(self, key: bytes) -> int:
        """The commit to wait for before promising that a definition is stored, or gone."""
        if key in self._definitions:
            return self.ticket
        return self._job_ticket if self._job is not None and key in self._job.changes.definitions else 0

    def when_committed(self, ticket: int, callback: Callable[[], None]) -> None:
        self._waiters.append((ticket, callback))

    def has_tried(self, ticket: int) -> bool:
        """For a precaution that must not stop consumers on a full disk, as they are what makes room."""
        return ticket <= self.committed or self.refusal is not None

    def when_tried(self, ticket: int, callback: Callable[[], None]) -> None:
        self._waiters.append((ticket, callback))
        self._impatient.append((ticket, callback))

    # For pages

    def next_page_id(self) -> int:
        self.last_page_id += 1
        return self.last_page_id

    def admit(self, page: Cached) -> None:
        self._resident[page.id] = page

    def forget(self, page: Cached) -> None:
        self._resident.pop(page.id, None)
        self._sparse.pop(page.id, None)

    def touch(self, page: Cached) -> None:
        if not page.dirty:
            page.dirty = True
            self._dirty.append(page)

    def has_room_for_notes(self) -> bool:
        room = self.note_bytes < self.cache_bytes // 4
        if not room and self._clock.now >= self._quiet_until:
            self._quiet_until = self._clock.now + _QUIET_S
            log.warning("consumers' annotations are not kept: those of waiting messages fill their room")
        return room

    def fetch(self, page: Cached) -> None:
        """Have a page read back. Its queue is woken then."""
        if not page.resident and not page.dropped:
            self._wanted[page.id] = page

    def after_next_read(self, callback: Callable[[], None]) -> None:
        """For one who fetches a page and is not its queue. No commit can push it out before the call."""
        self._readers.append(callback)

    # For the store's thread

    def take_job(self) -> Job | None:
        if self._job is not None:
            return None
        urgent = (
            self.over_budget or self.has_new_messages or len(self._definitions) > 0 or len(self._waiters) > 0
        )
        due = (len(self._dirty) > 0 or len(self._discarded) > 0) and self._gathering.at == NEVER
        commit = (urgent or due) and not self._resting
        if not commit and not self._wanted:
            return None
        reads = [page_id for page_id, _ in zip(self._wanted, range(_READS_PER_JOB), strict=False)]
        self._job_ticket = self.ticket if commit else 0
        self._job = Job(self._collect() if commit else Changes(), reads)
        return self._job

    def finish_job(self, result: Result) -> None:
        job = self._job
        assert job is not None
        self._job = None
        pages, self._job_pages = self._job_pages, []
        evictions, self._job_evictions = self._job_evictions, []
        if result.refusal is not None:
            self._definitions = job.changes.definitions | self._definitions
            self._refused(pages, result.refusal)
        elif self._job_ticket:
            self._committed(pages, evictions)
        for page_id, contents in result.pages.items():
            self._fill(self._wanted.pop(page_id), contents)
        if self._readers and result.pages:
            readers, self._readers = self._readers, []
            for reader in readers:
                reader()
        self._clock.run_soon()  # use what was read before new publishes push it out again
        if self.after_job is not None:
            self.after_job()

    def _keep_bytes(self) -> int:
        """Many queues that are read in turns must not each read a page back for every message."""
        return self.cache_bytes // 2 // max(len(self._resident), 1)

    def _choose_evictions(self) -> None:
        excess_bytes, keep_bytes = self.resident_bytes - self.cache_bytes, self._keep_bytes()
        oldest: list[Cached] = []
        for page in self._resident.values():
            if excess_bytes <= 0:
                break
            oldest.append(page)
            excess_bytes -= page.spare_bytes(keep_bytes)
        spilled_bytes = 0
        for page in oldest:
            if spilled_bytes < _SPILL_PER_JOB_BYTES:
                spilled_bytes += page.spill()
                self._job_evictions.append(page)

    def _collect(self) -> Changes:
        if self.over_budget:
            self._choose_evictions()
        changes = Changes(self._definitions, self._discarded[: None if self._drops_all else _DROPS_PER_JOB])
        self._job_discards = len(changes.dropped_pages)
        self._definitions = {}
        for page in self._dirty:  # a page adds the pieces of its bodies
            if not page.dropped and page.leaves_early():
                page.spill()
                self._job_evictions.append(page)
            page.collect(changes)
            if page.sparse:
                self._sparse[page.id] = page
                self._sweep.by(self._clock.now + REWRITE_AFTER_S)
        self._job_pages, self._dirty = self._dirty, []
        if not self.has_new_messages and not changes.batches:
            self._gather(len(changes.states))
        self.has_new_messages = False
        self.ticket += 1
        return changes

    def _gather(self, pages: int) -> None:
        """Follows a commit that only settles messages, in so many pages."""
        if pages >= _SCATTERED_PAGES:
            self._gathering.after(min(pages * _GATHER_PER_PAGE_S, _MOST_GATHER_S))
        elif self._wanted:
            self._gathering.after(_GATHER_BESIDE_READS_S)

    def _committed(self, pages: list[Cached], evictions: list[Cached]) -> None:
        if self.refusal is not None:
            self.refusal = None
            log.info("the store takes commits again")
        self.committed = self._job_ticket
        del self._discarded[: self._job_discards]
        for page in pages:
            page.committed()
        keep_bytes, resident_bytes = self._keep_bytes(), self.resident_bytes
        for page in evictions:
            if not page.dropped:
                page.evict(keep_bytes)
                self._resident.pop(page.id, None)
                if page.resident or page.resident_bytes:
                    self.admit(page)
        self.passed_bytes += resident_bytes - self.resident_bytes
        waiters = self._waiters
        self._waiters = [waiter for waiter in waiters if waiter[0] > self.committed]
        if self._impatient:
            self._impatient = [waiter for waiter in self._impatient if waiter[0] > self.committed]
        for ticket, callback in waiters:
            if ticket <= self.committed:
                callback()

    def _refused(self, pages: list[Cached], refusal: str) -> None:
        if self.refusal is None:
            log.error("%s; nothing is confirmed until there is room", refusal)
        self.refusal = refusal
        for page in pages:
            page.refused()
        self._resting = True
        self._retry.after(RETRY_S)
        waiters, self._impatient = self._impatient, []
        for _, callback in waiters:
            callback()

    def _allow_commits(self) -> None:
        self._resting = False

    def _fill(self, page: Cached, contents: Contents) -> None:
        rewrite = page.id in self._rewrite_when_read
        self._rewrite_when_read.discard(page.id)
        if not page.dropped:
            self._resident.pop(page.id, None)
            self.admit(page)
            page.fill(contents)
            if rewrite:
                page.rewrite()

    def _rewrite_sparse(self) -> None:
        for page_id in list(self._sparse)[:_REWRITES_PER_SWEEP]:
            page = self._sparse.pop(page_id)
            if not page.sparse:
                continue
            if page.resident:
                page.rewrite()
            else:
                self._rewrite_when_read.add(page_id)
                self.fetch(page)
        if self._sparse:
            self._sweep.after(REWRITE_AFTER_S / 20)
