"""A queue: a backlog, those who take from it, and the parts that its options add."""

from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.clock import BYTES_PER_STEP, NEVER
from meshbroker.broker.base.message import MAYBE_AGAIN, USUAL_PRIORITY, Entry, Message
from meshbroker.broker.base.names import BUFFER_PREFIX, GROUP_ID
from meshbroker.broker.queues.consumers import Consumer, LocalConsumer, LocalConsumers, RemoteConsumer
from meshbroker.broker.queues.dead_letters import Cascade, DeadLetters
from meshbroker.broker.queues.dispatch import Dispatcher
from meshbroker.broker.queues.expiry import IdleExpiry
from meshbroker.broker.queues.lending import Lending
from meshbroker.broker.queues.length_limit import LengthLimit
from meshbroker.broker.queues.options import QueueOptions, QueueSpec, options_for
from meshbroker.broker.queues.subscription import Subscription, subscription_in
from meshbroker.broker.routing.exchange import NEEDS_COMMIT, REFUSED, Destination
from meshbroker.broker.routing.namespace import Namespace
from meshbroker.broker.storage.backlog import Backlog
from meshbroker.broker.storage.stored import Stored
from meshbroker.wire.values.envelope import HAS_GROUP

KEPT_BIT: Final = 1 << 62  # with a queue's id, the key of its kept dead letters
_FRAMING_BYTES: Final = 64
_HIGHEST_QUORUM_PRIORITY: Final = 31  # as in RabbitMQ 4.3


class Supply:
    """The messages that a queue borrows."""

    def serve(self) -> None:
        """Hand out what can be; the queue has no ready message of its own."""
        raise NotImplementedError

    def held_bytes(self) -> int:
        """Of the loans that no consumer has yet."""
        raise NotImplementedError

    def review(self) -> None:
        """The queue's consumers, their credit or its backlog may have changed."""
        raise NotImplementedError

    def borrow_one(self, getter: Consumer, callback: Callable[[Entry | None], None]) -> bool:
        """For a get. Returns whether any home can be asked; if so, calls back within a bounded time."""
        raise NotImplementedError

    def when_drained(
        self, consumer: LocalConsumer, wanted: Callable[[], bool], callback: Callable[[], None]
    ) -> None:
        """Call back within a bounded time, once the homes have no more for it or that is not `wanted`."""
        raise NotImplementedError

    def forget_get(self, callback: Callable[[Entry | None], None]) -> None:
        """Whoever asked has gone, and what was borrowed for it would reach a consumer late."""
        raise NotImplementedError

    def end_gets(self) -> None:
        """Answer those that wait with nothing."""
        raise NotImplementedError

    def rewind(self, remote: RemoteConsumer) -> None:
        """It has given back what it was relayed, so what is held for it must not go first."""
        raise NotImplementedError

    def give_back(self) -> None:
        """Send home every loan that no consumer was handed."""
        raise NotImplementedError


