"""The home's end of a link: it lends what a borrower wants, and applies what the borrower settles."""

import logging
from typing import TYPE_CHECKING, Final

from meshbroker.broker.access import READ, Access
from meshbroker.broker.clock import Chore
from meshbroker.broker.consumers import Consumer
from meshbroker.broker.message import GIVE_BACK, INTERRUPT, Entry, Message
from meshbroker.broker.peers import Peer
from meshbroker.broker.queue import Queue
from meshbroker.broker.records import write_record
from meshbroker.broker.vhost import VirtualHost
from meshbroker.federation import methods as link
from meshbroker.federation.settlements import read_runs
from meshbroker.wire.errors import AmqpError, Code
from meshbroker.wire.methods import Method
from meshbroker.wire.outbox import Outbox

if TYPE_CHECKING:
    from meshbroker.federation.agent import Site

log: Final = logging.getLogger("meshbroker")

MAX_SUBSCRIPTIONS: Final = 100_000
_BATCH_BYTES: Final = 96 << 10
_LEND_OVERHEAD_BYTES: Final = 32


class Demand:
    """One subscription, as its home sees it. It outlives the queue, and may come before it."""

    def __init__(self, lender: "Lender", want: link.Want) -> None:
        self.lender = lender
        self.id: int = want.subscription
        self.queue_name: str = want.queue
        self.priority: int = want.biased_priority - link.PRIORITY_BIAS
        self.overflow: bool = want.overflow
        self.sole: bool = want.sole
        self.consumer: LinkConsumer | None = None
        self.count = 0
        self.count_limit = 0
        self.size_bytes = 0
        self.byte_limit = 0
        self._status = -1
        self._backlog = 0

    def connect(self) -> None:
        """Serve from the queue, if it exists and may be lent."""
        queue = self.lender.vhost.queues.get(self.queue_name)
        allowed = self.lender.access.allows(READ, self.queue_name)
        if queue is None or queue.federated is False or not allowed:
            self.disconnect()
            self.report(link.MISSING if queue is None and allowed else link.NOT_LENT, 0)
        elif self.consumer is None:
            self.consumer = LinkConsumer(self, queue)
            queue.attach(self.consumer)

    def disconnect(self) -> None:
        consumer, self.consumer = self.consumer, None
        if consumer is not None and consumer.attached:
            consumer.queue.detach(consumer)

    def report(self, status: int, backlog: int) -> None:
        # The borrower needs only the backlog's magnitude, and whether it is zero.
        if status != self._status or backlog.bit_length() != self._backlog.bit_length():
            self._status = status
            self._backlog = backlog
            self.lender.send(link.Status(subscription=self.id, status=status, backlog=backlog))


class LinkConsumer(Consumer):
    def __init__(self, demand: Demand, queue: Queue) -> None:
        super().__init__(queue, demand.priority, True)
        self.overflow = demand.overflow
        self.sole = demand.sole
        self._demand = demand

    def has_credit(self) -> bool:
        demand = self._demand
        return (
            demand.count < demand.count_limit
            and demand.size_bytes < demand.byte_limit
            and demand.lender.has_room()
        )

    def deliver(self, entry: Entry, message: Message) -> None:
        entry.holder = self
        self._demand.count += 1
        self._demand.size_bytes += message.size_bytes
        dead_letters = self.queue.options.dead_letter_exchange is not None
        self._demand.lender.lend(self._demand, entry, message, dead_letters)

    def cancelled(self) -> None:
        self._demand.connect()

    def recall(self) -> None:
        self._demand.lender.send(link.Recall(subscription=self._demand.id))

    def advertise(self, count: int) -> None:
        self._demand.report(link.SERVING, count)


