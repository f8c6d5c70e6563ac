"""A want as the home keeps it, and the consumer that it puts on the queue."""

from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.message import Entry, Message
from meshbroker.broker.base.restriction import combine
from meshbroker.broker.base.selector.parsing import selector_of
from meshbroker.broker.queues.loan_book import uses_of
from meshbroker.broker.queues.queue import Queue
from meshbroker.federation.consent import refusal
from meshbroker.federation.lend.loans import LoanHolder
from meshbroker.federation.protocol import methods as protocol
from meshbroker.federation.protocol.methods import Status
from meshbroker.federation.protocol.places import names_on, node_at, sum_of
from meshbroker.wire.values.scalars import to_text
from meshbroker.wire.values.tables import Table

if TYPE_CHECKING:
    from meshbroker.federation.lend.session import LendSession

_MOST_CREDIT: Final = 1 << 40
_MOST_BORROWERS: Final = 100


class IncomingWant:
    """It may come before its queue, and outlives it."""

    def __init__(self, session: "LendSession", method: protocol.Want) -> None:
        self.session = session
        self.method = method
        self.id: int = method.want
        self.queue_name: str = method.queue or session.buffer_name
        self.path: Table = session.vouch(method.path)
        self.brief: bool = method.brief
        self.consumer: WantConsumer | None = None
        self.refusal = ""  # why a queue that exists is not lent
        self.consumers = 0  # at the origin
        self.count = 0
        self.count_limit = 0
        self.size_bytes = 0
        self.byte_limit = 0
        self.selector = selector_of(to_text(method.selector))
        self._reported = (-1, 0, False, False)

    def connect(self) -> None:
        """Serve from the queue, if it exists and may be lent."""
        session = self.session
        queue = session.vhost.queues.get(self.queue_name)
        path = session.vouch(self.method.path)
        if self.method.queue:
            status = session.status_of(self.queue_name, path)
        else:
            status = Status.MISSING if queue is None else Status.SERVING
            status = status if session.home.exports.serves(session) else Status.NOT_LENT
        if self.consumer is not None and (status != Status.SERVING or path != self.path):
            self.consumer.recall()
            self.disconnect()
        self.path = path
        self.refusal = ""
        if queue is None or status != Status.SERVING:
            self.report(status, 0, False, False)
            if queue is not None and self.method.queue:
                self.refusal = refusal(status, queue, session.access, session.borrower, path)
                session.complain(queue.name, self.refusal)
        elif self.consumer is None:
            self.consumer = WantConsumer(self, queue)
            queue.attach(self.consumer)
            if (
                queue.options.single_active or queue.options.group_by
            ):  # the borrower must know before the first loan
                self.consumer.advertise(queue.backlog.count)

    def disconnect(self) -> None:
        consumer, self.consumer = self.consumer, None
        if consumer is not None:
            self.session.turns.leave(consumer)
            if consumer.attached:
                consumer.queue.detach(consumer)

    def rewind(self, last_received: int) -> None:
        """The borrower has given back what nobody held, and ignores what is on its way."""
        consumer = self.consumer
        if consumer is not None:
            self.session.loans.take_back_ignored(consumer, last_received)
            if consumer.queue.supply is not None:
                consumer.queue.supply.rewind(consumer)

    def credit(self, count_limit: int, byte_limit: int) -> None:
        consumer = self.consumer
        if consumer is not None:
            if consumer.has_credit():
                consumer.active_at = self.session.vhost.clock.now
            consumer.queue.credit(consumer)
        self.count_limit = min(count_limit, self.count + _MOST_CREDIT)
        self.byte_limit = byte_limit

    def recount(self, consumers: int) -> None:
        self.consumers = consumers
        if self.consumer is not None:
            self.consumer.queue.wake()  # a relay passes it on

    def report(self, status: Status, backlog: int, single_active: bool, grouped: bool) -> None:
        # The borrower needs only the backlog's magnitude, and whether it is zero.
        news = (status, backlog.bit_length(), single_active, grouped)
        if news != self._reported:
            self._reported = news
            self.session.send(
                protocol.WantStatus(
                    want=self.id, status=status, backlog=backlog, single_active=single_active, grouped=grouped
                )
            )

    def report_again(self) -> None:
        self._reported = (-1, 0, False, False)


class WantConsumer(LoanHolder):
    def __init__(self, want: IncomingWant, queue: Queue) -> None:
        method, session = want.method, want.session
        super().__init__(
            session.loans, queue, node_at(next(iter(want.path))), method.origin, method.holder, method.sole
        )
        self.want = want
        self.relays = [node_at(place) for place in want.path][1:]
        self.path_sum = sum_of(want.path)
        self.want_id = want.id
        self.priority = method.biased_priority - protocol.PRIORITY_BIAS
        self.overflow = method.overflow
        self.pooled = method.pooled
        self.selector = want.selector
        self.hops = len(want.path)
        self.first_loan = session.loans.last + 1
        self.way = (self.hops, -self.priority, queue.vhost.context.next_number())  # the least is relayed
        self.relays_single_active = self.relays_groups = False
        self._relay_backlog = 0
        # A buffer's copies were judged as they entered it, and the borrower knows one that comes again.
        self.booked = method.queue != ""
        if self.booked:
            if len(queue.lends().borrowers) < _MOST_BORROWERS:
                queue.lends().borrowers.add(session.borrower)
            self.reaches = names_on(want.path)
            self.ticket = queue.lends().book.sign(session.signer, uses_of(self.sole, self.hops > 1))

    def has_credit(self) -> bool:
        session = self.want.session
        if not self.is_wanted() or self.want_id in session.streams.by_want:
            return False
        return session.turns.admits(self, session.has_room())

    def appetite(self) -> int:
        if self.has_credit():
            return self.want.count_limit - self.want.count
        return 1 if self.is_wanted() and self.missed_turn else 0

    def is_wanted(self) -> bool:
        return self.want.count < self.want.count_limit and self.want.size_bytes < self.want.byte_limit

    def deliver(self, entry: Entry, message: Message) -> None:
        entry.holder = self
        if self.queue.lend_to:
            message = message.copy()
            message.lend_to = combine(message.lend_to, self.queue.lend_to)
            message.trail = b"" if entry.message is None else entry.message.trail
        want = self.want
        want.count += 1
        want.size_bytes += message.size_bytes
        self.last_loan = want.session.lend(self, entry, message)

    def cancelled(self) -> None:
        self.want.connect()

    def recall(self) -> None:
        if self.attached:
            self.want.session.send(protocol.Recall(want=self.want.id))

    def advertise(self, count: int) -> None:
        if self.attached:
            single_active = self.relays_single_active or self.queue.options.single_active
            grouped = self.relays_groups or self.queue.options.group_by is not None
            self.want.report(Status.SERVING, count + self._relay_backlog, single_active, grouped)

    def relay_backlog(self, count: int, again: bool) -> None:
        """What waits for it further upstream."""
        if again:
            self.want.report_again()
        if again or count != self._relay_backlog:
            self._relay_backlog = count
            self.queue.lends().report.schedule()
