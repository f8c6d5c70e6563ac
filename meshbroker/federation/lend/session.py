"""The home's end of a link's sessions: it lends what the borrower wants, and applies its orders."""

import logging
from typing import TYPE_CHECKING, Final

from meshbroker.auth.access import Access
from meshbroker.broker.base.clock import Timer
from meshbroker.broker.base.entry import Entry
from meshbroker.broker.base.message import INTERRUPT, Message
from meshbroker.broker.queues.loan_book import RELAYED, Signer
from meshbroker.broker.vhost import VirtualHost
from meshbroker.config.settings import PermissionSettings
from meshbroker.federation.borrow.interests import decode_interest
from meshbroker.federation.exchanges.buffer import Buffer, buffer_name
from meshbroker.federation.lend.absences import CUT, PAUSED, SILENT, STOPPED
from meshbroker.federation.lend.batches import Batches
from meshbroker.federation.lend.loans import Loans
from meshbroker.federation.lend.reclaiming import hold_back, reclaim, tidy_books
from meshbroker.federation.lend.reply_inbox import ReplyInbox
from meshbroker.federation.lend.want import Demand, LinkConsumer
from meshbroker.federation.protocol import methods as link
from meshbroker.federation.protocol.places import checked_path, place_of
from meshbroker.federation.protocol.settlements import read_runs
from meshbroker.federation.upstreams.node.lease import LEAST_GRACE_S
from meshbroker.wire.amqp091.methods import Method
from meshbroker.wire.endpoint import Endpoint
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.tables import Table

if TYPE_CHECKING:
    from meshbroker.federation.vhost import Site

log: Final = logging.getLogger("meshbroker")

MAX_SUBSCRIPTIONS: Final = 100_000
_READ_BACK_S: Final = 0.005
_MOST_COMPLAINTS: Final = 1000


