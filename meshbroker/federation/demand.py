"""A subscription, as its home sees it."""

from typing import TYPE_CHECKING

from meshbroker.broker.access import READ
from meshbroker.broker.consumers import Consumer
from meshbroker.broker.entry import Entry
from meshbroker.broker.message import Message
from meshbroker.broker.queue import Queue
from meshbroker.federation import methods as link
from meshbroker.federation.source import Loan
from meshbroker.wire.tables import Table

if TYPE_CHECKING:
    from meshbroker.federation.lender import Lender


class Demand:
    """It may come before its queue, and outlives it."""

    def __init__(self, lender: "Lender", want: link.Want) -> None:
        self.lender = lender
        self.want = want
        self.id: int = want.subscription
        self.queue_name: str = want.queue or lender.buffer_name
        self.path: Table = want.path
        self.brief: bool = want.brief
        self.consumer: LinkConsumer | None = None
        self.consumers = 0  # at the origin
        self.count = 0
        self.count_limit = 0
        self.size_bytes = 0
        self.byte_limit = 0
        self._reported = (-1, 0, False)

    def connect(self) -> None:
        """Serve from the queue, if it exists and may be lent."""
        lender = self.lender
        queue = lender.vhost.queues.get(self.queue_name)
        if self.want.queue:
            allowed = lender.access.allows(READ, self.queue_name)
            allowed = allowed and (queue is None or queue.federated is not False)
        else:
            allowed = lender.buffer is not None
        if queue is None or not allowed:
            self.disconnect()
            self.report(link.MISSING if allowed else link.NOT_LENT, 0, False)
        elif self.consumer is None:
            self.consumer = LinkConsumer(self, queue)
            queue.attach(self.consumer)
            if queue.options.single_active:  # the borrower must know before the first loan
                self.consumer.advertise(queue.backlog.count)

    def disconnect(self) -> None:
        consumer, self.consumer = self.consumer, None
        if consumer is not None and consumer.attached:
            consumer.queue.detach(consumer)

    def credit(self, count_limit: int, byte_limit: int) -> None:
        consumer = self.consumer
        if consumer is not None:
            if consumer.has_credit():
                consumer.active_at = self.lender.vhost.clock.now
            consumer.queue.credit(consumer)
        self.count_limit = count_limit
        self.byte_limit = byte_limit

    def recount(self, consumers: int) -> None:
        self.consumers = consumers
        if self.consumer is not None:
            self.consumer.queue.wake()  # a relay passes it on

    def report(self, status: int, backlog: int, single_active: bool) -> None:
        # The borrower needs only the backlog's magnitude, and whether it is zero.
        news = (status, backlog.bit_length(), single_active)
        if news != self._reported:
            self._reported = news
            self.lender.send(
                link.Status(subscription=self.id, status=status, backlog=backlog, single_active=single_active)
            )


class LinkConsumer(Consumer):
    def __init__(self, demand: Demand, queue: Queue) -> None:
        want = demand.want
        super().__init__(queue, want.biased_priority - link.PRIORITY_BIAS, True)
        self.demand = demand
        self.overflow = want.overflow
        self.sole = want.sole
        self.origin = want.origin
        self.hops = len(demand.path)
        self.consumed = 0
        self.way = (self.hops, -self.priority, queue.vhost.broker.next_visit())  # the least is relayed
        self.relays_single_active = False
        self._relay_backlog = 0

    def has_credit(self) -> bool:
        demand = self.demand
        return (
            demand.count < demand.count_limit
            and demand.size_bytes < demand.byte_limit
            and demand.lender.has_room()
        )

    def appetite(self) -> int:
        return self.demand.count_limit - self.demand.count if self.has_credit() else 0

    def deliver(self, entry: Entry, message: Message) -> None:
        entry.holder = self
        demand = self.demand
        demand.count += 1
        demand.size_bytes += message.size_bytes
        dead_letters = self.queue.options.dead_letter_exchange is not None or (
            isinstance(entry, Loan) and entry.upstream_dead_letters
        )
        demand.lender.lend(demand, entry, message, dead_letters)

    def cancelled(self) -> None:
        self.demand.connect()

    def recall(self) -> None:
        self.demand.lender.send(link.Recall(subscription=self.demand.id))

    def advertise(self, count: int) -> None:
        if self.attached:
            single_active = self.relays_single_active or self.queue.options.single_active
            self.demand.report(link.SERVING, count + self._relay_backlog, single_active)

    def relay_backlog(self, count: int) -> None:
        """What waits for it further upstream."""
        if count != self._relay_backlog and self.queue.lending is not None:
            self._relay_backlog = count
            self.queue.lending.report.schedule()
