"""The borrower's end of a link's sessions: wants, credit and orders go out, loans come in."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Final

from meshbroker.broker.base.clock import NEVER, Chore, Timer
from meshbroker.broker.base.message import ACK, GIVE_BACK, Entry, Message, evict
from meshbroker.broker.storage.records import RecordReader
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.borrow.source import Loan, LoanSource
from meshbroker.federation.borrow.want import OutgoingWant
from meshbroker.federation.protocol import methods as protocol
from meshbroker.federation.protocol.compression import FEATURE, carried_bytes
from meshbroker.federation.protocol.enquiries import Awaited, Enquiry
from meshbroker.federation.protocol.flow import MOST_STREAMS, Arrivals
from meshbroker.federation.protocol.loans import NO_MESSAGE, LoanTerms, Settlements, read_runs
from meshbroker.federation.protocol.methods import Status
from meshbroker.federation.protocol.pieces import MOST_BYTES, Joiner
from meshbroker.federation.protocol.places import sum_of
from meshbroker.federation.protocol.questions import Answer, Question, read_reports
from meshbroker.federation.replies.outbox import ReplyOutbox
from meshbroker.federation.upstreams.node.claims import Claims, reclaims_of
from meshbroker.federation.upstreams.node.lease import SoleLease
from meshbroker.federation.upstreams.node.orders import Orders
from meshbroker.log import log
from meshbroker.wire.amqp091.frames import FrameWriter
from meshbroker.wire.amqp091.methods import Method
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import to_bytes
from meshbroker.wire.values.tables import Table

_MANY_UNKEPT: Final = 4096
_EVERY_ORDER: Final = 1 << 60
_MOST_QUESTIONS: Final = 4096
_NOTICE_S: Final = 15.0  # the home may notice a cut this much later than the borrower does
_FIRST_LOAN: Final = 1 << 40  # lower numbers are for what a relay reclaims after its own restart


class BorrowSession(LoanSource):
    """It lasts as long as its link. When the home has a new session for it, it reclaims its loans."""

    def __init__(
        self, link: Link, awaits_claims: Callable[[Link], bool], heir: Callable[[str], None]
    ) -> None:
        super().__init__()
        self._ended = False
        self._link = link
        self._awaits_claims = awaits_claims
        self._heir = heir
        self._clock = link.clock
        self._memory = link.context.token()
        self._session = ""
        self._writer: FrameWriter | None = None  # while attached
        self._attaching: FrameWriter | None = None
        self._wants: dict[int, OutgoingWant] = {}
        self._last_want = 0
        self._last_loan = _FIRST_LOAN
        self._last_passed_on = 0
        self._reclaiming = False  # the home has yet to hear that there are no more claims
        self._claims = Claims()
        self._lease = SoleLease(self._clock, self._ping_for_lease, self._lease_lapsed)
        self._joiner = Joiner(MOST_BYTES)
        self._settlements = Settlements()
        self._orders = Orders(self._clock, link.compression)
        self._replies: ReplyOutbox = ReplyOutbox(self._orders.add, self._send_replies)
        self._arrivals = Arrivals(link.context, self._send)
        self._syncs: deque[Callable[[], None]] = deque()
        self._questions: dict[int, Question] = {}
        self._last_question = 0
        self._enquiries = Awaited(link.here, link.name)
        self._at_end_of_turn = Chore(self._clock.last, self._flush)
        self._grace_s = link.context.limits.grace_s  # until the home has said its own
        self._grace = Timer(self._clock, self._grace_over)
        self._grace.after(self._grace_s + _NOTICE_S)

    @property
    def busy(self) -> bool:
        return not self.lapsed and bool(
            self._claims.open or self._claims.unkept or self._orders.unapplied or len(self._replies)
        )

    # The session's life

    def attach(self, writer: FrameWriter) -> None:
        context = self._link.context
        self._attaching = writer
        self._orders.pinged_at = self._clock.now
        self._joiner = Joiner(MOST_BYTES)
        self._arrivals = Arrivals(context, self._send)
        self._link.compression.agree(self._link.settings.compress)
        attach = protocol.Attach(
            node=context.name,
            vhost=self._link.vhost.name,
            store_id=context.boot.store_id,
            boots=context.boot.number,
            attempt=context.next_number(),
            memory=self._memory,
            session=self._session,
            last_loan=self._last_loan,
            features=self._link.compression.features,
        )
        writer.method(0, attach)

    def disconnected(self, goodbye: bool, final: bool) -> None:
        wants, self._wants = self._wants, {}
        for want in wants.values():
            want.closed()
        if self._writer is not None:
            if goodbye:
                while final and self._replies.send_some(MOST_STREAMS):  # it is their last chance
                    pass
                self._flush()
                self._writer.method(
                    0, protocol.Detach(last_loan=self._last_loan, final=final, paused=self._link.paused)
                )
            self._grace.after(self._grace_s + _NOTICE_S)
        self._writer = self._attaching = None
        self._orders.disconnect()
        self._arrivals.close()
        syncs, self._syncs = self._syncs, deque()
        for done in syncs:
            done()
        questions, self._questions = self._questions, {}
        for question in questions.values():
            question.done()
        self._enquiries.cut()
        if final:
            self._lapse()

    def end(self) -> None:
        """Nobody is left to settle with."""
        self._lapse()
        self._void(list(self._claims.open.values()))
        self._ended = True
        self._orders.release_listeners(_EVERY_ORDER)

    def _lapse(self) -> None:
        self.lapsed = True
        self._session = ""
        self._grace.cancel()
        self._orders.unapplied.clear()
        self._replies.refuse_all()

    def _grace_over(self) -> None:
        if self._attaching is None:
            self._lapse()
        else:
            self._grace.after(1.0)

    def _on_attached(self, attached: protocol.AttachOk) -> None:
        writer = self._attaching
        if writer is None:
            raise AmqpError(Code.COMMAND_INVALID, "a second link.attach-ok")
        self._attaching = None
        self._link.compression.agree(self._link.compression.on and FEATURE in attached.features)
        if attached.session != self._session:
            self._begin(attached.session)
        self.lapsed = self._ended = False
        self._grace_s = attached.grace_ms / 1000
        self._lease.limit(self._grace_s, False)
        self._grace.cancel()
        self._writer = writer
        self._on_pong(attached.orders)
        self._orders.connect(writer)
        self._send_replies()
        if self._claims.unkept:
            self._orders.ping_soon()
        self._link.bequests.send = self._send
        self._link.attached(self)

    def _begin(self, session: str) -> None:
        self._session = session
        self._settlements = Settlements()
        self._reclaiming = self._awaits_claims(self._link)
        self._orders.restart([*self._claims.reclaim(), protocol.Reclaimed(more=self._reclaiming)])
        self._claims.ordered(self._orders.count)
        self._replies.restart()

    # For a relay that has restarted

    def pass_on(self, terms: LoanTerms, identities: list[int]) -> list[Loan]:
        loans: list[Loan] = []
        for identity in identities:
            self._last_passed_on += 1
            loan = Loan(NO_MESSAGE, self, self._last_passed_on, self._clock.now, terms)
            loan.message = None
            loan.identify(identity)
            self._claims.add(loan)
            loans.append(loan)
        for order in reclaims_of(loans):
            self._orders.add(order)
        return loans

    def review_reclaiming(self) -> None:
        if self._reclaiming and not self._awaits_claims(self._link):
            self._reclaiming = False
            self._flush()
            self._orders.add(protocol.Reclaimed(more=False))

    # To the home

    def want(self, want: OutgoingWant) -> None:
        self._last_want = self._last_want % 0xFFFFFFFF + 1
        want.id = self._last_want
        self._wants[want.id] = want
        audience = want.audience
        method = protocol.Want(
            want=want.id,
            queue=audience.queue_name,
            origin=audience.origin,
            holder=audience.holder,
            path=audience.path | {self._link.here: audience.stays},
            biased_priority=min(want.priority, audience.priority) + protocol.PRIORITY_BIAS,
            overflow=self._link.settings.overflow,
            sole=audience.sole,
            brief=audience.brief,
            pooled=audience.pooled,
            selector=to_bytes(audience.selector),
        )
        self._send(method)

    def unwant(self, want: OutgoingWant) -> None:
        del self._wants[want.id]
        self._send(protocol.Unwant(want=want.id, last_loan=self._last_loan))

    def rewind(self, want: OutgoingWant) -> None:
        want.rewinds += 1
        self._flush()
        self._send(protocol.Rewind(want=want.id, last_loan=self._last_loan))

    def credit(self, want: OutgoingWant, count: int, room_bytes: int) -> None:
        if _differs(want.count_limit - want.received, count) or _differs(
            want.byte_limit - want.received_bytes, room_bytes
        ):
            self._flush()  # what was given back must be in its place before the home lends more
            count_limit = want.count_limit = want.received + count
            byte_limit = want.byte_limit = want.received_bytes + room_bytes
            self._send(protocol.Credit(want=want.id, count_limit=count_limit, byte_limit=byte_limit))

    def recount(self, want: OutgoingWant) -> None:
        self._send(protocol.ConsumerCount(want=want.id, consumers=want.consumers))

    def ask(self, question: Question) -> None:
        if len(self._questions) >= _MOST_QUESTIONS:
            question.done()
            return
        self._last_question += 1
        self._questions[self._last_question] = question
        ask = protocol.Ask(
            question=self._last_question,
            question_id=question.id,
            queues=dict.fromkeys(question.names, True),
            origin=question.origin,
            path=question.path | {self._link.here: True},
            biased_priority=question.priority + protocol.PRIORITY_BIAS,
            overflow=self._link.settings.overflow,
        )
        self._send(ask)

    def enquire(self, enquiry: Enquiry) -> None:
        method = self._enquiries.add(enquiry)
        if method is not None:
            self._send(method)

    def settle(self, loan: int, outcome: int) -> None:
        if self._claims.close(loan, outcome):
            self._settlements.add(loan, outcome)
            self._at_end_of_turn.schedule()

    def annotate(self, loan: int, notes: bytes) -> None:
        if self._claims.annotate(loan, notes):
            self._orders.add(protocol.Annotate(loan=loan, notes=notes))

    def ack_after_replies(self, loan: int, name: str) -> None:
        self._replies.follow(name, partial(self.settle, loan, ACK))

    def when_heard(self, callback: Callable[[], None]) -> None:
        self._replies.follow_followers(partial(self._when_applied, callback))

    def _when_applied(self, callback: Callable[[], None]) -> None:
        self._flush()
        if (self._orders.unapplied or self.lapsed) and not self._ended:
            self._orders.when_applied(callback)
        else:
            callback()

    def is_sure(self, want: OutgoingWant) -> bool:
        return self._lease.allows(want.audience, want.audience.wake)

    def reply(self, message: Message, path: Table, done: Callable[[int], None]) -> None:
        self._replies.add(message, path, done)
        self._send_replies()

    def _send_replies(self) -> None:
        flow = self._orders.flow
        while self._writer is not None and flow.has_room and self._replies.send_some(flow.streams):
            pass

    def export(self, changes: dict[bytes, int], everything: bool, done: Callable[[], None]) -> None:
        if everything:
            self._send(protocol.Export(max_hops=self._link.export_hops, token=self._link.token))
        for interest, hops in changes.items():
            self._send(protocol.Bind(interest=interest, hops=hops))
        self._send(protocol.Sync())
        self._syncs.append(done)

    def _send(self, method: Method) -> None:
        if self._writer is not None:
            self._writer.method(0, method)

    def _flush(self) -> None:
        self._orders.urgent = self._claims.unkept >= _MANY_UNKEPT
        for runs in self._settlements.take():
            self._orders.add(protocol.Settle(runs=runs))
        self._claims.ordered(self._orders.count)

    def _ping_for_lease(self) -> None:
        if self._claims.sole:
            self._orders.ping()

    # From the home

    def handle(self, method: Method) -> None:
        self._arrivals.add(carried_bytes(method))
        if isinstance(method, protocol.Compressed):
            method = self._link.compression.expand(method)
        if isinstance(method, protocol.AttachOk):
            self._on_attached(method)
        elif self._writer is None:
            raise AmqpError(Code.COMMAND_INVALID, f"{method.NAME} before link.attach-ok")
        elif isinstance(method, protocol.Lend):
            self._on_lend(method)
        elif isinstance(method, protocol.Piece):
            self._on_piece(method)
        elif isinstance(method, protocol.Received):
            self._orders.flow.received(method)
            self._orders.ping()  # so that what has arrived can be forgotten
            self._send_replies()
        elif isinstance(method, protocol.WantStatus | protocol.Recall | protocol.RewindOk):
            want = self._wants.get(method.want)
            if want is None:
                return  # it crossed our unwant
            if isinstance(method, protocol.WantStatus):
                want.report(Status(method.status), method.backlog, method.single_active, method.grouped)
            elif isinstance(method, protocol.Recall):
                want.recalled()
            elif want.rewinds:
                want.rewinds -= 1
        elif isinstance(method, protocol.ReplyOk):
            self._replies.answered(method.reply, method.result)
        elif isinstance(method, protocol.Pong):
            self._on_pong(method.orders)
        elif isinstance(method, protocol.Kept):
            self._claims.kept(method.orders)
        elif isinstance(method, protocol.Revoke):
            self._on_revoke(method)
        elif isinstance(method, protocol.SyncOk) and self._syncs:
            self._syncs.popleft()()
        elif isinstance(method, protocol.Tell) and method.question in self._questions:
            answer = Answer(method.place, method.alarm, read_reports(method.reports))
            answer.link = self._link.name
            self._questions[method.question].heard(answer)
        elif isinstance(method, protocol.AskOk) and method.question in self._questions:
            self._questions.pop(method.question).done()
        elif isinstance(method, protocol.EnquireOk):
            self._enquiries.hear(method)
        elif isinstance(method, protocol.BequestOk):
            self._link.bequests.hear(method)
        elif isinstance(method, protocol.Heir):
            self._heir(method.twin)
        elif isinstance(method, protocol.ExchangeStatus):
            self._link.report_exchange(method.exchange, Status(method.status))
        else:
            raise AmqpError(Code.COMMAND_INVALID, f"unexpected {method.NAME}")

    def _on_pong(self, applied: int) -> None:
        self.round_trip_s = self._orders.answered(applied)
        self._lease.renew(self._link.endpoint, self._orders.pinged_at, self._claims.sole > 0)
        self._orders.release_listeners(applied)

    def _on_lend(self, lend: protocol.Lend) -> None:
        records = self._joiner.add(lend.records, lend.more)
        if records is None:
            return
        if not records:
            raise AmqpError(Code.RESOURCE_ERROR, "a batch of loans is empty or too large")
        want = self._wants.get(lend.want)
        terms = None if want is None or want.rewinds else _terms_of(want, lend)
        if terms is not None and terms.sole:
            self._lease.limit(terms.grace_s, not self._claims.sole)
        now = self._clock.now
        reader = RecordReader(records, now)
        while (message := reader.read_checked()) is not None:
            self._last_loan += 1
            if reader.large_bytes:
                if reader.large_bytes > MOST_BYTES:
                    raise AmqpError(Code.RESOURCE_ERROR, "a loan is too large")
                message.body = self._link.context.bodies.begin(reader.large_bytes)
            if want is not None and terms is not None:
                if want.arriving is not None:
                    raise AmqpError(Code.COMMAND_INVALID, "a loan has come before the body of the last")
                loan = Loan(message, self, self._last_loan, now, terms)
                loan.identify(reader.identity)
                loan.redelivered, loan.released = reader.redelivered, reader.released
                loan.returns = reader.number
                loan.expires_at = reader.expires_at
                self._claims.add(loan)
                if reader.large_bytes:
                    want.arriving = loan
                else:
                    want.hold(loan)
                continue
            self._settlements.add(self._last_loan, GIVE_BACK)
            self._at_end_of_turn.schedule()
            if want is not None:
                want.count(message.size_bytes)
        if want is not None:
            want.audience.wake()

    def _on_piece(self, piece: protocol.Piece) -> None:
        want = self._wants.get(piece.stream)
        if want is not None:
            want.add_piece(piece.data)

    def _on_revoke(self, revoke: protocol.Revoke) -> None:
        loans: list[Loan] = []
        for first, count, _ in read_runs(revoke.runs):
            numbers = range(first, first + count) if count <= len(self._claims.open) else self._claims.open
            loans += [
                self._claims.open[n] for n in numbers if first <= n < first + count and n in self._claims.open
            ]
        if revoke.reason:
            evict(list[Entry](loans), revoke.reason)
        elif loans:
            log.warning("%s has taken back %d earlier loans to this node", self._link.name, len(loans))
            self._void(loans)

    def _void(self, loans: list[Loan]) -> None:
        """Settling them no longer counts."""
        for loan in loans:
            self.settle(loan.number, GIVE_BACK)
        self._evict_sole(loans)

    def _lease_lapsed(self) -> None:
        self._evict_sole(list(self._claims.open.values()))

    def _evict_sole(self, loans: list[Loan]) -> None:
        reason = f"the link was away too long: {self._link.name} may give this consumer's loans to another"
        sole: list[Entry] = [loan for loan in loans if loan.terms.sole]
        evict(sole, reason)


def _terms_of(want: OutgoingWant, lend: protocol.Lend) -> LoanTerms:
    key = (lend.lane, lend.via, lend.dead_letters, lend.ordered, lend.ack_timeout_ms, lend.grace_ms)
    if want.terms is None or want.terms[0] != key:
        audience = want.audience
        terms = LoanTerms(audience.queue_name, lend.lane, lend.via)
        terms.dead_letters = lend.dead_letters
        terms.ordered = lend.ordered
        terms.ack_timeout_s = lend.ack_timeout_ms / 1000 or NEVER
        terms.grace_s = lend.grace_ms / 1000
        terms.origin = audience.origin
        terms.holder = audience.holder
        terms.sole = audience.sole and audience.queue_name != ""
        terms.path_sum = sum_of(audience.path)
        want.terms = (key, terms)
    return want.terms[1]


def _differs(current: int, wanted: int) -> bool:
    """A small change of credit is not worth a frame."""
    return abs(max(current, 0) - wanted) > wanted // 8
