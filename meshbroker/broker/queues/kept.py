"""Dead letters that cannot move yet. They wait in their queue's second backlog, stored and paged as any are.

One that is stuck is set aside, so that those behind it get their turn. The oldest is always tried first, so
letters for one full queue stay in order.
"""

from collections import OrderedDict, deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.clock import Timer
from meshbroker.broker.base.message import Message
from meshbroker.broker.routing.exchange import Pending
from meshbroker.broker.storage.stored import Stored

if TYPE_CHECKING:
    from meshbroker.broker.queues.queue import Queue

# What became of a letter that was sent.
GONE: Final = 0
STUCK: Final = 1  # others may pass it
HALTED: Final = 2  # those behind it wait too

_MOST_SET_ASIDE: Final = 10_000
_WORK_PER_TURN: Final = 500  # letters, where a large one counts as several
_WORK_BYTES: Final = 8192
_FIRST_REST_S: Final = 0.01
_LAST_REST_S: Final = 1.0


class Kept:
    """`send` may raise Pending, and is then called again with the same message."""

    def __init__(self, queue: "Queue", send: Callable[[Message], int]) -> None:
        self._queue = queue
        self._backlog = queue.kept
        self._clock = queue.context.clock
        self._send = send
        # In order. The oldest, and one that waits for an answer, hold on to their messages.
        self._aside: OrderedDict[Stored, Message | None] = OrderedDict()
        self._round: deque[Stored] = deque()  # those of them whose turn is to come
        self._round_work = 0  # what is left of this second's
        self._round_at = 0.0
        self._asking: Stored | None = None
        self._answered = False
        self._halted = False
        self._due = False
        self._rest_s = _LAST_REST_S
        self._retry = Timer(self._clock, self._rested)
        self._go_on = Timer(self._clock, queue.wake)
        self._when_gone: dict[int, Callable[[], None]] = {}  # by position

    def add(self, letter: Message, gone: Callable[[], None] | None = None) -> None:
        self._notice_purge()
        queue = self._queue
        entry = self._backlog.append(letter, queue.stored and (letter.persistent or queue.options.quorum), 0)
        if gone is not None:
            self._when_gone[entry.position] = gone
        queue.wake()

    def resume(self) -> None:
        self._notice_purge()
        if not self._queue.kept.ready or self._queue.vhost.stopping:
            return
        oldest_first = True
        if self._asking is not None:
            if not self._answered:
                return
            entry, self._asking = self._asking, None
            if entry in self._aside:
                oldest_first = self._try(entry, entry is next(iter(self._aside)))
        if self._due or (self._backlog.count > 0 and len(self._aside) < _MOST_SET_ASIDE):
            self._sweep(oldest_first)
        if self._aside:
            self._retry.by(self._clock.now + self._rest_s)

    def _sweep(self, oldest_first: bool) -> None:
        work = _WORK_PER_TURN
        while work > 0 and self._asking is None and not self._halted:
            oldest = oldest_first and len(self._aside) > 0
            entry = next(iter(self._aside)) if oldest else self._next()
            if entry is None:
                self._due = False
                return
            if self._aside[entry] is None and not entry.page.resident:
                self._queue.context.journal.fetch(entry.page)
                if not oldest:
                    self._round.appendleft(entry)
                return
            work -= min(_work_of(entry), _WORK_PER_TURN // 2)  # or a stuck one could use up every turn
            oldest_first = self._try(entry, oldest)
        if work <= 0:
            self._go_on.after(0)

    def _next(self) -> Stored | None:
        backlog = self._backlog
        entry = backlog.peek() if len(self._aside) < _MOST_SET_ASIDE else None
        if entry is not None:
            backlog.withhold(entry)
            self._aside[entry] = None
            return entry
        while self._round and self._round_work > 0:
            entry = self._round.popleft()
            if entry in self._aside:
                self._round_work -= _work_of(entry)
                return entry
        return None

    def _try(self, entry: Stored, oldest: bool) -> bool:
        """Returns whether it was the oldest and is gone, so that the next oldest may go too."""
        letter = self._aside[entry] or entry.message
        outcome = GONE  # with no message, its batch was damaged
        if letter is not None:
            letter.redelivered = entry.redelivered
            try:
                outcome = self._send(letter)
            except Pending as pending:
                self._aside[entry] = letter
                self._asking, self._answered = entry, False
                pending.then(self._routed)
                return False
        if outcome != GONE:
            self._aside[entry] = letter if oldest else None
            self._halted = outcome == HALTED
            return False
        del self._aside[entry]
        self._backlog.release(entry)
        gone = self._when_gone.pop(entry.position, None)
        entry.page.remove(entry)
        if gone is not None:
            gone()
        if oldest:
            self._rest_s = _FIRST_REST_S  # a full queue is being emptied
        return oldest

    def _routed(self) -> None:
        self._answered = True
        self._queue.wake()

    def _rested(self) -> None:
        self._halted = False
        self._due = True
        self._rest_s = min(2 * self._rest_s, _LAST_REST_S)
        if self._clock.now >= self._round_at:
            self._round_at = self._clock.now + _LAST_REST_S
            self._round_work = _WORK_PER_TURN
            self._round = self._round or deque(self._aside)
        self._queue.wake()

    def _notice_purge(self) -> None:
        if self._queue.kept.ready or not (self._aside or self._when_gone):
            return
        self._aside.clear()
        self._round.clear()
        callbacks, self._when_gone = self._when_gone, {}
        for gone in callbacks.values():
            gone()


def _work_of(entry: Stored) -> int:
    return 1 + entry.body_bytes // _WORK_BYTES
