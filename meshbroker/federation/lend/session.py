"""The home's end of a link's sessions: it lends what the borrower wants, and applies its orders."""

from typing import TYPE_CHECKING, Final

from meshbroker.auth.access import READ, Access
from meshbroker.broker.base.clock import Timer
from meshbroker.broker.base.message import INTERRUPT, Entry, Message
from meshbroker.broker.queues.loan_book import RELAYED, BorrowerKey, Signer
from meshbroker.broker.queues.turns import Turns
from meshbroker.broker.vhost import VirtualHost
from meshbroker.config.users import PermissionSettings
from meshbroker.federation.lend.absences import Cause
from meshbroker.federation.lend.batches import Batches
from meshbroker.federation.lend.loans import Loans, holder_of
from meshbroker.federation.lend.reclaiming import hold_back, reclaim, tidy_books
from meshbroker.federation.lend.reply_inbox import ReplyInbox
from meshbroker.federation.lend.streams import Streams
from meshbroker.federation.lend.want import IncomingWant, WantConsumer
from meshbroker.federation.protocol import methods as protocol
from meshbroker.federation.protocol.compression import FEATURE, Compression, carried_bytes, source_of
from meshbroker.federation.protocol.flow import Arrivals
from meshbroker.federation.protocol.loans import LEAST_GRACE_S, read_runs
from meshbroker.federation.protocol.methods import Status
from meshbroker.federation.protocol.places import buffer_name, checked_path, names_on, place_of
from meshbroker.federation.replies.routes import ReplyRoute
from meshbroker.log import log
from meshbroker.wire.amqp091.frames import FrameWriter
from meshbroker.wire.amqp091.methods import Method
from meshbroker.wire.endpoint import Endpoint
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.tables import Table

if TYPE_CHECKING:
    from meshbroker.federation.lend.home import Home


MAX_WANTS: Final = 100_000
_READ_BACK_S: Final = 0.005
_MOST_COMPLAINTS: Final = 1000


