"""A queue: a backlog, those who take from it, and the parts that its options add."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from meshbroker.auth.access import BUFFER_PREFIX
from meshbroker.broker.base.clock import NEVER, Chore, Timer
from meshbroker.broker.base.entry import Entry
from meshbroker.broker.base.message import ACK, GIVE_BACK, MAYBE_AGAIN, REJECT, REQUEUE, Message
from meshbroker.broker.base.restriction import combine
from meshbroker.broker.queues.consumers import Consumer, LocalConsumers
from meshbroker.broker.queues.dead_letters import DELIVERY_LIMIT, EXPIRED, MAXLEN, REJECTED, DeadLetters
from meshbroker.broker.queues.expiry import IdleExpiry, MessageExpiry
from meshbroker.broker.queues.lending import Lending
from meshbroker.broker.queues.length_limit import LengthLimit
from meshbroker.broker.queues.options import (
    QueueOptions,
    QueueSpec,
    federated_by,
    is_federated,
    restriction_by,
)
from meshbroker.broker.queues.withheld import Withheld
from meshbroker.broker.routing.destination import NEEDS_COMMIT, REFUSED, Destination
from meshbroker.broker.storage.backlog import Backlog
from meshbroker.broker.storage.journal import RETRY_S
from meshbroker.broker.storage.page import Stored
from meshbroker.wire.values import properties as props

if TYPE_CHECKING:
    from meshbroker.broker.vhost import VirtualHost

_HELPER_PREFIXES: Final = ("amq.", "federation: ")  # ours, and those of RabbitMQ's federation plugin
_KEPT: Final = 1 << 62  # with a queue's id, the key of its kept dead letters
_STEPS_PER_TURN: Final = 2000  # past this a queue lets the rest of the node have a turn
BUDGET_PER_ENTRY_BYTES: Final = 1024  # bodies are paged out, but a message that is taken keeps an entry
_DEAD_LETTER_COST: Final = 20
_DISCARDS_PER_TURN: Final = 10_000  # for all queues together, as one's dead letters can fill the next


class Supply:
    """The messages that a queue borrows."""

    def serve(self) -> None:
        """Hand out what can be; the queue has no ready message of its own."""
        raise NotImplementedError

    def review(self) -> None:
        """The queue's consumers, their credit or its backlog may have changed."""
        raise NotImplementedError

    def borrow_one(self, callback: Callable[[Entry | None], None]) -> bool:
        """For basic.get. Returns whether any home can be asked; if so, calls back within a bounded time."""
        raise NotImplementedError

    def forget_get(self, callback: Callable[[Entry | None], None]) -> None:
        """Whoever asked has gone, and what was borrowed for it would reach a consumer late."""
        raise NotImplementedError

    def rewind(self, link: Consumer) -> None:
        """A link has given back what it was relayed, so what is held for it must not go first."""
        raise NotImplementedError

    def give_back(self) -> None:
        """Send home every loan that no consumer was handed."""
        raise NotImplementedError


