"""What lets a queue's loans outlive a restart of either end, with no sync for each loan.

Ahead of lending, the store is told who may have loans, and a *bound*: they are all among the first so many
messages of each lane. After a restart those are *held back* until each borrower has *reclaimed* its own.
The pages below a *floor*, but for a few that are named, have no loans: all in them has been passed over.
"""

from functools import partial
from typing import TYPE_CHECKING, Final, NamedTuple

from meshbroker.broker.base.clock import Timer
from meshbroker.broker.base.message import ACK, GIVE_BACK, INTERRUPT, Entry
from meshbroker.broker.queues.consumers import RemoteConsumer
from meshbroker.broker.storage.backlog import Lane
from meshbroker.broker.storage.definitions import key_of
from meshbroker.broker.storage.page import Page
from meshbroker.broker.storage.stored import Stored
from meshbroker.wire.values.tables import Table, encode_table

if TYPE_CHECKING:
    from meshbroker.broker.queues.queue import Queue

LOANS_KIND: Final = "loans"
# What a borrower's loans may be for.
SOLE: Final = 1
RELAYED: Final = 2  # by the borrower
PASSED_ON: Final = 4  # by this node, from its upstreams

_LEAST_BOUND: Final = 16
_MOST_EXCEPTED: Final = 256  # pages of a lane
_REVIEW_EVERY_S: Final = 5.0


def uses_of(sole: bool, relayed: bool) -> int:
    return (SOLE if sole else 0) | (RELAYED if relayed else 0)


class BorrowerKey(NamedTuple):
    user: str
    node: str
    vhost: str  # its own
    store_id: str


class Signer:
    """A borrower, as the books know it."""

    def __init__(self, key: BorrowerKey, memory: str) -> None:
        self.key = key
        self.memory = memory  # the same for as long as it remembers all that it was lent
        self.books: dict[LoanBook, None] = {}
        self.awaited_by: dict[LoanBook, None] = {}


