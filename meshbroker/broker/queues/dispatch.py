"""How messages leave a queue: for a consumer or a get, or as expired, surplus or rejected.

A change schedules a dispatch instead of running it, so a batch of requeues is back in order first.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.clock import Chore, Timer
from meshbroker.broker.base.message import ACK, GIVE_BACK, REJECT, RELEASE, REQUEUE, Entry
from meshbroker.broker.base.restriction import combine
from meshbroker.broker.context import Context
from meshbroker.broker.queues.consumers import Consumer, LocalConsumer, LocalConsumers, RemoteConsumer
from meshbroker.broker.queues.dead_letters import DELIVERY_LIMIT, EXPIRED, MAXLEN, REJECTED
from meshbroker.broker.queues.expiry import MessageExpiry
from meshbroker.broker.queues.kinds import ANY
from meshbroker.broker.queues.sorter import Sorter
from meshbroker.broker.storage.backlog import Backlog, Owner
from meshbroker.broker.storage.bodies import PagedBody
from meshbroker.broker.storage.journal import RETRY_S
from meshbroker.broker.storage.stored import Stored

if TYPE_CHECKING:
    from meshbroker.broker.queues.queue import Queue

_STEPS_AT_A_TIME: Final = 64  # then the other queues that have work go first
_SHED_FOR_A_GET: Final = 2000
_DEAD_LETTER_STEPS: Final = 10


class Errand:
    """Long work on a queue's ready messages. It goes on at each dispatch, as a page may have been read."""

    def run(self) -> None:
        raise NotImplementedError