class Lender:
    """`key` is the user, and the borrower's name, virtual host and store."""

    def __init__(self, site: "Site", key: tuple[str, str, str, str], memory: str) -> None:
        self.site = site
        self.vhost: VirtualHost = site.vhost
        self.key = key
        self.signer = Signer([key[0], key[1], key[2], key[3]], memory)
        self.access = Access(key[0], PermissionSettings(site.vhost.name))  # no rights until it attaches
        self.borrower: str = key[1]
        self.place = place_of(key[1], key[2])
        self.reply_identity = f"{key[0]}\0{self.place}"
        self.session = ""
        self.attached_as = (0, 0)  # the boot and the attempt of the newest attach
        self.endpoint: Endpoint | None = None  # None during a cut
        self.since = site.vhost.clock.now  # when that last changed
        self.absence = CUT  # why there is no connection
        self.buffer_name = buffer_name(key[1], key[2], site.vhost.name)
        self.buffer: Buffer | None = None
        self.demands: dict[int, Demand] = {}
        self.lent = 0
        self._orders = 0
        self._orders_to_keep = 0  # as of the last ping
        self._keeping = False
        self._ended = False
        self._stalled = False
        self._complaints: dict[str, str] = {}  # by queue
        self._grace = Timer(site.vhost.clock, self._grace_over)
        self._greeting = Timer(site.vhost.clock, self._greet)
        self._reclaiming = Timer(site.vhost.clock, self._reclaiming_over)
        self.loans: Loans = Loans(self)
        self._batches: Batches = Batches(self)
        self._replies: ReplyInbox = ReplyInbox(self)

    @property
    def vouched_name(self) -> str:
        """The borrower's name if its login vouches for that, or else nothing."""
        return self.borrower if self.access.vouches_for(self.borrower) else ""

    def vouch(self, path: Table) -> Table:
        """A path says of each place whether the next could vouch for it. This node judges the last."""
        if not path or list(path)[-1] != self.place or self.site.place in path:
            raise AmqpError(Code.COMMAND_INVALID, f"a path must end at {self.place}, and not have been here")
        return checked_path(path) | {self.place: bool(path[self.place]) and self.vouched_name != ""}

    def complain(self, queue_name: str, complaint: str) -> None:
        if self._complaints.get(queue_name) != complaint and len(self._complaints) < _MOST_COMPLAINTS:
            self._complaints[queue_name] = complaint
            log.warning("%s wants queue %r, but %s", self.borrower, queue_name, complaint)

    # The session's life

    def connect(self, endpoint: Endpoint, attach: link.Attach) -> None:
        self._grace.cancel()
        if attach.session and attach.session == self.session:
            log.info("%s has resumed its link to this node", self.borrower)
            self.loans.take_back_unreceived(attach.last_loan)
        else:
            log.info("%s has linked to this node", self.borrower)
            self._close_session(attach.memory)
            self.session = self.vhost.broker.token()
            self.loans.last = attach.last_loan
        self.endpoint = endpoint
        self.absence = CUT
        self.site.absences.forget(self.borrower)
        self.site.agent.refusals.forget(self.borrower)
        self.since = self.vhost.clock.now
        if self.signer.awaited_by:
            self._reclaiming.after(self._grace_s())
        self._greet()

    def change_user(self, user: str) -> None:
        before = self.reply_identity
        self.key = (user, self.key[1], self.key[2], self.key[3])
        self.signer.names[0] = user
        self.reply_identity = f"{user}\0{self.place}"
        self.site.replies.lent.requalify(before, self.reply_identity)
        for book in self.signer.books:
            book.save()

    def expel(self) -> None:
        """Its user is gone, so it will not be back to settle anything."""
        reason = f"{self.vhost.broker.name} has removed the link's user, and takes its loans back"
        self.loans.revoke(list(self.loans.open.values()), reason)
        self.loans.take_back_revoked()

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
        if not self._ended:
            if not self.vhost.stopping:
                count = len(self.loans)
                log.info(
                    "the link from %s is cut; %d loans wait %g s for it",
                    self.borrower,
                    count,
                    self._grace_s(),
                )
            self.wait()
        self.site.agent.lender_left()

    def wait(self) -> None:
        self._grace.after(self._grace_s())

    def end(self) -> None:
        """Take every loan back, flagged."""
        if self._ended:
            return
        self._ended = True
        self._grace.cancel()
        self._disconnect()
        log.info("the link from %s has ended; %d loans come back, flagged", self.borrower, len(self.loans))
        for number in list(self.loans.open):
            self.loans.settle(number, INTERRUPT)
        self.loans.forget()
        for book in list(self.signer.books):
            book.strike(self.signer)
        self.site.lender_ended(self)

    def seal(self) -> None:
        tidy_books(self, self._keeping)

    def _close_session(self, memory: str) -> None:
        hold_back(self, memory)
        self.session = ""
        self._orders = self._orders_to_keep = 0
        self._replies.close()
        self._replies = ReplyInbox(self)

    def _greet(self) -> None:
        if any(book.reading for book in self.signer.awaited_by):
            self._greeting.after(_READ_BACK_S)
            return
        grace_ms = int(self.vhost.broker.settings.limits.grace_s * 1000)
        self.send(link.AttachOk(session=self.session, orders=self._orders, grace_ms=grace_ms, features={}))
        self.loans.repeat()
        self._replies.repeat()
        self.site.deleted.review.schedule()

    def _grace_s(self) -> float:
        grace_s: float = self.vhost.broker.settings.limits.grace_s
        if grace_s < LEAST_GRACE_S and (
            any(book.awaits_sole() for book in self.signer.awaited_by)
            or any(
                e.holder is not None and e.holder.sole and e.holder.booked for e in self.loans.open.values()
            )
        ):
            return LEAST_GRACE_S
        return grace_s

    def _grace_over(self) -> None:
        if self.site.agent.stopping:
            return  # the absence is this node's doing, and the grace starts afresh with its next boot
        log.warning("%s did not come back within limits.grace_s", self.borrower)
        self.end()

    def _reclaiming_over(self) -> None:
        for book in self.signer.awaited_by:
            book.doubt()
        self._reclaimed(False)

    def _reclaimed(self, more: bool) -> None:
        for book in list(self.signer.awaited_by):
            if not (more and book.uses[self.signer] & RELAYED):
                book.release(self.signer)
        self.site.review_reclaiming()

    def _disconnect(self) -> None:
        if self.endpoint is not None:
            self.since = self.vhost.clock.now
        self.endpoint = None
        self._stalled = False
        self._greeting.cancel()
        self._reclaiming.cancel()
        self._batches.drop()
        for demand in list(self.demands.values()):
            self._unwant(demand)
        if self.buffer is not None:
            self.buffer.disconnect()
            self.buffer = None

    # From the borrower

    def handle(self, method: Method) -> None:
        if isinstance(method, link.Settle):
            self._orders += 1
            for first, count, outcome in read_runs(method.runs):
                for loan in range(first, first + count):
                    self.loans.settle(loan, outcome)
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
            demand.rewind(method.last_loan)
            self._unwant(demand)
        elif isinstance(method, link.Rewind):
            self.send(link.RewindOk(subscription=method.subscription))
            self._demand(method.subscription).rewind(method.last_loan)
        elif isinstance(method, link.Audience):
            self._demand(method.subscription).recount(method.consumers)
        elif isinstance(method, link.Ask):
            self.site.surveys.answer(self, method)
        elif isinstance(method, link.Ping):
            self.send(link.Pong(orders=self._orders))
            self._orders_to_keep = self._orders
            self.keep()
        elif isinstance(method, link.Reclaim):
            self._orders += 1
            reclaim(self, method)
        elif isinstance(method, link.Reclaimed):
            self._orders += 1
            self._reclaimed(method.more)
        elif isinstance(method, link.Export):
            self.buffer = self.site.buffers.open(self, method.max_hops, method.token)
            self.site.reconnect_demands(self.buffer_name)
        elif isinstance(method, link.Bind):
            if self.buffer is not None:
                self.buffer.bind(method.interest, method.hops)
            elif method.hops:
                exchange = decode_interest(method.interest).exchange
                self.send(link.ExchangeStatus(exchange=exchange, status=self.site.buffers.refusal(self)))
        elif isinstance(method, link.Sync):
            self._sync()
        elif isinstance(method, link.Detach):
            self._detach(method)
        else:
            raise AmqpError(Code.COMMAND_INVALID, f"unexpected {method.NAME}")

    def _detach(self, detach: link.Detach) -> None:
        self.loans.take_back_unreceived(detach.last_loan)
        self.absence = STOPPED if detach.final else PAUSED if detach.paused else CUT
        if detach.final:
            self._close_session("")
        if (detach.final and not self.signer.awaited_by) or self.access.revoked:
            self.end()
        else:
            self.cut()

    def keep(self) -> None:
        """Say when the orders before the last ping would survive a crash here. Settled books then close."""
        if self.endpoint is None or self._keeping:
            return
        self._keeping = True
        journal = self.vhost.journal
        endpoint, orders, sources = self.endpoint, self._orders_to_keep, self.loans.take_sources()
        settled = self.site.deleted.settled()

        def step() -> None:
            if sources:
                sources.pop().when_heard(step)
                return
            self._keeping = False
            for book in settled:
                if self.signer in book.uses:
                    book.strike(self.signer)
            self.site.deleted.review.schedule()
            if self.endpoint is endpoint and orders:  # with none, it may not have been greeted yet
                self.send(link.Kept(orders=orders))
            if self.endpoint is not endpoint or self._orders_to_keep != orders:
                self.keep()

        if journal.settled:
            step()
        else:
            journal.when_committed(journal.ticket, step)

    def _demand(self, subscription: int) -> Demand:
        demand = self.demands.get(subscription)
        if demand is None:
            raise AmqpError(Code.COMMAND_INVALID, f"unknown subscription {subscription}")
        return demand

    def _want(self, want: link.Want) -> None:
        if want.subscription in self.demands:
            raise AmqpError(Code.COMMAND_INVALID, f"subscription {want.subscription} is in use")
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
            self._batches.flush()
            self.endpoint.outbox.method(0, method)

    def lend(self, consumer: LinkConsumer, entry: Entry, message: Message) -> int:
        """Returns the loan's number."""
        self.lent += 1
        self.loans.last += 1
        self.loans.add(self.loans.last, entry, message)
        self._batches.add(consumer, entry, message)
        return self.loans.last
