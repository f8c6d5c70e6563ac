"""Goes through a queue of copies, a page in a turn, and hands their shares to living twins.

A share leaves its copy in the turn that places it elsewhere, so the move is one transaction. Whatever else
the copy is for stays where it stands.
"""

from functools import partial
from typing import Final

from meshbroker.broker.base.clock import Timer
from meshbroker.broker.base.message import Message
from meshbroker.broker.queues.cycles import goes_round
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import REFUSED, UNROUTABLE, Destination, Pending, Unavailable
from meshbroker.broker.routing.publisher import Publisher
from meshbroker.broker.storage.page import Page
from meshbroker.broker.storage.stored import Stored
from meshbroker.federation.exchanges.copying import Copying, Load, Loads, add_share, unpack
from meshbroker.federation.exchanges.tap import Tap, way_of
from meshbroker.federation.protocol.places import MOST_HOPS
from meshbroker.federation.protocol.trail import Trail, decode_trail, same_place
from meshbroker.log import log
from meshbroker.wire.values.errors import AmqpError

_GATHER_S: Final = 0.05
_RETRY_S: Final = 0.25
_MOST_NAMED: Final = 3


class Handover:
    def __init__(
        self, queue: Queue, leads_to: list[str], is_buffer: bool, copying: Copying, strays: Destination
    ) -> None:
        self.waiting: set[str] = set()  # the queues whose shares it has passed over
        self.needs_link = False  # some of those would go back upstream
        self._copying = copying
        self._twins = copying.twins
        self._links = copying.links
        self._strays = strays
        self._vhost = queue.vhost
        self._queue = queue
        self._leads_to = leads_to
        self._is_buffer = is_buffer
        self._mover = Publisher(queue.vhost, whole=True, attended=False, moves=True)
        self._page_id = 0
        self._position = -1  # of the last entry that is dealt with
        self._tried_through = -1  # likewise, in earlier rounds
        self._out = self._count_out()
        self._reading = False
        self._awaited = 0  # commits, and answers from upstream
        self._answers: dict[int, tuple[list[str], int]] = {}  # by position
        self._stalled = False  # the entry in hand must be looked at again
        self._uncommitted = False  # which is no want of room
        self._sent = False  # so must this one, once the upstream has answered for it
        self._moved = 0
        self._stopped = False
        self._timer = Timer(queue.vhost.clock, self._step)
        self._timer.after(0)
        queue.observer = self._observe

    @property
    def obstacle(self) -> str:
        """Why shares stay in the queue, if any do."""
        if self.waiting:
            names = sorted(self.waiting)
            more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            return f"a living twin of {', '.join([repr(name) for name in names[:_MOST_NAMED]])}{more}"
        return "room on the way to a living twin" if self._stalled and not self._uncommitted else ""

    def stop(self) -> None:
        self._stopped = True
        self._timer.cancel()
        self._queue.observer = None

    def start_over(self) -> None:
        self._tried_through = max(self._tried_through, self._position)
        self._page_id, self._position = 0, -1
        self.waiting = set()
        self.needs_link = False
        self._timer.after(0)

    def _observe(self) -> None:
        if self._reading:
            self._step()  # before the page is pushed out again
        else:
            self._timer.by(self._vhost.clock.now + _GATHER_S)

    def _count_out(self) -> int:
        return self._queue.backlog.live() - self._queue.backlog.count

    def _step(self) -> None:
        self._reading = False
        if self._awaited or self._stopped or self._vhost.stopping:
            return
        out, self._out = self._out, self._count_out()
        if out != self._out:  # loans have come back
            self.start_over()
        lane = self._queue.backlog.lane(0)
        page = lane.page_from(self._page_id)
        if page is None:
            self._caught_up()
        elif page.resident:
            self._go_through(page)
        else:
            self._reading = True
            self._vhost.journal.fetch(page)

    def _go_through(self, page: Page) -> None:
        journal = self._vhost.journal
        whole = page.sealed  # before a move can add to it
        spent: list[Stored] = []
        rewrite = unfinished = False
        for entry in page.lane.ready_in(page):
            message = entry.message
            if entry.position <= self._position or message is None:
                continue
            self._stalled = self._uncommitted = entry.ticket > journal.committed
            self._sent = False
            if not self._stalled and not self._visit(entry, message):
                spent.append(entry)
            rewrite = rewrite or entry.message is not message
            unfinished = unfinished or self._stalled or self._sent
            if self._stalled:
                break
            if not unfinished:
                self._position = entry.position
        page.lane.remove_ready(spent)
        if rewrite and not page.dropped:
            page.rewrite()
        if whole and not unfinished:
            self._page_id = page.id + 1
        if spent or rewrite:
            self._awaited += 1
            journal.when_committed(journal.ticket, self._go_on)
        elif unfinished or page.sealed:
            self._timer.after(_RETRY_S if unfinished else 0)
        else:
            self._caught_up()

    def _go_on(self) -> None:
        self._awaited -= 1
        if not self._awaited:
            self._timer.after(0)

    def _caught_up(self) -> None:
        self._stalled = False
        if self._moved and not self._is_buffer:
            log.info("%d shares from queue %r have gone to living twins", self._moved, self._queue.name)
            self._moved = 0
        if not self._is_buffer and not self._queue.backlog.live():
            self._queue.delete(self._queue)

    def _visit(self, entry: Stored, copy: Message) -> bool:
        """Returns whether anything is left of the copy."""
        try:
            onward = decode_trail(copy.trail)
        except AmqpError:
            return self._is_buffer  # it is no copy, but was put there by name
        if entry.expires_at < self._vhost.clock.now:
            return False
        if not onward.knows_shares:
            onward.shares = [name for name in onward.loose if self._leads_to_owner(onward.owners[name])]
        gone = self._heed_answer(entry, onward)
        for loose in (False, True):
            names = [name for name in onward.shares if (name in onward.loose) == loose and name not in gone]
            if names and not self._stalled:
                gone += self._hand_over(entry, copy, self._trail_for(entry, onward, names, loose), names)
        onward.shares = [name for name in onward.shares if name not in gone]
        if not onward.shares and (onward.only_shares or not self._is_buffer):
            return False
        if gone:
            onward.loose = [name for name in onward.loose if name not in gone]
            entry.message = copy.copy()
            entry.message.trail = onward.encode()
        return True

    def _leads_to_owner(self, owner: str) -> bool:
        return any(same_place(place, owner) for place in self._leads_to)

    def _trail_for(self, entry: Stored, onward: Trail, names: list[str], loose: bool) -> Trail:
        trail = unpack(onward)
        # A loose share may have reached its owner by another way. From here on it has one, which starts here.
        trail.redelivered = onward.redelivered or entry.redelivered or loose
        if loose:
            trail.loose = [name for name in trail.loose if name not in names]
            trail.receipts = []
        return trail

    def _hand_over(self, entry: Stored, copy: Message, trail: Trail, names: list[str]) -> list[str]:
        """Returns the shares that are gone."""
        message = trail.unwrap(copy, entry.expires_at - self._vhost.clock.now)
        gone: list[str] = []
        left: list[str] = []
        loads: Loads = {}
        passed_over = self._passed_over(names, copy, trail)
        if passed_over is None:
            return []
        for name in names:
            here = self._twins.here(name, message, trail)
            if here is not None and self._twins.counts(here[0]):
                unwanted = name in passed_over or goes_round(trail.deaths, here[0])
                if unwanted or self._place(here[1], here[0]):
                    gone.append(name)
            elif (tap := self._heir(entry, name, message, trail)) is not None:
                trail.owners[name] = tap.owner
                add_share(loads, tap, tap.lend_to)
            else:
                left.append(name)
        for buffer, load in loads.items():
            if not buffer.has_room_to_spare():
                self._stalled = True
            elif self._place(self._copying.pack(message, trail, load, buffer.max_hops), buffer.for_relayed):
                gone += load.shares
        if gone and not self._moved and self._is_buffer:
            log.warning("the twins' shares in buffer %r go to living twins", self._queue.name)
        self._moved += len(gone)
        if left and not self._stalled:
            gone += self._without_heir(entry, message, trail, left)
        return gone

    def _passed_over(self, names: list[str], copy: Message, trail: Trail) -> set[str] | None:
        """None, if an exchange cannot say yet."""
        try:
            return self._twins.passed_over(names, copy, trail)
        except Pending as pending:
            self._awaited += 1
            pending.then(self._go_on)
        except Unavailable:
            pass
        self._stalled = True
        return None

    def _heir(self, entry: Stored, name: str, message: Message, trail: Trail) -> Tap | None:
        ways = [tap for tap in self._twins.ways(name, message, trail) if tap.lives]
        open_ways = [tap for tap in ways if tap.way not in trail.dead_ends]
        if not open_ways and entry.position <= self._tried_through:  # something has changed since
            open_ways = ways
        return open_ways[0] if open_ways else None

    def _without_heir(self, entry: Stored, message: Message, trail: Trail, names: list[str]) -> list[str]:
        """Returns the shares that are gone."""
        gone: list[str] = []
        if self._is_buffer:
            # They leave the buffer first, or their owner could return for them while they go upstream.
            load = Load()
            load.shares = {name: None for name in names if self._twins.wanted_upstream(name)}
            if load.shares and trail.receipts:
                stray = self._copying.pack(message, trail, load, MOST_HOPS)
                gone = list(load.shares) if self._place(stray, self._strays) else []
        elif trail.receipts:
            self._send_back(entry, message, trail, names)
        elif not message.persistent:  # with no twin anywhere, it is as good as unroutable
            gone = [name for name in names if name not in self._twins.taps]
        self.waiting.update([name for name in names if name not in gone])
        return gone

    def _place(self, message: Message, destination: Destination) -> bool:
        placed = not self._mover.place(message, [destination]) & REFUSED
        self._stalled = self._stalled or not placed
        return placed

    # Back upstream

    def _send_back(self, entry: Stored, message: Message, trail: Trail, names: list[str]) -> None:
        links = [
            each for each in self._links.by_name.values() if each.place in trail.visited[-1:] and each.native
        ]
        if not links or links[0].source is None:
            self.needs_link = True
            return
        back = trail.copy()
        back.shares = names
        back.hops_left = 0
        for name in names:
            # The upstream takes these for heirs, and would send the share here again.
            taps = [tap for tap in self._twins.taps.get(name, ()) if tap.lives]
            ways = [way_of(tap.owner, self._links.here) for tap in taps]
            back.dead_ends = list(dict.fromkeys([*back.dead_ends, *ways]))
        copy = message.copy()
        copy.trail = back.encode()
        entry.redelivered = True  # if no answer comes, it may have arrived all the same
        entry.page.note_return(entry)
        self._awaited += 1
        self._sent = True
        links[0].reply(copy, {}, partial(self._answered, entry.position, names))

    def _answered(self, position: int, names: list[str], result: int) -> None:
        self._answers[position] = (names, result)
        self._go_on()

    def _heed_answer(self, entry: Stored, onward: Trail) -> list[str]:
        """Returns the shares that the upstream has taken back."""
        names, result = self._answers.pop(entry.position, ([], 0))
        if result & UNROUTABLE:  # its store is new, so they are this node's to keep
            onward.receipts = onward.receipts[-1:]
        self._stalled = result & REFUSED != 0
        return [] if result else names
