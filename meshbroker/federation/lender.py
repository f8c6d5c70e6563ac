"""The home's end of a link's session: it lends what the borrower wants, and applies its orders."""

import logging
from typing import TYPE_CHECKING, Final

from meshbroker.broker.access import Access
from meshbroker.broker.clock import Chore, Timer
from meshbroker.broker.entry import Entry
from meshbroker.broker.message import ACK, GIVE_BACK, INTERRUPT, REJECT, Message
from meshbroker.broker.records import write_record
from meshbroker.broker.vhost import VirtualHost
from meshbroker.federation import methods as link
from meshbroker.federation.absences import CUT, PAUSED, SILENT, STOPPED
from meshbroker.federation.buffer import Buffer, buffer_name
from meshbroker.federation.demand import Demand, LinkConsumer
from meshbroker.federation.interests import decode_interest
from meshbroker.federation.pieces import PIECE_BYTES, split
from meshbroker.federation.places import place_of
from meshbroker.federation.reply_inbox import ReplyInbox
from meshbroker.federation.reply_routes import ReplyRoute
from meshbroker.federation.settlements import read_runs
from meshbroker.wire import properties as props
from meshbroker.wire.endpoint import Endpoint
from meshbroker.wire.errors import AmqpError, Code
from meshbroker.wire.methods import Method

if TYPE_CHECKING:
    from meshbroker.federation.site import Site

log: Final = logging.getLogger("meshbroker")

MAX_SUBSCRIPTIONS: Final = 100_000
_BATCH_BYTES: Final = 96 << 10