class Queue(Destination):
    def __init__(
        self,
        vhost: Namespace,
        queue_id: int,
        spec: QueueSpec,
        cascade: Cascade,
        delete: Callable[["Queue"], None],
    ) -> None:
        super().__init__(spec.name, spec.durable, False)
        self.vhost = vhost
        self.context = vhost.context
        self.id = queue_id
        self.spec = spec
        self.options: QueueOptions = options_for(vhost, spec)
        self.delete = delete
        self.consumers = LocalConsumers()
        self.dispatcher: Dispatcher = Dispatcher(self, self.context)
        self.backlog: Backlog = self.dispatcher.backlog
        # Dead letters that must wait.
        self.kept: Backlog = Backlog(
            self.dispatcher, vhost.journal, self.backlog.store_id, queue_id | KEPT_BIT
        )
        self.backlog.weighs_whole = self.kept.weighs_whole = self.options.weighs_whole
        self.limit: LengthLimit | None = None
        self.subscription: Subscription | None = subscription_in(spec.arguments, self.context.clock)
        self.lending: Lending | None = None
        self.supply: Supply | None = None
        self.dead_letters: DeadLetters | None = None
        self.observer: Callable[[], None] | None = None  # told after each dispatch
        self.lend_to = ""  # a restriction
        self.bequeathed = False  # its messages are for the node's heir, and are lent no more
        self.consumed = 0  # by the local consumers that borrow together, wherever the messages live
        self.turns_held = 0  # at room that its consumers share with those of other queues
        # Totals of this boot. Loans count at both ends.
        self.published = 0
        self.delivered = 0
        self.redelivered = 0
        self.acked = 0
        self.borrowed = 0  # loans that were handed out here and are not settled
        self.ack_timeout_s = NEVER
        self._cascade = cascade
        self._by_policy: bool | None = None  # whether it is federated
        self._single_active_upstream = False
        self._ttl_s = NEVER
        self._awaited_ticket = 0
        self._idle: IdleExpiry | None = None
        self.configure(self.options)
        self.follow_link_policies()
        self.follow_drain()

    @property
    def federated(self) -> bool | None:
        """What was said about federating it. None leaves that to the upstreams' patterns."""
        said = self.vhost.policies.federated("queue", self.name, self.spec.arguments, self._by_policy)
        return not self.spec.owner and said

    @property
    def ready(self) -> int:
        return self.backlog.ready

    @property
    def waiting_bytes(self) -> int:
        """Roughly what handing out all that is here would send."""
        borrowed_bytes = 0 if self.supply is None else self.supply.held_bytes()
        return self.backlog.body_bytes + _FRAMING_BYTES * self.backlog.count + borrowed_bytes

    @property
    def unacked(self) -> int:
        return self.backlog.live() - self.ready + self.borrowed

    @property
    def in_hand(self) -> int:
        """What clients and routes hold, and would be given again after a restart."""
        if self.spec.owner or self.name.startswith(BUFFER_PREFIX):
            return 0
        lending = self.lending
        return self.unacked - (0 if lending is None else lending.lasting_loans + len(lending.book.held_back))

    @property
    def contents(self) -> int:
        """The messages that no consumer is known to have."""
        held_back = 0 if self.lending is None else len(self.lending.book.held_back)
        return self.ready + self.kept.ready + held_back

    @property
    def clogged(self) -> bool:
        """Whether the dead letters that it keeps fill it by themselves."""
        return self.limit is not None and self.limit.clogged()

    @property
    def remote_consumers(self) -> list[RemoteConsumer]:
        return [] if self.lending is None else self.lending.consumers

    def configure(self, options: QueueOptions) -> None:
        self.options = options
        if self.spec.group_ids and options.group_by is None:
            options.group_by = GROUP_ID
        self.follow_upstream(self._single_active_upstream)
        self._ttl_s = NEVER if options.message_ttl_ms is None else options.message_ttl_ms / 1000
        own_s = NEVER if options.ack_timeout_ms is None else options.ack_timeout_ms / 1000
        self.ack_timeout_s = min(self.context.limits.ack_timeout_s or NEVER, own_s)
        limited = options.max_length is not None or options.max_length_bytes is not None
        self.limit = LengthLimit(self.backlog, self.kept, options) if limited else None
        if self._idle is not None:
            self._idle.timer.cancel()
        self._idle = None if options.expires_ms is None else IdleExpiry(self, options.expires_ms / 1000)
        if self.dispatcher.sorter is not None or options.group_by or options.overflow_after_ms is not None:
            self.dispatcher.sorts().configure()
        if self.dead_letters is None and options.dead_letter_exchange is not None:
            self.dead_letters = DeadLetters(self, self._cascade)
        self.wake()

    def follow_link_policies(self) -> None:
        policies, queue_type = self.vhost.policies, self.spec.queue_type
        self.lend_to = policies.restriction("queue", self.name, queue_type)
        self._by_policy = policies.federated_by_policy("queue", self.name, queue_type)
        self.wake()

    def follow_drain(self) -> None:
        """An exclusive queue is still served: a worker may need a reply to finish what it holds."""
        drained = self.context.draining and not self.spec.owner
        if drained == self.consumers.drained:
            return
        self.consumers.drained = drained
        if drained and self.supply is not None:
            self.supply.end_gets()
        if not drained and self.lending is not None and self.consumers.all:
            self.lending.recall()
        for consumer in self.consumers.all:
            self.credit(consumer)
        self.wake()

    def stop_lending(self, stopped: bool) -> None:
        self.bequeathed = stopped
        if stopped and self.lending is not None:
            self.lending.recall()
        self.wake()

    def follow_upstream(self, single_active: bool) -> None:
        """It has one active consumer if its own options say so, or a home's."""
        self._single_active_upstream = single_active
        self.consumers.single_active = single_active or self.options.single_active

    def wake(self) -> None:
        self.dispatcher.wake()

    def used(self) -> None:
        if self._idle is not None:
            self._idle.used()

    # Messages in and out

    def publish(self, message: Message) -> int:
        if self.subscription is not None and not self.subscription.takes(message):
            return 0
        limit = self.limit
        if limit is not None and limit.refuses(self.backlog.weigh(message)) and not message.has_room:
            if limit.dead_letters_refused and self.dead_letters is not None:
                self.dead_letters.pass_on(message)
            return REFUSED
        if message.envelope and message.envelope[0] & HAS_GROUP and not self.spec.group_ids:
            self._use_group_ids()
        options = self.options
        durable = self.stored and (message.persistent or options.quorum)
        priority = 0
        if options.max_priority:
            priority = min(message.priority, options.max_priority)
        elif options.quorum and message.priority > USUAL_PRIORITY:  # the rest are one level, as in 4.0
            priority = min(message.priority, _HIGHEST_QUORUM_PRIORITY)
        self.published += 1
        entry = self.backlog.append(message, durable, priority)
        self.context.clock.steps += 1 + entry.cost_bytes // BYTES_PER_STEP
        sorter = self.dispatcher.sorter
        if sorter is not None and sorter.spill is not None:
            sorter.spill.note(entry)
        ttl_s = self._ttl_s if self._ttl_s < message.ttl_s else message.ttl_s
        if ttl_s != NEVER:
            entry.expires_at = self.context.clock.now + ttl_s
            entry.page.expiring = True
            self.dispatcher.watch_expiry()
        if message.provisional and self.stored and ttl_s:  # with no time to live, it cannot wait
            self._hold_for_commit(entry)
        elif message.provisional == MAYBE_AGAIN:
            entry.redelivered = True
        self.dispatcher.wake()
        return NEEDS_COMMIT if durable else 0

    def _use_group_ids(self) -> None:
        """From now on, as its borrowers must tell their consumers apart. A buffer has only its link."""
        if not self.name.startswith(BUFFER_PREFIX):
            self.spec.group_ids = True
            self.configure(self.options)
            self.vhost.amend_queue(self)

    def _hold_for_commit(self, entry: Stored) -> None:
        journal = self.context.journal
        entry.ticket = journal.ticket
        if self._awaited_ticket != journal.ticket:
            self._awaited_ticket = journal.ticket
            journal.when_committed(journal.ticket, self.wake)

    def would_lose(self, message: Message) -> bool:
        """Whether publishing it now would be refused, and not even dead-lettered."""
        limit = self.limit
        if limit is None or not limit.refuses(self.backlog.weigh(message)):
            return False
        if not self.wants(message):
            return False
        letters = self.dead_letters
        return not (limit.dead_letters_refused and letters is not None and letters.would_pass_on(message))

    def wants(self, message: Message) -> bool:
        return self.subscription is None or self.subscription.takes(message)

    def has_room_for(self, count: int, body_bytes: int) -> bool:
        return self.limit is None or not self.limit.refuses(body_bytes, count)

    def may_dead_letter(self) -> bool:
        return self.dead_letters is not None

    def takes_at_once(self, message: Message) -> bool:
        return not self.backlog.count and self.dispatcher.sorts().takes_at_once(message)

    def as_delivered(self, entry: Entry) -> Message:
        message = entry.message
        assert message is not None
        if entry.redelivered and entry.notes:
            message = message.with_notes(entry.notes)
        if entry.returns and (self.options.quorum or self.options.delivery_limit is not None):
            return message.with_header("x-delivery-count", entry.returns)
        return message

    def purge(self) -> int:
        count = self.backlog.ready + self.kept.ready
        self.backlog.purge()
        if self.dispatcher.sorter is not None:
            self.dispatcher.sorter.purge()
        if self.lending is not None:
            self.lending.book.purge()
        self.kept.destroy()
        self._undo_loans()
        self.wake()
        return count

    def destroy(self) -> None:
        self.deleted = True
        self._undo_loans()
        self.backlog.destroy()
        if self.dispatcher.sorter is not None:
            self.dispatcher.sorter.purge()
        self.kept.destroy()
        if self.lending is not None:
            self.lending.book.queue_deleted()
        self.cancel_consumers()
        if self._idle is not None:
            self._idle.timer.cancel()
        if self.dispatcher.expiry is not None:
            self.dispatcher.expiry.timer.cancel()
        self.wake()

    # Consumers

    def lends(self) -> Lending:
        if self.lending is None:
            self.lending = Lending(self, self.context.clock)
        return self.lending

    def attach(self, consumer: Consumer) -> None:
        consumer.attached = True
        if consumer.selector is not None:
            self.dispatcher.sorts().add_selector(consumer.selector)
        if not consumer.identity:
            consumer.identity = self.vhost.new_identity()
        if isinstance(consumer, RemoteConsumer):
            self.lends().add(consumer)
        elif isinstance(consumer, LocalConsumer):
            if (
                self.lending is not None
                and self.consumers.leave_some
                and consumer.selector_text not in self.consumers.by_selector
            ):
                self.lending.recall()
            self.consumers.add(consumer)
        self.wake()

    def detach(self, consumer: Consumer) -> None:
        consumer.attached = False
        if consumer.selector is not None:
            self.dispatcher.sorts().selectors.remove(consumer.selector.text)
        self.used()
        if isinstance(consumer, RemoteConsumer):
            self.lends().remove(consumer)
        elif isinstance(consumer, LocalConsumer):
            if self.supply is not None and consumer is self.consumers.sole:
                self.supply.give_back()  # they must not overtake what this consumer leaves unacked
            self.consumers.remove(consumer)
            if self.spec.auto_delete and not self.consumers.all and not self.vhost.stopping:
                self.delete(self)
        self.wake()

    def cancel_consumers(self) -> None:
        for consumer in [*self.consumers.all, *self.remote_consumers]:
            self.detach(consumer)
            consumer.cancelled()

    def credit(self, consumer: Consumer) -> None:
        """The consumer may be able to take more."""
        if consumer.attached:
            if isinstance(consumer, LocalConsumer):
                self.consumers.line_up(consumer)
            if consumer.groups:
                self.dispatcher.sorts().groups.credit(consumer)
            self.dispatcher.wake()

    def hand(self, entry: Entry, consumer: Consumer) -> None:
        if isinstance(consumer, LocalConsumer):
            self.consumers.served(consumer)
        elif isinstance(consumer, RemoteConsumer):
            self.lends().served(consumer)
        consumer.offered_at = -NEVER
        self.count_delivery(entry)
        self.context.clock.steps += 1 + entry.body_bytes // BYTES_PER_STEP
        consumer.deliver(entry, self.as_delivered(entry))

    def count_delivery(self, entry: Entry) -> None:
        entry.handed_at = self.context.clock.now
        self.delivered += 1
        if entry.redelivered:
            self.redelivered += 1

    def _undo_loans(self) -> None:
        if self.lending is not None:
            self.lending.recall()
        if self.supply is not None:
            self.supply.give_back()