class LoanBook:
    def __init__(self, queue: "Queue") -> None:
        self.uses: dict[Signer, int] = {}
        self.awaited: dict[Signer, None] = {}
        self.held_back: dict[tuple[int, int], Entry] = {}  # by lane and identity
        self.queue = queue
        self.deletion = ""  # names it in the store once its queue is deleted, beside any later one's book
        self._is_stored = False
        self._journal = queue.context.journal
        self._signed_with: dict[Signer, int] = {}
        self._unread: dict[Lane, int] = {}  # how many are yet to be held back
        self._in_doubt = False  # whether a consumer may have had one that nobody reclaims
        self._bound = 0  # as the store has it
        self._asked = 0  # as it will
        self._floor = 0  # a page's id
        self._excepted: set[int] = set()
        self._floor_ticket = 0  # the commit that last changed those
        self._peak = 0
        self._purged: set[Entry] = set()
        self._review = Timer(queue.context.clock, self._shrink)

    # Lending

    def sign(self, signer: Signer, uses: int) -> int:
        """Returns the commit before which it may be lent nothing that a restart would keep."""
        before = self.uses.get(signer)
        if before is None or uses & ~before:
            self.uses[signer] = uses | (before or 0)
            signer.books[self] = None
            self._ask(max(self._asked, _LEAST_BOUND))
            self._signed_with[signer] = self._journal.ticket if self._is_stored else 0
        return self._signed_with.get(signer, 0)

    def strike(self, signer: Signer) -> None:
        """It has no loans, and will reclaim none."""
        self._in_doubt = self._in_doubt or signer in self.awaited
        del self.uses[signer]
        del signer.books[self]
        self._signed_with.pop(signer, None)
        self.release(signer)
        self.save()

    def covers(self, remote: RemoteConsumer, entry: Stored) -> bool:
        """Whether the store knows enough for this loan. If not, the queue is woken when it does."""
        journal = self._journal
        if not remote.booked:
            return True
        if not entry.durable:
            return not remote.sole or journal.has_tried(remote.ticket)
        lane = entry.page.lane
        reach = lane.ahead + 1
        if reach > self._peak:
            self._peak = reach
        moving = max(reach - len(self.held_back), 1)
        if reach + moving > self._asked:
            self._ask(reach + 2 * moving + min(remote.appetite(), lane.count))
        if self._has_no_loans(entry.page):
            self._move_floor(0, set())
        told = max(remote.ticket, self._floor_ticket) <= journal.committed
        return (reach <= self._bound and told) or journal.refusal is not None

    def review_soon(self) -> None:
        self._review.by(self.queue.context.clock.now + _REVIEW_EVERY_S)

    def purge(self) -> None:
        """What is held back may be loans, so it goes only if nobody reclaims it."""
        self._purged = {entry for entry in self.held_back.values() if isinstance(entry, Stored)}

    def tighten(self) -> None:
        """At a clean stop, whose last commit leaves nothing to allow for."""
        if self.uses and not self._unread:
            self._asked = self._bound = max([lane.taken for lane in self.queue.backlog.lanes], default=0)
            self._floor, self._excepted = self._highest_floor()
            self.save()

    def save(self) -> None:
        if not self.uses:
            self._asked = self._bound = self._floor = 0
        borrowers = [
            [uses, each.memory, *each.key]
            for each, uses in self.uses.items()
            if self.queue.stored or uses & PASSED_ON
        ]
        if borrowers or self._is_stored:
            self._is_stored = len(borrowers) > 0
            value: Table = {"bound": self._asked, "in_doubt": self._in_doubt, "borrowers": borrowers}
            if self._floor:
                value["floor"] = [self._floor, *sorted(self._excepted)]
            self._journal.define(self._key(), encode_table(value) if borrowers else None)

    def queue_deleted(self) -> None:
        """The queue's own messages are gone. Those that it passed on from upstream are not."""
        self._unread = {}
        self._review.cancel()
        self.held_back = {key: each for key, each in self.held_back.items() if each.borrowed}
        for signer, uses in list(self.uses.items()):
            if not uses & PASSED_ON:
                self.strike(signer)
        if self.uses and not self.deletion:
            self._journal.define(self._key(), None)
            self.deletion = self.queue.context.token()
            self.save()

    def _key(self) -> bytes:
        more = {"deletion": self.deletion} if self.deletion else {}
        return key_of(LOANS_KIND, self.queue.vhost.name, self.queue.name, **more)

    def _ask(self, bound: int) -> None:
        self._asked = bound
        self.save()
        if self._is_stored:
            self._journal.when_committed(self._journal.ticket, partial(self._granted, bound))
            self._journal.when_tried(self._journal.ticket, self.queue.wake)
            self.review_soon()

    def _granted(self, bound: int) -> None:
        self._bound = min(bound, self._asked)

    def _shrink(self) -> None:
        reach = max([self._peak, *[lane.taken + lane.leaving for lane in self.queue.backlog.lanes]])
        self._peak = 0
        enough = max(3 * reach, _LEAST_BOUND)
        if self._asked >= 2 * enough and not self._unread:
            self._asked = enough
            self._bound = min(self._bound, enough)
            self.save()
        if self.uses and not self._unread:
            self._move_floor(*self._highest_floor())
        sole = [signer for signer, uses in self.uses.items() if uses & SOLE]
        if sole and not self.awaited and not self.queue.lends().has_sole():
            for signer in sole:
                self.uses[signer] &= ~SOLE  # or a restart would keep the whole queue for it
            self.save()
        if self._asked >= 2 * _LEAST_BOUND:
            self.review_soon()

    def _has_no_loans(self, page: Page) -> bool:
        return page.id < self._floor and page.id not in self._excepted

    def _highest_floor(self) -> tuple[int, set[int]]:
        backlog = self.queue.backlog
        lanes = [lane.not_all_aside(_MOST_EXCEPTED) for lane in backlog.lanes] if backlog.withheld else []
        floor = min([ids[-1] for ids in lanes if ids], default=0)
        return floor, {each for ids in lanes for each in ids if each < floor}

    def _move_floor(self, floor: int, excepted: set[int]) -> None:
        if floor != self._floor or excepted != self._excepted:
            self._floor, self._excepted = floor, excepted
            self._ask(self._asked)
            self._floor_ticket = self._journal.ticket if self._is_stored else 0

    # After a restart

    def restore(self, bound: int, floor: list[int], in_doubt: bool, borrowers: dict[Signer, int]) -> None:
        self._asked = self._bound = bound
        self._floor, self._excepted = floor[0], set(floor[1:])
        self._in_doubt = in_doubt
        self._is_stored = True
        self._unread = dict.fromkeys(self.queue.backlog.lanes, bound)
        self.review_soon()
        for signer, uses in borrowers.items():
            self.uses[signer] = uses
            signer.books[self] = None
            self.wait_for(signer)

    @property
    def reading(self) -> bool:
        """Until what is to be held back has been read from the store, the queue must serve nobody."""
        return len(self._unread) > 0

    def read_on(self) -> None:
        for lane in list(self._unread):
            while self._unread[lane] and (entry := lane.peek()) is not None:
                self._unread[lane] -= 1
                lane.take(entry)
                if self._has_no_loans(entry.page):
                    self.queue.dispatcher.sorts().leave_unsorted(entry)
                    continue
                if self.queue.options.group_by is not None:
                    self.queue.dispatcher.sorts().taken(entry, None)
                self.held_back[entry.lane_id, entry.identity] = entry
            if self._unread[lane] and lane.count:
                return
            del self._unread[lane]
        self._let_go()

    def wait_for(self, signer: Signer) -> None:
        self.awaited[signer] = None
        signer.awaited_by[self] = None

    def awaits_sole(self) -> bool:
        return any(self.uses[signer] & SOLE for signer in self.awaited)

    def doubt(self) -> None:
        """A borrower has forgotten what its consumers were handed."""
        if not self._in_doubt:
            self._in_doubt = True
            self.save()

    def release(self, signer: Signer) -> None:
        """It has reclaimed all that it is going to."""
        if signer in self.awaited:
            del self.awaited[signer]
            del signer.awaited_by[self]
            self._let_go()

    def _let_go(self) -> None:
        if self.awaited or self._unread:
            return
        entries, self.held_back = self.held_back, {}
        purged, self._purged = self._purged, set()
        for entry in entries.values():
            entry.settle(ACK if entry in purged else INTERRUPT if self._in_doubt else GIVE_BACK)
        if self._in_doubt:
            self._in_doubt = False
            self.save()
        self.queue.lends().hand_down_groups(self.queue.remote_consumers)
        self.review_soon()
        self.queue.used()
        self.queue.wake()
