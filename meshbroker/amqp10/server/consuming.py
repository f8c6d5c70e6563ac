"""A link on which the client takes from a queue."""

from collections import deque
from functools import partial
from typing import TYPE_CHECKING, Final

from meshbroker.amqp10.messages.sections import Sections
from meshbroker.amqp10.server.deliveries import Taker
from meshbroker.amqp10.server.sending import Sending
from meshbroker.amqp10.server.sources import Filters, default_outcome_of, priority_of, queue_for
from meshbroker.broker.base.message import ACK, GIVE_BACK, INTERRUPT, REQUEUE, Entry, Message
from meshbroker.broker.queues.queue import Queue
from meshbroker.operations.clients import ClientConsumer
from meshbroker.operations.consuming import readable_queue, start_consumer
from meshbroker.wire.amqp10 import performatives as p
from meshbroker.wire.amqp10.errors import RESOURCE_DELETED, Fault
from meshbroker.wire.values.errors import Refusal

if TYPE_CHECKING:
    from meshbroker.amqp10.server.session import Session

_MOST_APPETITE: Final = 0xFFFF


class LinkConsumer(Taker):
    def __init__(self, link: "Consuming", queue: Queue, default_outcome: int) -> None:
        super().__init__(link.session, queue, link.request.name, priority_of(link.request), link.presettled)
        self._link = link
        self._session = link.session
        self._connection = link.session.connection
        self._default_outcome = default_outcome

    @property
    def default_outcome(self) -> int:
        return self._default_outcome

    def has_credit(self) -> bool:
        session, connection = self._session, self._connection
        if not self._link.credit or not session.turns.admits(self, session.has_room()):
            return False
        return connection.turns.admits(self, not connection.outbox.full)

    def appetite(self) -> int:
        credit = min(self._link.credit, _MOST_APPETITE)
        if (self._session.has_room() and not self._connection.outbox.full) or self.has_credit():
            return credit
        return min(credit, 1) if self.missed_turn else 0

    def deliver(self, entry: Entry, message: Message) -> None:
        self._link.deliver(self, entry, message)

    def cancelled(self) -> None:
        self._link.fail(
            Fault(RESOURCE_DELETED, f"{self.queue.vhost.describe('queue', self.queue.name)} is deleted")
        )

    def evict(self, entries: list[Entry], reason: str) -> None:
        self._default_outcome = REQUEUE  # its work is not done, whatever it said of a link that is lost
        self._link.fail(Refusal(reason))
        for transaction in self._connection.transactions.values():
            if any(entry.holder is self for entry in transaction.settling):
                transaction.doom(reason)


class Consuming(Sending):
    def __init__(self, session: "Session", request: p.Attach) -> None:
        super().__init__(session, request)
        self.consumer: LinkConsumer | None = None
        self._sections = Sections(addressed=True)
        self._in_frames: Entry | None = None  # its delivery is unfinished
        self._unwritten: deque[Entry] = deque()  # settled ones that are loans, or that wait for a large body
        self._looking = False  # for the end of the queue's next dispatch
        self._asked_for = 0  # the last drain that went to its homes

    @property
    def available(self) -> int:
        return 0 if self.consumer is None else self.consumer.queue.ready

    def open(self) -> None:
        source = self.request.source
        assert source is not None
        filters = Filters(source)
        consumer = LinkConsumer(self, queue_for(self, source), default_outcome_of(source))
        consumer.selector = filters.selector
        if filters.no_local:
            consumer.no_local_for, consumer.picky = self.session.connection.id, True
        self.start(consumer)
        self.accept(source, self.session.vhost.ticket_for("queue", consumer.queue.name))

    def start(self, consumer: LinkConsumer) -> None:
        """It has no credit before its answer, as the session waits for that."""
        start_consumer(consumer, self.session.connection.id)
        self.consumer = consumer

    def consumers(self) -> list[ClientConsumer]:
        return [self.consumer] if self.consumer is not None and self.attached else []

    def review_access(self) -> None:
        if self.consumer is not None:
            readable_queue(self.session.actor, self.consumer.queue.name)

    def offer(self) -> None:
        consumer = self.consumer
        if consumer is not None:
            consumer.prefetch = self.credit
            consumer.queue.credit(consumer)
            if self.draining:
                self._look_after_dispatch(consumer)

    def deliver(self, consumer: LinkConsumer, entry: Entry, message: Message) -> None:
        session, sections = self.session, self._sections
        lead = sections.lead(message, not entry.redelivered, entry.delivery_count if entry.redelivered else 0)
        if self.request.most_bytes and self.ends_at(lead, message.body, sections.inserts):
            entry.settle(GIVE_BACK)
            return
        if not self.presettled:
            session.deliveries.add(session.windows.next_id, entry, consumer)
        self._in_frames = entry
        if not self.send(lead, message.body, sections.inserts):
            return
        self._in_frames = None
        if self.presettled:
            self._settle_once_written(consumer, entry)

    def finished(self) -> None:
        consumer, entry, self._in_frames = self.consumer, self._in_frames, None
        if consumer is not None and entry is not None:
            if self.presettled:
                self._settle_once_written(consumer, entry)
            elif entry.holder is consumer:
                self.session.deliveries.timeout.watch(entry, consumer)

    def released(self) -> None:
        super().released()
        consumer, entry, self._in_frames = self.consumer, self._in_frames, None
        if consumer is None:
            return
        session = self.session
        if entry is not None and self.presettled:
            entry.settle(INTERRUPT)
        elif entry is not None:
            session.deliveries.abort(entry)
        session.deliveries.take_back(consumer)
        if consumer.attached:
            consumer.queue.detach(consumer)
        session.turns.leave(consumer)
        session.connection.turns.leave(consumer)

    def _settle_once_written(self, consumer: LinkConsumer, entry: Entry) -> None:
        outbox = self.session.connection.outbox
        if entry.borrowed or outbox.streaming:
            entry.holder = consumer
            self._unwritten.append(entry)
            outbox.when_written(self._written)
        else:
            entry.settle(ACK)
            consumer.count_settled(ACK)

    def _written(self, reached_socket: bool) -> None:
        outcome = ACK if reached_socket else INTERRUPT
        self._unwritten.popleft().settle(outcome)
        if self.consumer is not None:
            self.consumer.count_settled(outcome)

    def _look_after_dispatch(self, consumer: LinkConsumer) -> None:
        if not self._looking:
            self._looking = True
            consumer.queue.dispatcher.when_readable(partial(self._look, consumer))

    def _look(self, consumer: LinkConsumer) -> None:
        """The queue has given it all that it could."""
        self._looking = False
        queue, drain = consumer.queue, self.draining
        if not drain or not self.credit:
            return
        if not self.session.deliveries.has_room():
            self.drained()  # the client may settle nothing until it has the answer
        elif queue.ready and not consumer.has_credit():
            self._look_after_dispatch(consumer)
        elif queue.supply is None:
            self.drained()
        elif drain != self._asked_for:
            self._asked_for = drain
            queue.supply.when_drained(
                consumer, partial(self._goes_on, drain), partial(self._homes_drained, drain)
            )

    def _goes_on(self, drain: int) -> bool:
        return self.draining == drain and self.credit > 0

    def _homes_drained(self, drain: int) -> None:
        consumer = self.consumer
        if consumer is not None and self._goes_on(drain):
            self.drained()
            consumer.queue.credit(consumer)  # so that its homes hear of it