class Lender(Peer):
    def __init__(self, site: "Site", outbox: Outbox, access: Access) -> None:
        self.access = access
        self.vhost: VirtualHost = site.vhost
        self.borrower = ""
        self._site = site
        self._outbox = outbox
        self._demands: dict[int, Demand] = {}
        self._loans: dict[int, Entry] = {}
        self._last_loan = 0
        self._stalled = False
        self._batch: list[bytes] = []
        self._batch_bytes = 0
        self._batch_subscription = 0
        self._batch_dead_letters = False
        self._at_end_of_turn = Chore(site.vhost.clock.last, self._flush)

    def handle(self, method: Method) -> None:
        if isinstance(method, link.Attach) and not self.borrower:
            self.borrower = method.node or "an unnamed node"
            log.info("%s has linked to this node", self.borrower)
            self.send(link.AttachOk())
        elif not self.borrower:
            raise AmqpError(Code.COMMAND_INVALID, f"{method.NAME} before link.attach")
        elif isinstance(method, link.Settle):
            for first, count, outcome in read_runs(method.runs):
                self._settle(first, count, outcome)
        elif isinstance(method, link.Credit):
            self._credit(self._demand(method.subscription), method.count_limit, method.byte_limit)
        elif isinstance(method, link.Want):
            self._want(method)
        elif isinstance(method, link.Unwant):
            demand = self._demand(method.subscription)
            log.info("%s no longer wants queue %r", self.borrower, demand.queue_name)
            self._unwant(demand)
        elif isinstance(method, link.Ping):
            self.send(link.Pong())
        elif isinstance(method, link.Detach):
            self._end(method.last_loan)
        else:
            raise AmqpError(Code.COMMAND_INVALID, f"unexpected {method.NAME}")

    def drained(self) -> None:
        if self._stalled:
            self._stalled = False
            for demand in self._demands.values():
                if demand.consumer is not None:
                    demand.consumer.queue.credit(demand.consumer)

    def closed(self) -> None:
        if self.borrower:
            log.info("the link from %s has ended", self.borrower)
        self._end(self._last_loan)

    def has_room(self) -> bool:
        if self._outbox.full:
            self._stalled = True
        return not self._stalled

    def send(self, method: Method) -> None:
        self._flush()
        self._outbox.method(0, method)

    def lend(self, demand: Demand, entry: Entry, message: Message, dead_letters: bool) -> None:
        if demand.id != self._batch_subscription or dead_letters != self._batch_dead_letters:
            self._flush()
            self._batch_subscription = demand.id
            self._batch_dead_letters = dead_letters
        self._last_loan += 1
        self._loans[self._last_loan] = entry
        self._batch_bytes += write_record(self._batch, entry.returns, entry, message, self.vhost.clock.now)
        if self._batch_bytes >= _BATCH_BYTES:
            self._flush()
        else:
            self._at_end_of_turn.schedule()

    def _flush(self) -> None:
        if not self._batch:
            return
        records = b"".join(self._batch)
        self._batch = []
        self._batch_bytes = 0
        step = self._outbox.frame_max - _LEND_OVERHEAD_BYTES
        for at in range(0, len(records), step):
            more = at + step < len(records)
            piece = records[at : at + step]
            self._outbox.push(
                0,
                link.Lend(
                    subscription=self._batch_subscription,
                    more=more,
                    dead_letters=self._batch_dead_letters,
                    records=piece,
                ),
            )

    def _demand(self, subscription: int) -> Demand:
        demand = self._demands.get(subscription)
        if demand is None:
            raise AmqpError(Code.COMMAND_INVALID, f"unknown subscription {subscription}")
        return demand

    def _want(self, want: link.Want) -> None:
        if want.subscription in self._demands:
            raise AmqpError(Code.COMMAND_INVALID, f"subscription {want.subscription} is in use")
        if len(self._demands) >= MAX_SUBSCRIPTIONS:
            raise AmqpError(Code.RESOURCE_ERROR, f"a link may want at most {MAX_SUBSCRIPTIONS} queues")
        demand = self._demands[want.subscription] = Demand(self, want)
        self._site.demands.setdefault(demand.queue_name, {})[demand] = None
        log.info("%s wants queue %r", self.borrower, demand.queue_name)
        demand.connect()

    def _unwant(self, demand: Demand) -> None:
        del self._demands[demand.id]
        same_name = self._site.demands[demand.queue_name]
        del same_name[demand]
        if not same_name:
            del self._site.demands[demand.queue_name]
        demand.disconnect()

    def _credit(self, demand: Demand, count_limit: int, byte_limit: int) -> None:
        consumer = demand.consumer
        if consumer is not None:
            if consumer.has_credit():
                consumer.active_at = self.vhost.clock.now
            consumer.queue.credit(consumer)
        demand.count_limit = count_limit
        demand.byte_limit = byte_limit

    def _settle(self, first: int, count: int, outcome: int) -> None:
        for loan in range(first, first + count):
            entry = self._loans.pop(loan, None)
            if entry is None:
                raise AmqpError(Code.COMMAND_INVALID, f"unknown loan {loan}")
            holder = entry.holder
            if holder is not None and holder.queue.lending is not None:
                holder.queue.lending.settled(holder, outcome)
            entry.holder = None
            entry.settle(outcome)

    def _end(self, last_received: int) -> None:
        """Take every loan back. Those that the borrower may have received come back flagged."""
        self._batch = []
        self._batch_bytes = 0
        for demand in list(self._demands.values()):
            self._unwant(demand)
        for loan in list(self._loans):
            self._settle(loan, 1, INTERRUPT if loan <= last_received else GIVE_BACK)