class LendSession:
    """It lasts from the first attach until the grace after a cut is over."""

    def __init__(self, home: "Home", key: BorrowerKey, memory: str) -> None:
        self.home = home
        self.vhost: VirtualHost = home.vhost
        self.signer = Signer(key, memory)
        self.access = Access(key.user, PermissionSettings(home.vhost.name))  # no rights until it attaches
        self.borrower: str = key.node
        self.place = place_of(key.node, key.vhost)
        self.reply_identity = f"{key.user}\0{self.place}"
        self.id = ""
        self.attached_as = (0, 0)  # the boot and the attempt of the newest attach
        self.endpoint: Endpoint | None = None  # None during a cut
        self.since = home.vhost.clock.now  # when that last changed
        self.absence = Cause.CUT  # why there is no connection
        self.buffer_name = buffer_name(key.node, key.vhost, home.vhost.name)
        self.wants: dict[int, IncomingWant] = {}
        self.lent = 0
        self._orders = 0
        self._orders_to_keep = 0  # as of the last ping
        self._keeping = False
        self.turns = Turns(home.vhost.clock, self.has_room, for_bytes=True)
        self._ended = False
        self._complaints: dict[str, str] = {}  # by queue
        self._grace = Timer(home.vhost.clock, self._grace_over)
        self._greeting = Timer(home.vhost.clock, self._greet)
        self._reclaiming = Timer(home.vhost.clock, self._reclaiming_over)
        self.compression = Compression(home.vhost.context)
        self._batches: Batches = Batches(home.vhost.context, self.compression)
        self.streams: Streams = Streams(home.vhost.clock, self._batches, self._streamed, self.cut_off)
        self._arrivals = Arrivals(home.vhost.context, self.send)
        self.loans: Loans = Loans(home.vhost.clock, self.send, self.allow_reply)
        self._replies: ReplyInbox = self._new_inbox()

    @property
    def vouched_name(self) -> str:
        """The borrower's name if its login vouches for that, or else nothing."""
        return self.borrower if self.access.vouches_for(self.borrower) else ""

    def vouch(self, path: Table) -> Table:
        """A path says of each place whether the next could vouch for it. This node judges the last."""
        if not path or list(path)[-1] != self.place or self.home.links.here in path:
            raise AmqpError(Code.COMMAND_INVALID, f"a path must end at {self.place}, and not have been here")
        return checked_path(path) | {self.place: bool(path[self.place]) and self.vouched_name != ""}

    def status_of(self, queue_name: str, path: Table) -> Status:
        """What a want for that queue would be told."""
        queue, consent = self.vhost.queues.get(queue_name), self.home.consent
        if not self.access.allows(READ, queue_name):
            return Status.NOT_LENT
        if queue is None:
            return Status.MISSING
        return consent.for_queue(queue, consent.believed(self.borrower, self.vouched_name), names_on(path))

    def allow_reply(self, name: str) -> ReplyRoute:
        return self.home.links.replies.lent.open(name, self.reply_identity)

    def complain(self, queue_name: str, complaint: str) -> None:
        if self._complaints.get(queue_name) != complaint and len(self._complaints) < _MOST_COMPLAINTS:
            self._complaints[queue_name] = complaint
            log.warning("%s wants queue %r, but %s", self.borrower, queue_name, complaint)

    # The session's life

    def connect(self, writer: FrameWriter, attach: protocol.Attach) -> None:
        self._grace.cancel()
        if attach.session and attach.session == self.id:
            log.info("%s has resumed its link to this node", self.borrower)
            self.loans.take_back_unreceived(attach.last_loan)
        else:
            log.info("%s has linked to this node", self.borrower)
            self._close_session(attach.memory)
            self.id = self.vhost.context.token()
            self.loans.last = attach.last_loan
        self.endpoint = writer.endpoint
        self._batches.connect(writer)
        self.compression.agree(FEATURE in attach.features)
        self._arrivals = Arrivals(self.vhost.context, self.send)
        self.absence = Cause.CUT
        self.home.session_connected(self)
        self.since = self.vhost.clock.now
        if self.signer.awaited_by:
            self._reclaiming.after(self._grace_s())
        self._greet()

    def change_user(self, user: str) -> None:
        before = self.reply_identity
        self.signer.key = self.signer.key._replace(user=user)
        self.reply_identity = f"{user}\0{self.place}"
        self.home.links.replies.lent.requalify(before, self.reply_identity)
        for book in self.signer.books:
            book.save()

    def expel(self) -> None:
        """Its user is gone, so it will not be back to settle anything."""
        reason = f"{self.vhost.context.name} has removed the link's user, and takes its loans back"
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
            self.absence = Cause.SILENT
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
        self.home.on_disconnect()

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
        self._replies.forget_bodies()
        for book in list(self.signer.books):
            book.strike(self.signer)
        self.home.session_ended(self)

    def seal(self) -> None:
        tidy_books(self.signer, self.loans, self._keeping)

    def _close_session(self, memory: str) -> None:
        hold_back(self.signer, self.loans, memory)
        self.id = ""
        self._orders = self._orders_to_keep = 0
        self._replies.close()
        self._replies = self._new_inbox()

    def _new_inbox(self) -> ReplyInbox:
        return ReplyInbox(self.vhost, self.home.links, self.send, self.home.exports.take_back)

    def _greet(self) -> None:
        if any(book.reading for book in self.signer.awaited_by):
            self._greeting.after(_READ_BACK_S)
            return
        grace_ms = int(self.vhost.context.limits.grace_s * 1000)
        features = self.compression.features
        self.send(
            protocol.AttachOk(session=self.id, orders=self._orders, grace_ms=grace_ms, features=features)
        )
        self.loans.repeat()
        self._replies.repeat()
        self.home.deleted.review.schedule()

    def _grace_s(self) -> float:
        grace_s: float = self.vhost.context.limits.grace_s
        if grace_s < LEAST_GRACE_S and (
            any(book.awaits_sole() for book in self.signer.awaited_by)
            or any(holder_of(each).sole and holder_of(each).booked for each in self.loans.open.values())
        ):
            return LEAST_GRACE_S
        return grace_s

    def _grace_over(self) -> None:
        if self.vhost.context.stopping:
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
        self.home.review_reclaiming()

    def _disconnect(self) -> None:
        if self.endpoint is not None:
            self.since = self.vhost.clock.now
        self.endpoint = self._batches.writer = None
        self._greeting.cancel()
        self._reclaiming.cancel()
        self._batches.drop()
        self._arrivals.close()
        for want in list(self.wants.values()):
            self._unwant(want)
        self.home.exports.disconnected(self)

    # From the borrower

    def handle(self, method: Method) -> None:
        self._arrivals.add(carried_bytes(method))
        if isinstance(method, protocol.Compressed):
            method = self.compression.expand(method)
        if isinstance(method, protocol.Settle):
            self._orders += 1
            for first, count, outcome in read_runs(method.runs):
                for loan in range(first, first + count):
                    self.loans.settle(loan, outcome)
        elif isinstance(method, protocol.Credit):
            self._numbered(method.want).credit(method.count_limit, method.byte_limit)
        elif isinstance(method, protocol.Reply):
            self._orders += 1
            self._replies.receive(method, self.access, self.reply_identity)
        elif isinstance(method, protocol.Received):
            self._batches.flow.received(method)
            self.drained()
        elif isinstance(method, protocol.Piece):
            self._orders += 1
            self._replies.receive_piece(method)
        elif isinstance(method, protocol.Annotate):
            self._orders += 1
            self.loans.annotate(method.loan, method.notes)
        elif isinstance(method, protocol.Want):
            self._want(method)
        elif isinstance(method, protocol.Unwant):
            want = self._numbered(method.want)
            self._log_want(want, "no longer wants")
            want.rewind(method.last_loan)
            self._unwant(want)
        elif isinstance(method, protocol.Rewind):
            self.send(protocol.RewindOk(want=method.want))
            self._numbered(method.want).rewind(method.last_loan)
            if self.streams.by_want.pop(method.want, None) is not None:
                self._streamed(method.want)
        elif isinstance(method, protocol.ConsumerCount):
            self._numbered(method.want).recount(method.consumers)
        elif isinstance(method, protocol.Ping):
            self.send(protocol.Pong(orders=self._orders))
            self._orders_to_keep = self._orders
            self.keep()
        elif isinstance(method, protocol.Reclaim):
            self._orders += 1
            reclaim(self.signer, self.loans, method, self.home.books_named(method.queue), self.home.links)
        elif isinstance(method, protocol.Reclaimed):
            self._orders += 1
            self._reclaimed(method.more)
        elif isinstance(method, protocol.Detach):
            self._detach(method)
        else:
            raise AmqpError(Code.COMMAND_INVALID, f"unexpected {method.NAME}")

    def _detach(self, detach: protocol.Detach) -> None:
        self.loans.take_back_unreceived(detach.last_loan)
        self.absence = Cause.STOPPED if detach.final else Cause.PAUSED if detach.paused else Cause.CUT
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
        settled = self.home.deleted.settled()

        def step() -> None:
            if sources:
                sources.pop().when_heard(step)
                return
            self._keeping = False
            for book in settled:
                if self.signer in book.uses:
                    book.strike(self.signer)
            self.home.deleted.review.schedule()
            if self.endpoint is endpoint and orders:  # with none, it may not have been greeted yet
                self.send(protocol.Kept(orders=orders))
            if self.endpoint is not endpoint or self._orders_to_keep != orders:
                self.keep()

        if journal.settled:
            step()
        else:
            journal.when_committed(journal.ticket, step)

    def _numbered(self, number: int) -> IncomingWant:
        if number not in self.wants:
            raise AmqpError(Code.COMMAND_INVALID, f"unknown want {number}")
        return self.wants[number]

    def _want(self, method: protocol.Want) -> None:
        if method.want in self.wants:
            raise AmqpError(Code.COMMAND_INVALID, f"want {method.want} is in use")
        if len(self.wants) >= MAX_WANTS:
            raise AmqpError(Code.RESOURCE_ERROR, f"a link may want at most {MAX_WANTS} queues")
        want = self.wants[method.want] = IncomingWant(self, method)
        self.home.wants.setdefault(want.queue_name, {})[want] = None
        self._log_want(want, "wants")
        want.connect()

    def _unwant(self, want: IncomingWant) -> None:
        del self.wants[want.id]
        self.streams.by_want.pop(want.id, None)
        same_name = self.home.wants[want.queue_name]
        del same_name[want]
        if not same_name:
            del self.home.wants[want.queue_name]
        want.disconnect()

    def _log_want(self, want: IncomingWant, verb: str) -> None:
        if not want.brief:
            through = f" through {self.borrower}" if len(want.path) > 1 else ""
            log.info("%s %s queue %r%s", next(iter(want.path)), verb, want.queue_name, through)

    # To the borrower

    def has_room(self) -> bool:
        return self._batches.has_room

    def drained(self) -> None:
        self.streams.review()
        self.turns.review()

    def _streamed(self, want: int) -> None:
        consumer = self.wants[want].consumer
        if consumer is not None:
            consumer.queue.credit(consumer)

    def send(self, method: Method) -> None:
        self._batches.send(method)

    def lend(self, consumer: WantConsumer, entry: Entry, message: Message) -> int:
        """Returns the loan's number."""
        self.lent += 1
        self.loans.last += 1
        self.loans.add(self.loans.last, entry, message)
        self._batches.add(consumer, entry, message)
        if not isinstance(message.body, bytes):
            self.streams.add(consumer.want_id, source_of(message.address), message.body)
        return self.loans.last