class Dispatcher(Owner):
    def __init__(self, queue: "Queue", context: Context) -> None:
        self.backlog: Backlog = Backlog(self, context.journal, context.boot.store_id, queue.id)
        self.sorter: Sorter | None = None
        self.expiry: MessageExpiry | None = None
        self.errand: Errand | None = None
        self._queue = queue
        self._consumers: LocalConsumers = queue.consumers
        self._clock = context.clock
        self._refilled = False  # by a requeue, which meets the length limit before any consumer
        self._getters: list[Callable[[], None]] = []
        self._chore = Chore(context.clock.soon, self._run)
        self._go_on = Timer(context.clock, self.wake)

    def describe(self) -> str:
        return f"queue {self._queue.name!r}"

    def wake(self) -> None:
        self._chore.schedule()

    def sorts(self) -> Sorter:
        if self.sorter is None:
            self.sorter = Sorter(self._queue, self.backlog)
        return self.sorter

    def watch_expiry(self) -> None:
        if self.expiry is None:
            self.expiry = MessageExpiry(self._queue)

    def get(self, getter: Consumer) -> Entry | None:
        """Take the first that it may have. With none, while `has_for` holds, try again `when_readable`."""
        self._queue.used()
        if self._consumers.drained or self._is_reading():
            return None
        self.wake()
        for _ in range(_SHED_FOR_A_GET):
            if self._shed():
                continue
            entry, moves = self.backlog.peek() if not self.backlog.withheld else None, self.backlog.moves
            if self.sorter is not None or (entry is not None and entry.due_at):
                entry = self.sorts().first_for(getter)
            if entry is not None and (self.backlog.moves == moves or entry.expires_at >= self._clock.now):
                self.backlog.take(entry)
                if self.sorter is not None:
                    self.sorter.taken(entry, getter)
                for _ in range(_SHED_FOR_A_GET):  # the reply's count leaves out what has expired
                    if not self._shed():
                        break
                return entry
            if self.backlog.moves == moves:
                break
        return None

    def has_for(self, getter: Consumer) -> bool:
        if self._consumers.drained:
            return False
        return self.backlog.count > 0 if self.sorter is None else self.sorter.has_for(getter)

    def when_readable(self, callback: Callable[[], None]) -> None:
        self._getters.append(callback)

    def settle(self, entry: Stored, outcome: int) -> None:
        key = entry.group
        if key and self.sorts().groups.settle(entry):
            self.wake()
        if outcome == ACK:
            self._queue.acked += 1
            entry.page.remove(entry)
            return
        if outcome == REJECT:
            self._discard(entry, REJECTED)
            return
        if outcome == REQUEUE:
            entry.returns += 1
            limit = self._queue.options.delivery_limit
            if limit is not None and entry.returns > limit:
                self._discard(entry, DELIVERY_LIMIT)
                return
        if outcome != GIVE_BACK:
            entry.flag(outcome == RELEASE)
            entry.page.note_return(entry)
        if outcome == REQUEUE and self._queue.options.retry_delays_ms:
            self._note_wait(entry, entry.returns)
            self.sorts().back_off.add(entry, key)
        else:
            self.backlog.put_back(entry)
        self._refilled = self._refilled or outcome in (REQUEUE, RELEASE)
        self.wake()

    def back_off_held(self, entry: Stored) -> None:
        """It is held back, and its borrower tells of a requeue that may or may not have been stored.

        To count that twice would only lengthen a wait, unless a delivery limit then ended it too soon.
        """
        options = self._queue.options
        if options.retry_delays_ms and entry.due_at <= self._clock.now:
            self._note_wait(entry, entry.returns + 1)
            if options.delivery_limit is None:
                entry.returns += 1

    def _note_wait(self, entry: Stored, returns: int) -> None:
        delays_ms = self._queue.options.retry_delays_ms or (0,)
        entry.page.note_wait(entry, self._clock.now + delays_ms[min(returns, len(delays_ms)) - 1] / 1000)

    def _run(self) -> None:
        if self._queue.dead_letters is not None:
            self._queue.dead_letters.resume()
        if self._queue.vhost.stopping or self._is_reading():
            return
        if self.errand is not None:
            self.errand.run()
        if self.sorter is not None:
            self.sorter.unbooked = False
        clock = self._clock
        until = clock.steps + _STEPS_AT_A_TIME
        more = self._step()
        while more and clock.steps < until:
            more = self._step()
        if more and clock.spent:
            self._go_on.by(clock.now)
        elif more:
            self.wake()
        elif self._getters and clock.spent:
            self._go_on.by(clock.now)
        elif self._getters and self._is_readable():
            getters, self._getters = self._getters, []
            for getter in getters:
                getter()
        supply = self._queue.supply
        if supply is not None:
            if not self.backlog.count:
                supply.serve()
            supply.review()
        if self._queue.lending is not None:
            self._queue.lending.report.schedule()
        if self._queue.observer is not None:
            self._queue.observer()

    def _is_readable(self) -> bool:
        """A get would only put an unbooked loan aside again, and so wake the queue without end."""
        if self.sorter is not None and (self.sorter.unbooked or self.sorter.is_reading()):
            return False
        return not self.backlog.count or self.backlog.peek() is not None

    def _is_reading(self) -> bool:
        lending = self._queue.lending
        if lending is None or not lending.book.reading:
            return False
        lending.book.read_on()
        return lending.book.reading

    def _step(self) -> bool:
        if self._refilled:
            if self._queue.limit is not None and self._shed():
                return True
            self._refilled = False
        return self.backlog.ready > 0 and (self._serve() or self._shed_in_turn())

    def _serve(self) -> bool:
        """The usual case is here, and all others are the sorter's."""
        if self.sorter is not None and self.sorter.needed:
            return self.sorter.serve()
        lending = self._queue.lending
        consumer: Consumer | None = (
            self._consumers.next() if lending is None or not lending.excludes_locals() else None
        )
        if consumer is None and lending is not None:
            consumer = lending.next(ANY)
        if consumer is None:
            return self._queue.lend_to != "" and lending is not None and self.sorts().serve()
        entry = self.backlog.peek()
        if entry is None or entry.message is None or entry.expires_at < self._clock.now:
            return False
        picky = isinstance(consumer, LocalConsumer) and consumer.picky
        if (
            picky
            or entry.due_at
            or not consumer.may_have(0, combine(entry.message.lend_to, self._queue.lend_to))
        ):
            return self.sorts().serve()
        if isinstance(consumer, RemoteConsumer) and not self._queue.lends().book.covers(consumer, entry):
            return False
        self.backlog.take(entry)
        if isinstance(entry.message.body, PagedBody):
            entry.page.lane.sending(entry.message.body)
        self._queue.hand(entry, consumer)
        return True

    def _shed_in_turn(self) -> bool:
        journal = self._queue.context.journal
        no_room = journal.refusal is not None and journal.over_budget
        if no_room and self._queue.dead_letters is not None:  # they would pile up in memory
            self._go_on.by(self._clock.now + RETRY_S)
            return False
        if not self._clock.overspent:  # one queue's dead letters can fill many others
            return self._shed()
        self._go_on.by(self._clock.now)
        return False

    def _shed(self) -> bool:
        """Give up one message that has expired or is over the limit."""
        reason = MAXLEN
        entry: Stored | None = None
        if self._queue.limit is not None and self._queue.limit.must_drop():
            in_lanes = not self.backlog.withheld or self.sorts().aside.release_first()
            entry = self.backlog.peek() if in_lanes else None
        if entry is None and self.expiry is not None:
            reason = EXPIRED
            entry = self.expiry.due()
        if entry is not None:
            self.backlog.take(entry)
        elif self.backlog.withheld:
            reason = EXPIRED
            entry = self.sorts().aside.take_expired()
        if entry is None:
            return False
        self._clock.steps += 1 if self._queue.dead_letters is None else _DEAD_LETTER_STEPS
        self._discard(entry, REJECTED if entry.rejected else reason)
        return True

    def _discard(self, entry: Stored, reason: str) -> None:
        if self._queue.dead_letters is None:
            entry.page.remove(entry)
        else:
            self._queue.dead_letters.bury(entry, reason)