class Lender:
    def __init__(
        self, site: "Site", key: tuple[str, str, str, str], attach: link.Attach, access: Access
    ) -> None:
        self.site = site
        self.vhost: VirtualHost = site.vhost
        self.key = key
        self.access = access
        self.borrower: str = attach.node
        self.place = place_of(attach.node, attach.vhost)
        self.reply_identity = f"{access.user}\0{attach.node}"
        self.session = site.vhost.broker.token()
        self.attached_as = (0, 0)  # the boot and the attempt of the newest attach
        self.endpoint: Endpoint | None = None  # None during a cut
        self.since = site.vhost.clock.now  # when that last changed
        self.absence = CUT  # why there is no connection
        self.buffer_name = buffer_name(attach.node, attach.vhost, site.vhost.name)
        self.buffer: Buffer | None = None
        self.demands: dict[int, Demand] = {}
        self.loans: dict[int, Entry] = {}
        self.lent = 0
        self._reply_routes: dict[int, ReplyRoute] = {}
        self._replies = ReplyInbox(self)
        self._last_loan = 0
        self._orders = 0
        self._ended = False
        self._stalled = False
        self._batch: list[bytes] = []
        self._batch_bytes = 0
        self._batch_subscription = 0
        self._batch_dead_letters = False
        self._at_end_of_turn = Chore(site.vhost.clock.last, self._flush)
        self._grace = Timer(site.vhost.clock, self._grace_over)

    @property
    def vouched_name(self) -> str:
        """The borrower's name if its login vouches for that, or else nothing."""
        return self.borrower if self.access.vouches_for(self.borrower) else ""

    # The session's life

    def connect(self, endpoint: Endpoint, last_received: int) -> None:
        self._grace.cancel()
        self._take_back_unreceived(last_received)
        self.endpoint = endpoint
        self.absence = CUT
        self.site.absences.forget(self.borrower)
        self.site.agent.refusals.forget(self.borrower)
        self.since = self.vhost.clock.now
        grace_ms = int(self.vhost.broker.settings.limits.grace_s * 1000)
        self.send(link.AttachOk(session=self.session, orders=self._orders, grace_ms=grace_ms))
        self._replies.repeat()

    def fence(self) -> None:
        """Nothing more from the present connection counts."""
        endpoint = self.endpoint
        self._disconnect()
        if endpoint is not None:
            endpoint.lost("")

    def cut_off(self) -> None:
        self.fence()
        self.cut()

    def cut(self) -> None:
        if self.endpoint is not None and self.endpoint.silent:
            self.absence = SILENT
        self._disconnect()
        if self.vhost.stopping:
            self.end()
        elif not self._ended:
            grace_s: float = self.vhost.broker.settings.limits.grace_s
            log.info(
                "the link from %s is cut; %d loans wait %g s for it", self.borrower, len(self.loans), grace_s
            )
            self._grace.after(grace_s)

    def end(self) -> None:
        """Take every loan back, flagged."""
        if self._ended:
            return
        self._ended = True
        self._grace.cancel()
        self._disconnect()
        log.info("the link from %s has ended; %d loans come back, flagged", self.borrower, len(self.loans))
        for loan in list(self.loans):
            self._settle(loan, INTERRUPT)
        self.site.lender_ended(self)

    def _grace_over(self) -> None:
        log.warning("%s did not come back within limits.grace_s", self.borrower)
        self.end()

    def _disconnect(self) -> None:
        if self.endpoint is not None:
            self.since = self.vhost.clock.now
        self.endpoint = None
        self._stalled = False
        self._batch = []
        self._batch_bytes = 0
        for demand in list(self.demands.values()):
            self._unwant(demand)
        if self.buffer is not None:
            self.buffer.disconnect()
            self.buffer = None

    def _take_back_unreceived(self, last_received: int) -> None:
        for loan in [loan for loan in self.loans if loan > last_received]:
            self._settle(loan, GIVE_BACK)
        self._last_loan = min(self._last_loan, last_received)

    # From the borrower

    def handle(self, method: Method) -> None:
        if isinstance(method, link.Settle):
            self._orders += 1
            for first, count, outcome in read_runs(method.runs):
                for loan in range(first, first + count):
                    self._settle(loan, outcome)
        elif isinstance(method, link.Credit):
            self._demand(method.subscription).credit(method.count_limit, method.byte_limit)
        elif isinstance(method, link.Reply):
            self._orders += 1
            self._replies.receive(method)
        elif isinstance(method, link.Want):
            self._want(method)
        elif isinstance(method, link.Unwant):
            demand = self._demand(method.subscription)
            self._log_demand(demand, "no longer wants")
            self._unwant(demand)
        elif isinstance(method, link.Audience):
            self._demand(method.subscription).recount(method.consumers)
        elif isinstance(method, link.Ask):
            self.site.surveys.answer(self, method)
        elif isinstance(method, link.Ping):
            self.send(link.Pong(orders=self._orders))
        elif isinstance(method, link.Export):
            self.buffer = self.site.buffers.open(self, method.max_hops, method.token)
            self.site.reconnect_demands(self.buffer_name)
        elif isinstance(method, link.Bind):
            if self.buffer is not None:
                self.buffer.bind(method.interest, method.hops)
            elif method.hops:
                exchange = decode_interest(method.interest).exchange
                self.send(link.ExchangeStatus(exchange=exchange, status=link.NOT_LENT))
        elif isinstance(method, link.Sync):
            self._sync()
        elif isinstance(method, link.Detach):
            self._take_back_unreceived(method.last_loan)
            self.absence = STOPPED if method.final else PAUSED if method.paused else CUT
            if method.final:
                self.end()
            else:
                self.cut()
        else:
            raise AmqpError(Code.COMMAND_INVALID, f"unexpected {method.NAME}")

    def _demand(self, subscription: int) -> Demand:
        demand = self.demands.get(subscription)
        if demand is None:
            raise AmqpError(Code.COMMAND_INVALID, f"unknown subscription {subscription}")
        return demand

    def _want(self, want: link.Want) -> None:
        if want.subscription in self.demands or not 0 < len(want.path) <= 255:
            raise AmqpError(Code.COMMAND_INVALID, f"subscription {want.subscription} is in use or malformed")
        if len(self.demands) >= MAX_SUBSCRIPTIONS:
            raise AmqpError(Code.RESOURCE_ERROR, f"a link may want at most {MAX_SUBSCRIPTIONS} queues")
        demand = self.demands[want.subscription] = Demand(self, want)
        self.site.demands.setdefault(demand.queue_name, {})[demand] = None
        self._log_demand(demand, "wants")
        demand.connect()

    def _unwant(self, demand: Demand) -> None:
        del self.demands[demand.id]
        same_name = self.site.demands[demand.queue_name]
        del same_name[demand]
        if not same_name:
            del self.site.demands[demand.queue_name]
        demand.disconnect()

    def _log_demand(self, demand: Demand, verb: str) -> None:
        if not demand.brief:
            through = f" through {self.borrower}" if len(demand.path) > 1 else ""
            log.info("%s %s queue %r%s", next(iter(demand.path)), verb, demand.queue_name, through)

    def _sync(self) -> None:
        endpoint = self.endpoint

        def committed() -> None:
            if self.endpoint is endpoint:
                self.send(link.SyncOk())

        if self.buffer is None:
            committed()
        else:
            self.buffer.sweep()
            self.vhost.journal.when_committed(self.vhost.journal.ticket, committed)

    def _settle(self, loan: int, outcome: int) -> None:
        entry = self.loans.pop(loan, None)
        if entry is None:
            raise AmqpError(Code.COMMAND_INVALID, f"unknown loan {loan}")
        if self._reply_routes:
            route = self._reply_routes.pop(loan, None)
            if route is not None:
                route.close()
        holder = entry.holder
        entry.holder = None
        if isinstance(holder, LinkConsumer) and holder.queue.lending is not None:
            holder.queue.lending.settled(holder, outcome)
            if outcome in (ACK, REJECT):
                holder.consumed += 1
        entry.settle(outcome)

    # To the borrower

    def has_room(self) -> bool:
        if self.endpoint is None:
            return False
        if self.endpoint.outbox.full:
            self._stalled = True
        return not self._stalled

    def drained(self) -> None:
        if self._stalled:
            self._stalled = False
            for demand in self.demands.values():
                if demand.consumer is not None:
                    demand.consumer.queue.credit(demand.consumer)

    def send(self, method: Method) -> None:
        if self.endpoint is not None:
            self._flush()
            self.endpoint.outbox.method(0, method)

    def lend(self, demand: Demand, entry: Entry, message: Message, dead_letters: bool) -> None:
        if demand.id != self._batch_subscription or dead_letters != self._batch_dead_letters:
            self._flush()
            self._batch_subscription = demand.id
            self._batch_dead_letters = dead_letters
        self.lent += 1
        self._last_loan += 1
        self.loans[self._last_loan] = entry
        name = props.text(message.properties, props.REPLY_TO)
        if name:
            self._reply_routes[self._last_loan] = self.site.replies.lent.open(name, self.reply_identity)
        self._batch_bytes += write_record(self._batch, entry.returns, entry, message, self.vhost.clock.now)
        if self._batch_bytes >= _BATCH_BYTES:
            self._flush()
        else:
            self._at_end_of_turn.schedule()

    def _flush(self) -> None:
        if not self._batch or self.endpoint is None:
            return
        records = b"".join(self._batch)
        self._batch = []
        self._batch_bytes = 0
        for piece, more in split(records, PIECE_BYTES):
            lend = link.Lend(
                subscription=self._batch_subscription,
                more=more,
                dead_letters=self._batch_dead_letters,
                records=piece,
            )
            self.endpoint.outbox.push(0, lend)
