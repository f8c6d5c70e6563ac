"""How messages leave a queue: for a consumer or a get, or as expired, surplus or rejected.

A change schedules a dispatch instead of running it, so a batch of requeues is back in order first.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.clock import Chore, Timer
from meshbroker.broker.base.message import ACK, GIVE_BACK, REJECT, REQUEUE, Entry, Message
from meshbroker.broker.base.restriction import combine
from meshbroker.broker.context import Context
from meshbroker.broker.queues.consumers import Consumer, LocalConsumer, LocalConsumers, RemoteConsumer
from meshbroker.broker.queues.dead_letters import DELIVERY_LIMIT, EXPIRED, MAXLEN, REJECTED
from meshbroker.broker.queues.expiry import MessageExpiry
from meshbroker.broker.queues.withheld import Withheld
from meshbroker.broker.storage.backlog import Backlog, Owner
from meshbroker.broker.storage.journal import RETRY_S
from meshbroker.broker.storage.page import Stored

if TYPE_CHECKING:
    from meshbroker.broker.queues.queue import Queue

_STEPS_AT_A_TIME: Final = 64  # then the other queues that have work go first
_SHED_FOR_A_GET: Final = 2000
BUDGET_PER_ENTRY_BYTES: Final = 1024  # bodies are paged out, but a message that is taken keeps an entry
_DEAD_LETTER_STEPS: Final = 10


class Dispatcher(Owner):
    def __init__(self, queue: "Queue", context: Context) -> None:
        self.backlog: Backlog = Backlog(self, context.journal, context.boot.store_id, queue.id)
        self.withheld: Withheld | None = None
        self.expiry: MessageExpiry | None = None
        self._queue = queue
        self._consumers: LocalConsumers = queue.consumers
        self._clock = context.clock
        self._refilled = False  # by a requeue, which meets the length limit before any consumer
        self._getters: list[Callable[[], None]] = []
        self._chore = Chore(context.clock.soon, self._run)
        self._go_on = Timer(context.clock, self.wake)

    def describe(self) -> str:
        return f"queue {self._queue.name!r}"

    @property
    def withholds_no_more(self) -> bool:
        most: int = self._queue.context.limits.memory_bytes // BUDGET_PER_ENTRY_BYTES
        return self.backlog.withheld >= most

    def wake(self) -> None:
        self._chore.schedule()

    def watch_expiry(self) -> None:
        if self.expiry is None:
            self.expiry = MessageExpiry(self._queue)

    def get(self) -> Entry | None:
        """Take the first message. None with some `ready` means: try again after `when_readable`."""
        self._queue.used()
        if self._is_reading():
            return None
        if self.withheld is not None:
            self.withheld.release_one(True)
        self.wake()
        for _ in range(_SHED_FOR_A_GET):
            if not self._shed():
                entry = self.backlog.peek()
                if entry is not None:
                    self.backlog.take(entry)
                    for _ in range(_SHED_FOR_A_GET):  # the reply's count leaves out what has expired
                        if not self._shed():
                            break
                return entry
        return None

    def when_readable(self, callback: Callable[[], None]) -> None:
        self._getters.append(callback)

    def has_taker(self, publisher: int, restriction: str) -> bool:
        """Whether anyone has room for a message of this kind, and may have it."""
        restriction = combine(restriction, self._queue.lend_to)
        lending = self._queue.lending
        if lending is not None and lending.next(restriction) is not None:
            return True
        if lending is not None and lending.excludes_locals():
            return False
        return any(c.has_credit() and c.may_have(publisher, restriction) for c in self._consumers.active())

    def settle(self, entry: Stored, outcome: int) -> None:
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
            entry.redelivered = True
            entry.page.note_return(entry)
        self.backlog.put_back(entry)
        self._refilled = self._refilled or outcome == REQUEUE
        self.wake()

    def _run(self) -> None:
        if self._queue.dead_letters is not None:
            self._queue.dead_letters.resume()
        if self._queue.vhost.stopping or self._is_reading():
            return
        clock = self._clock
        until = clock.steps + _STEPS_AT_A_TIME
        more = self._step()
        while more and clock.steps < until:
            more = self._step()
        if more and clock.spent:
            self._go_on.by(clock.now)
        elif more:
            self.wake()
        elif self._getters and (not self.backlog.count or self.backlog.peek() is not None):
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
        if self.withheld is not None and self.withheld.release_one(False) and self._serve():
            return True
        return self.backlog.ready > 0 and (self._serve() or self._shed_in_turn())

    def _serve(self) -> bool:
        lending = self._queue.lending
        consumer: Consumer | None = (
            self._consumers.next() if lending is None or not lending.excludes_locals() else None
        )
        if consumer is None and lending is not None:
            consumer = lending.next("")
        if consumer is None and self.withheld is None and not (self._queue.lend_to and lending is not None):
            return False
        entry = self.backlog.peek()
        if entry is None or entry.message is None or entry.expires_at < self._clock.now:
            return False
        message = entry.message
        restriction = combine(message.lend_to, self._queue.lend_to)
        picky = isinstance(consumer, LocalConsumer) and consumer.picky
        if consumer is None or picky or not consumer.may_have(0, restriction):
            passed = consumer
            consumer = self.local_consumer_for(message)
            if consumer is None and lending is not None:
                consumer = lending.next(restriction)
            if consumer is None:
                return passed is not None and self._withhold(entry, message, passed)
        if isinstance(consumer, RemoteConsumer) and not self._queue.lends().book.covers(consumer, entry):
            return False
        self.backlog.take(entry)
        self._queue.hand(entry, consumer)
        return True

    def local_consumer_for(self, message: Message) -> Consumer | None:
        if self._queue.lending is not None and self._queue.lending.excludes_locals():
            return None
        return self._consumers.next_for(message)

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
            if self.withheld is not None:
                self.withheld.release_one(True)  # they are the oldest
            entry = self.backlog.peek()
        if entry is None and self.expiry is not None:
            reason = EXPIRED
            entry = self.expiry.due()
        if entry is None:
            return False
        self._clock.steps += 1 if self._queue.dead_letters is None else _DEAD_LETTER_STEPS
        self.backlog.take(entry)
        self._discard(entry, REJECTED if entry.rejected else reason)
        return True

    def _discard(self, entry: Stored, reason: str) -> None:
        if self._queue.dead_letters is None:
            entry.page.remove(entry)
        else:
            self._queue.dead_letters.bury(entry, reason)

    def _withhold(self, entry: Stored, message: Message, passed: Consumer) -> bool:
        """Set it aside, if what is behind it could go to a consumer that has room but may not have this."""
        own = any(c.no_local_for == message.publisher and c.has_credit() for c in self._consumers.active())
        publisher = message.publisher if own else 0
        barred = not passed.may_have(0, message.lend_to) and passed.may_have(0, self._queue.lend_to)
        if not (publisher or barred) or self.withholds_no_more or self.has_taker(publisher, message.lend_to):
            return False
        if self.withheld is None:
            self.withheld = Withheld(self.backlog, self._clock, self.has_taker)
        self._clock.steps += 1
        self.withheld.add(entry, publisher, message.lend_to)
        return True

    def stop_withholding(self) -> None:
        if self.withheld is not None:
            self.withheld.release_all()
            self.withheld = None
