"""An operator moves a queue's ready messages to other queues, such as dead letters back to their own."""

from collections import deque
from typing import Final

from meshbroker.broker.base.clock import Timer
from meshbroker.broker.base.message import Message, address_of, strings_in, ttl_s_of
from meshbroker.broker.base.restriction import combine
from meshbroker.broker.base.selector.expressions import Selector
from meshbroker.broker.base.selector.fields import Fields
from meshbroker.broker.queues.aside import siding_of
from meshbroker.broker.queues.dispatch import Errand
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.storage.bodies import is_lost
from meshbroker.broker.storage.journal import RETRY_S
from meshbroker.broker.storage.page import Page
from meshbroker.broker.storage.stored import Stored
from meshbroker.wire.values.scalars import to_bytes
from meshbroker.wire.values.tables import Table

RUNNING: Final = "running"
DONE: Final = "done"
STOPPED: Final = "stopped"

_MOST_REASONS: Final = 20
_MOST_NAME_BYTES: Final = 255
_ENTRIES_PER_STEP: Final = 16
_MOVE_STEPS: Final = 10


class Move(Errand):
    """A message leaves in the turn that places it, so each move is one transaction.

    It goes once through the places that the queue had at the start, so one that comes back is not met again.
    With no `to`, each goes to the queue where it last died. A `limit` of 0 is none.
    """

    def __init__(self, queue: Queue, to: str | None, selector: Selector | None, limit: int) -> None:
        self.id = queue.context.token()
        self.queue = queue
        self.to = to
        self.selector = selector
        self.limit = limit
        self.state = RUNNING  # until all that it has done is committed
        self.total = queue.ready
        self.examined = 0
        self.moved = 0
        self.left: dict[str, int] = {}  # those that matched and could not be placed, by reason
        self._clock = queue.context.clock
        self._journal = queue.context.journal
        self._pages: deque[tuple[Page, int]] = deque(
            [(page, page.end_position) for lane in queue.backlog.lanes for page in lane.pages()]
        )
        self._position = 0  # in the first of those
        self._ending = ""
        self._resting = False
        self._rest = Timer(self._clock, self._rested)

    def run(self) -> None:
        if self._ending or self._resting:
            return
        if self.queue.deleted:
            self.stop()
            return
        self.queue.used()
        until, moved = self._clock.share_ends_at(), self.moved
        while self._pages and not self._has_enough():
            page, end = self._pages[0]
            if self.queue.context.alarms.memory_low or self._journal.refusal is not None:
                self._rest_for(RETRY_S)
                return
            if self._clock.steps >= until:
                self._give_way(self.moved > moved)
                return
            if not page.dropped and not page.resident:
                self._journal.fetch(page)
                return
            if page.dropped or self._go_through(page, end, until):
                self._pages.popleft()
                self._position = 0
            elif self._resting:
                return
        self._end(DONE)

    def stop(self) -> None:
        self._end(STOPPED)

    def _has_enough(self) -> bool:
        return 0 < self.limit <= self.moved

    def _go_through(self, page: Page, end: int, until: int) -> bool:
        """Returns whether it reached the end."""
        self._clock.steps += 1 + len(page.entries) // _ENTRIES_PER_STEP
        aside = [each for each in page.entries[: page.cursor] if each is not None and siding_of(each)]
        ready = [each for each in page.lane.ready_in(page) + aside if self._position <= each.position < end]
        ready.sort(key=lambda each: each.slot)
        gone: list[Stored] = []
        for entry in ready:
            if entry.ticket > self._journal.committed:  # a crash would make it arrive again, as new
                self._give_way(True)
                break
            self._position = entry.position + 1
            if self._examine(entry):
                gone.append(entry)
            if self._clock.steps >= until or self._has_enough():
                break
        finished = not ready or self._position > ready[-1].position
        for entry in gone:
            if siding_of(entry) is not None:
                self.queue.dispatcher.sorts().aside.release(entry)
        page.lane.remove_ready(gone)
        return finished

    def _examine(self, entry: Stored) -> bool:
        """Returns whether it is in its new queue now."""
        message, selector = entry.message, self.selector
        self.examined += 1
        self._clock.steps += 1
        if message is None or is_lost(message.body) or entry.expires_at < self._clock.now:
            return False
        if selector is not None:
            self._clock.steps += selector.steps_for(message)
            if not selector.matches(Fields(self.queue.as_delivered(entry))):
                return False
        self._clock.steps += _MOVE_STEPS
        reason = self._place(entry, message)
        if reason:
            known = reason in self.left or len(self.left) < _MOST_REASONS
            reason = reason if known else "other reasons"
            self.left[reason] = self.left.get(reason, 0) + 1
        else:
            self.moved += 1
        return not reason

    def _place(self, entry: Stored, original: Message) -> str:
        """Returns what is in its way."""
        message = (original.with_notes(entry.notes) if entry.notes else original).copy()
        message.ttl_s = ttl_s_of(message.properties)
        message.lend_to = combine(message.lend_to, self.queue.lend_to)
        message.redelivered = entry.redelivered or original.redelivered  # a crash may hide an earlier move
        name = self.to
        if name is None:
            death = _last_death(message)
            origin = death.get("queue")
            if not isinstance(origin, str) or len(to_bytes(origin)) > _MOST_NAME_BYTES:
                return "no x-death header names a queue"
            name = origin
            message.address = _address_before(death) or message.address
        target = self.queue.vhost.addressed(name)
        if not isinstance(target, Queue):
            return f"queue {name!r} does not exist"
        if target is self.queue:
            return f"queue {name!r} is the source"
        if entry.durable and message.persistent and not target.stored:
            return f"queue {name!r} would not keep a persistent message through a restart"
        if not target.wants(message):
            return f"the selector of queue {name!r} does not match"
        if target.limit is not None and target.limit.would_exceed(target.backlog.weigh(message)):
            return f"queue {name!r} is full"
        target.publish(message)
        return ""

    def _give_way(self, until_committed: bool) -> None:
        """So that others' commits stay small, and pages leave memory as fast as they fill."""
        if until_committed:
            self._resting = True
            self._journal.when_committed(self._journal.ticket, self._rested)
        else:
            self._rest_for(0)

    def _rest_for(self, rest_s: float) -> None:
        self._resting = True
        self._rest.after(rest_s)

    def _rested(self) -> None:
        self._resting = False
        self.queue.wake()

    def _end(self, state: str) -> None:
        if not self._ending:
            self._ending = state
            self._pages.clear()
            self._rest.cancel()
            self._journal.when_committed(self._journal.ticket, self._ended)

    def _ended(self) -> None:
        self.state = self._ending


def _last_death(message: Message) -> Table:
    """Clients republish this header in any shape."""
    history = message.headers().get("x-death")
    return history[0] if isinstance(history, list) and history and isinstance(history[0], dict) else {}


def _address_before(death: Table) -> bytes:
    """Consumers may go by the routing key, which dead-lettering can replace."""
    exchange, keys = death.get("exchange"), strings_in(death.get("routing-keys"))
    if not isinstance(exchange, str) or not keys:
        return b""
    fits = max(len(to_bytes(exchange)), len(to_bytes(keys[0]))) <= _MOST_NAME_BYTES
    return address_of(exchange, keys[0]) if fits else b""
