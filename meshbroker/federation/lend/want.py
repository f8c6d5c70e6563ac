"""A subscription, as its home sees it."""

from typing import TYPE_CHECKING, Final

from meshbroker.auth.access import READ
from meshbroker.broker.base.entry import Entry
from meshbroker.broker.base.message import Message
from meshbroker.broker.base.restriction import combine
from meshbroker.broker.queues.consumers import Consumer
from meshbroker.broker.queues.loan_book import uses_of
from meshbroker.broker.queues.queue import Queue
from meshbroker.federation.consent import refusal
from meshbroker.federation.protocol import methods as link
from meshbroker.federation.protocol.places import names_on
from meshbroker.wire.values.tables import Table

if TYPE_CHECKING:
    from meshbroker.federation.lend.session import Lender

_MOST_CREDIT: Final = 1 << 40


class Demand:
    """It may come before its queue, and outlives it."""

    def __init__(self, lender: "Lender", want: link.Want) -> None:
        self.lender = lender
        self.want = want
        self.id: int = want.subscription
        self.queue_name: str = want.queue or lender.buffer_name
        self.path: Table = lender.vouch(want.path)
        self.brief: bool = want.brief
        self.consumer: LinkConsumer | None = None
        self.refusal = ""  # why a queue that exists is not lent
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
        path = lender.vouch(self.want.path)
        if self.want.queue:
            status = status_of(lender, self.queue_name, path)
        else:
            status = (
                link.NOT_LENT if lender.buffer is None else link.MISSING if queue is None else link.SERVING
            )
        if self.consumer is not None and (status != link.SERVING or path != self.path):
            self.consumer.recall()
            self.disconnect()
        self.path = path
        self.refusal = ""
        if queue is None or status != link.SERVING:
            self.report(status, 0, False)
            if queue is not None and self.want.queue:
                self.refusal = refusal(status, queue, lender.access, lender.borrower, path)
                lender.complain(queue.name, self.refusal)
        elif self.consumer is None:
            self.consumer = LinkConsumer(self, queue)
            queue.attach(self.consumer)
            if queue.options.single_active:  # the borrower must know before the first loan
                self.consumer.advertise(queue.backlog.count)

    def disconnect(self) -> None:
        consumer, self.consumer = self.consumer, None
        if consumer is not None and consumer.attached:
            consumer.queue.detach(consumer)

    def rewind(self, last_received: int) -> None:
        """The borrower has given back what nobody held, and ignores what is on its way."""
        consumer = self.consumer
        if consumer is not None:
            self.lender.loans.take_back_ignored(consumer, last_received)
            if consumer.queue.supply is not None:
                consumer.queue.supply.rewind(consumer)

    def credit(self, count_limit: int, byte_limit: int) -> None:
        consumer = self.consumer
        if consumer is not None:
            if consumer.has_credit():
                consumer.active_at = self.lender.vhost.clock.now
            consumer.queue.credit(consumer)
        self.count_limit = min(count_limit, self.count + _MOST_CREDIT)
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

    def report_again(self) -> None:
        self._reported = (-1, 0, False)


def status_of(lender: "Lender", queue_name: str, path: Table) -> int:
    """What a want for that queue would be told."""
    queue = lender.vhost.queues.get(queue_name)
    if not lender.access.allows(READ, queue_name):
        return link.NOT_LENT
    if queue is None:
        return link.MISSING
    consent = lender.site.consent
    return consent.for_queue(queue, consent.believed(lender.borrower, lender.vouched_name), names_on(path))


class LinkHolder(Consumer):
    """Whom some loans are for: a subscription, or one from before a restart."""

    def __init__(self, lender: "Lender", queue: Queue, origin: str, identity: str, sole: bool) -> None:
        super().__init__(queue, 0, True)
        self.origin = origin
        self.region = origin.partition("/")[0]  # the same for its consumers and its gets
        self.identity = identity or origin
        self.sole = sole
        self.booked = True
        self.consumed = 0
        self.first_loan = 0
        self.last_loan = 0
        self.lender = lender

    def evict(self, entries: list[Entry], reason: str) -> None:
        self.recall()
        self.lender.loans.revoke(entries, reason)


class LinkConsumer(LinkHolder):
    def __init__(self, demand: Demand, queue: Queue) -> None:
        want, lender = demand.want, demand.lender
        super().__init__(lender, queue, want.origin, want.holder, want.sole)
        self.demand = demand
        self.priority = want.biased_priority - link.PRIORITY_BIAS
        self.overflow = want.overflow
        self.hops = len(demand.path)
        self.first_loan = lender.loans.last + 1
        self.way = (self.hops, -self.priority, queue.vhost.broker.next_visit())  # the least is relayed
        self.relays_single_active = False
        self._relay_backlog = 0
        # A buffer's copies were judged as they entered it, and the borrower knows one that comes again.
        self.booked = want.queue != ""
        if self.booked:
            self.reaches = names_on(demand.path)
            self.ticket = queue.lends().book.sign(lender.signer, uses_of(self.sole, self.hops > 1))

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
        if self.queue.lend_to:
            message = message.copy()
            message.lend_to = combine(message.lend_to, self.queue.lend_to)
            message.trail = b"" if entry.message is None else entry.message.trail
        demand = self.demand
        demand.count += 1
        demand.size_bytes += message.size_bytes
        self.last_loan = demand.lender.lend(self, entry, message)

    def cancelled(self) -> None:
        self.demand.connect()

    def recall(self) -> None:
        if self.attached:
            self.demand.lender.send(link.Recall(subscription=self.demand.id))

    def advertise(self, count: int) -> None:
        if self.attached:
            single_active = self.relays_single_active or self.queue.options.single_active
            self.demand.report(link.SERVING, count + self._relay_backlog, single_active)

    def relay_backlog(self, count: int, again: bool) -> None:
        """What waits for it further upstream."""
        if again:
            self.demand.report_again()
        if again or count != self._relay_backlog:
            self._relay_backlog = count
            self.queue.lends().report.schedule()