class Queue(Destination):
    def __init__(self, vhost: "VirtualHost", queue_id: int, spec: QueueSpec, options: QueueOptions) -> None:
        super().__init__(spec.name, spec.durable, False)
        self.vhost = vhost
        self.id = queue_id
        self.spec = spec
        self.options = options
        self.consumers = LocalConsumers()
        self.lending: Lending | None = None
        self.supply: Supply | None = None
        self.dead_letters: DeadLetters | None = None
        self.observer: Callable[[], None] | None = None  # told after each dispatch
        self.lend_to = ""  # a restriction
        self._federated_by_policy: bool | None = None
        self._single_active_upstream = False
        self.consumed = 0  # by local consumers, wherever the messages live
        # Totals of this boot. Loans count at both ends.
        self.published = 0
        self.delivered = 0
        self.acked = 0
        self.borrowed = 0  # loans that were handed out here and are not settled
        self.ack_timeout_s = NEVER
        self._ttl_s = NEVER
        self._awaited_ticket = 0
        self._expiry: MessageExpiry | None = None
        self._idle: IdleExpiry | None = None
        self._limit: LengthLimit | None = None
        self.withheld: Withheld | None = None
        self._refilled = False  # by a requeue, which meets the length limit before any consumer
        self._getters: list[Callable[[], None]] = []
        self._dispatch = Chore(vhost.clock.soon, self._run)
        self._go_on = Timer(vhost.clock, self.wake)
        self.backlog: Backlog = Backlog(self, vhost.journal, queue_id)
        self.kept: Backlog = Backlog(self, vhost.journal, queue_id | _KEPT)  # dead letters that must wait
        self.configure(options)
        self.follow_link_policies()

    @property
    def federated(self) -> bool | None:
        """What was said about federating it. None leaves that to the upstreams' patterns."""
        if self.spec.owner or self.name.startswith(_HELPER_PREFIXES):
            return False
        by_config = self.vhost.federated_by_config.get(("queue", self.name))
        return is_federated(by_config, self.spec.arguments.get("x-federated"), self._federated_by_policy)

    @property
    def ready(self) -> int:
        return self.backlog.ready

    @property
    def unacked(self) -> int:
        return self.backlog.live() - self.ready + self.borrowed

    @property
    def contents(self) -> int:
        """The messages that no consumer is known to have."""
        return (
            self.ready + self.kept.ready + (0 if self.lending is None else len(self.lending.book.held_back))
        )

    @property
    def clogged(self) -> bool:
        """Whether the dead letters that it keeps fill it by themselves."""
        return self._limit is not None and self._limit.clogged()

    @property
    def withholds_no_more(self) -> bool:
        most: int = self.vhost.broker.settings.limits.memory_bytes // BUDGET_PER_ENTRY_BYTES
        return self.backlog.withheld >= most

    def configure(self, options: QueueOptions) -> None:
        self.options = options
        self.follow_upstream(self._single_active_upstream)
        self._ttl_s = NEVER if options.message_ttl_ms is None else options.message_ttl_ms / 1000
        own_s = NEVER if options.ack_timeout_ms is None else options.ack_timeout_ms / 1000
        self.ack_timeout_s = min(self.vhost.broker.settings.limits.ack_timeout_s or NEVER, own_s)
        limited = options.max_length is not None or options.max_length_bytes is not None
        self._limit = LengthLimit(self.backlog, self.kept, options) if limited else None
        if self._idle is not None:
            self._idle.timer.cancel()
        self._idle = None if options.expires_ms is None else IdleExpiry(self, options.expires_ms / 1000)
        if self.dead_letters is None and options.dead_letter_exchange is not None:
            self.dead_letters = DeadLetters(self)
        self.wake()

    def follow_link_policies(self) -> None:
        policies = [] if self.name.startswith(BUFFER_PREFIX) else self.vhost.policies
        self.lend_to = restriction_by(policies, "queues", self.name)
        self._federated_by_policy = federated_by(policies, "queues", self.name)
        self.wake()

    def follow_upstream(self, single_active: bool) -> None:
        """It has one active consumer if its own options say so, or a home's."""
        self._single_active_upstream = single_active
        self.consumers.single_active = single_active or self.options.single_active

    def wake(self) -> None:
        self._dispatch.schedule()

    def used(self) -> None:
        if self._idle is not None:
            self._idle.used()

    def watch_expiry(self) -> None:
        if self._expiry is None:
            self._expiry = MessageExpiry(self)

    # Messages in and out

    def publish(self, message: Message) -> int:
        limit = self._limit
        if limit is not None and limit.refuses(self.weigh(message)):
            if limit.dead_letters_refused and self.dead_letters is not None:
                self.dead_letters.pass_on(message)
            return REFUSED
        options = self.options
        durable = self.stored and (message.persistent or options.quorum)
        priority = (
            min(props.priority(message.properties), options.max_priority) if options.max_priority else 0
        )
        self.published += 1
        entry = self.backlog.append(message, durable, priority)
        ttl_s = self._ttl_s if self._ttl_s < message.ttl_s else message.ttl_s
        if ttl_s != NEVER:
            entry.expires_at = self.vhost.clock.now + ttl_s
            entry.page.expiring = True
            self.watch_expiry()
        if message.provisional and self.stored and ttl_s:  # with no time to live, it cannot wait
            self._hold_for_commit(entry)
        elif message.provisional == MAYBE_AGAIN:
            entry.redelivered = True
        self._dispatch.schedule()
        return NEEDS_COMMIT if durable else 0

    def _hold_for_commit(self, entry: Stored) -> None:
        journal = self.vhost.journal
        entry.ticket = journal.ticket
        if self._awaited_ticket != journal.ticket:
            self._awaited_ticket = journal.ticket
            journal.when_committed(journal.ticket, self.wake)

    def weigh(self, message: Message) -> int:
        """A byte limit counts bodies, as RabbitMQ's does. That of a link's buffer guards the disk."""
        return message.size_bytes if self.name.startswith(BUFFER_PREFIX) else len(message.body)

    def would_lose(self, message: Message) -> bool:
        """Whether publishing it now would be refused, and not even dead-lettered."""
        limit = self._limit
        if limit is None or not limit.refuses(self.weigh(message)):
            return False
        letters = self.dead_letters
        return not (limit.dead_letters_refused and letters is not None and letters.would_pass_on(message))

    def takes_at_once(self, message: Message) -> bool:
        return not self.backlog.count and self._local_consumer_for(message) is not None

    def get(self) -> Entry | None:
        """Take the first message. None with some `ready` means: try again after `when_readable`."""
        self.used()
        if self._is_reading():
            return None
        if self.withheld is not None:
            self.withheld.release_one(True)
        self.wake()
        for _ in range(_STEPS_PER_TURN):
            if not self._shed():
                entry = self.backlog.peek()
                if entry is not None:
                    self.backlog.take(entry)
                    for _ in range(_STEPS_PER_TURN):  # the reply's count leaves out what has expired
                        if not self._shed():
                            break
                return entry
        return None

    def when_readable(self, callback: Callable[[], None]) -> None:
        self._getters.append(callback)

    def as_delivered(self, entry: Entry) -> Message:
        message = entry.message
        assert message is not None
        if entry.returns and (self.options.quorum or self.options.delivery_limit is not None):
            return message.with_header("x-delivery-count", entry.returns)
        return message

    def has_taker(self, publisher: int, restriction: str) -> bool:
        """Whether anyone has room for a message of this kind, and may have it."""
        restriction = combine(restriction, self.lend_to)
        lending = self.lending
        if lending is not None and lending.next(restriction) is not None:
            return True
        if lending is not None and lending.excludes_locals():
            return False
        return any(c.has_credit() and c.may_have(publisher, restriction) for c in self.consumers.active())

    def settle(self, entry: Stored, outcome: int) -> None:
        if outcome == ACK:
            self.acked += 1
            entry.page.remove(entry)
            return
        if outcome == REJECT:
            self._discard(entry, REJECTED)
            return
        if outcome == REQUEUE:
            entry.returns += 1
            limit = self.options.delivery_limit
            if limit is not None and entry.returns > limit:
                self._discard(entry, DELIVERY_LIMIT)
                return
        if outcome != GIVE_BACK:
            entry.redelivered = True
            entry.page.note_return(entry)
        self.backlog.put_back(entry)
        self._refilled = self._refilled or outcome == REQUEUE
        self.wake()

    def purge(self) -> int:
        self._stop_withholding()
        count = self.backlog.count + self.kept.ready
        self.backlog.purge()
        if self.lending is not None:
            self.lending.book.purge()
        self.kept.destroy()
        self._undo_loans()
        self.wake()
        return count

    def destroy(self) -> None:
        self.deleted = True
        self._stop_withholding()
        self._undo_loans()
        self.backlog.destroy()
        self.kept.destroy()
        if self.lending is not None:
            self.lending.book.queue_deleted()
        self.cancel_consumers()
        if self._idle is not None:
            self._idle.timer.cancel()
        if self._expiry is not None:
            self._expiry.timer.cancel()
        self.wake()

    # Consumers

    def lends(self) -> Lending:
        if self.lending is None:
            self.lending = Lending(self, self.vhost.clock)
        return self.lending

    def attach(self, consumer: Consumer) -> None:
        consumer.attached = True
        if not consumer.identity:
            consumer.identity = self.vhost.new_identity()
        if consumer.is_link:
            self.lends().add(consumer)
        else:
            if self.lending is not None and not self.consumers.all:
                self.lending.recall()
            self.consumers.add(consumer)
        self.wake()

    def detach(self, consumer: Consumer) -> None:
        consumer.attached = False
        self.used()
        if self.lending is not None and consumer.is_link:
            self.lending.remove(consumer)
        else:
            if self.supply is not None and consumer is self.consumers.sole:
                self.supply.give_back()  # they must not overtake what this consumer leaves unacked
            if consumer.no_local_for:
                self._stop_withholding()
            self.consumers.remove(consumer)
            if self.spec.auto_delete and not self.consumers.all and not self.vhost.stopping:
                self.vhost.delete_queue(self)
        self.wake()

    def cancel_consumers(self) -> None:
        for consumer in [*self.consumers.all, *([] if self.lending is None else self.lending.links)]:
            self.detach(consumer)
            consumer.cancelled()

    def credit(self, consumer: Consumer) -> None:
        """The consumer may be able to take more."""
        if consumer.attached:
            if not consumer.is_link:
                self.consumers.line_up(consumer)
            self._dispatch.schedule()

    def hand(self, entry: Entry, consumer: Consumer) -> None:
        if self.lending is not None and consumer.is_link:
            self.lending.served(consumer)
        else:
            self.consumers.served(consumer)
        self.delivered += 1
        consumer.deliver(entry, self.as_delivered(entry))

    # Dispatch

    def _run(self) -> None:
        if self.dead_letters is not None:
            self.dead_letters.resume()
        if self.vhost.stopping or self._is_reading():
            return
        steps = _STEPS_PER_TURN
        while steps and self._step():
            steps -= 1
        if not steps:
            self._go_on.after(0)
        elif self._getters and (not self.backlog.count or self.backlog.peek() is not None):
            getters, self._getters = self._getters, []
            for getter in getters:
                getter()
        supply = self.supply
        if supply is not None:
            if not self.backlog.count:
                supply.serve()
            supply.review()
        if self.lending is not None:
            self.lending.report.schedule()
        if self.observer is not None:
            self.observer()

    def _is_reading(self) -> bool:
        lending = self.lending
        if lending is None or not lending.book.reading:
            return False
        lending.book.read_on()
        return lending.book.reading

    def _step(self) -> bool:
        if self._refilled:
            if self._limit is not None and self._shed():
                return True
            self._refilled = False
        if self.withheld is not None and self.withheld.release_one(False) and self._serve():
            return True
        return self.ready > 0 and (self._serve() or self._shed_in_turn())

    def _serve(self) -> bool:
        lending = self.lending
        consumer = self.consumers.next() if lending is None or not lending.excludes_locals() else None
        if consumer is None and lending is not None:
            consumer = lending.next("")
        if consumer is None and self.withheld is None and not (self.lend_to and lending is not None):
            return False
        entry = self.backlog.peek()
        if entry is None or entry.message is None or entry.expires_at < self.vhost.clock.now:
            return False
        message = entry.message
        restriction = combine(message.lend_to, self.lend_to)
        if (
            consumer is None
            or (consumer.picky and not consumer.is_link)
            or not consumer.may_have(0, restriction)
        ):
            passed = consumer
            consumer = self._local_consumer_for(message)
            if consumer is None and lending is not None:
                consumer = lending.next(restriction)
            if consumer is None:
                return passed is not None and self._withhold(entry, message, passed)
        if consumer.booked and lending is not None and not lending.book.covers(consumer, entry):
            return False
        self.backlog.take(entry)
        self.hand(entry, consumer)
        return True

    def _local_consumer_for(self, message: Message) -> Consumer | None:
        if self.lending is not None and self.lending.excludes_locals():
            return None
        return self.consumers.next_for(message)

    def _shed_in_turn(self) -> bool:
        journal = self.vhost.journal
        no_room = journal.refusal is not None and journal.over_budget
        if no_room and self.dead_letters is not None:  # they would pile up in memory
            self._go_on.by(self.vhost.clock.now + RETRY_S)
            return False
        if self.vhost.clock.discards < _DISCARDS_PER_TURN:
            return self._shed()
        self._go_on.after(0)
        return False

    def _shed(self) -> bool:
        """Give up one message that has expired or is over the limit."""
        reason = MAXLEN
        entry: Stored | None = None
        if self._limit is not None and self._limit.must_drop():
            if self.withheld is not None:
                self.withheld.release_one(True)  # they are the oldest
            entry = self.backlog.peek()
        if entry is None and self._expiry is not None:
            reason = EXPIRED
            entry = self._expiry.due()
        if entry is None:
            return False
        self.vhost.clock.discards += 1 if self.dead_letters is None else _DEAD_LETTER_COST
        self.backlog.take(entry)
        self._discard(entry, REJECTED if entry.rejected else reason)
        return True

    def _discard(self, entry: Stored, reason: str) -> None:
        if self.dead_letters is None:
            entry.page.remove(entry)
        else:
            self.dead_letters.bury(entry, reason)

    def _withhold(self, entry: Stored, message: Message, passed: Consumer) -> bool:
        """Set it aside, if what is behind it could go to a consumer that has room but may not have this."""
        own = any(c.no_local_for == message.publisher and c.has_credit() for c in self.consumers.active())
        publisher = message.publisher if own else 0
        barred = not passed.may_have(0, message.lend_to) and passed.may_have(0, self.lend_to)
        if not (publisher or barred) or self.withholds_no_more or self.has_taker(publisher, message.lend_to):
            return False
        if self.withheld is None:
            self.withheld = Withheld(self)
        self.withheld.add(entry, publisher, message.lend_to)
        return True

    def _stop_withholding(self) -> None:
        if self.withheld is not None:
            self.withheld.release_all()
            self.withheld = None

    def _undo_loans(self) -> None:
        if self.lending is not None:
            self.lending.recall()
        if self.supply is not None:
            self.supply.give_back()
