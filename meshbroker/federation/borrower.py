"""The borrower's end of a link's session: wants, credit and orders go out, loans come in."""

import logging
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from meshbroker.broker.clock import Chore, Timer
from meshbroker.broker.destination import REFUSED
from meshbroker.broker.entry import Entry
from meshbroker.broker.message import GIVE_BACK, Message
from meshbroker.broker.records import RecordReader, write_record
from meshbroker.federation import methods as link
from meshbroker.federation.findings import Answer, Question, read_findings
from meshbroker.federation.pieces import MOST_BYTES, Joiner, split
from meshbroker.federation.reply_inbox import MAX_OPEN_REPLIES
from meshbroker.federation.settlements import Settlements
from meshbroker.federation.source import Loan, Source
from meshbroker.federation.subscription import Subscription
from meshbroker.wire.errors import AmqpError, Code
from meshbroker.wire.methods import Method
from meshbroker.wire.outbox import Outbox
from meshbroker.wire.tables import Table

if TYPE_CHECKING:
    from meshbroker.federation.link import Link

log: Final = logging.getLogger("meshbroker")

_PING_EVERY_S: Final = 1.0
_ROUND_TRIP_SAMPLES: Final = 8
_MOST_QUESTIONS: Final = 4096
_NOTICE_S: Final = 15.0  # the home may notice a cut this much later than the borrower does
_REPLY_PIECE_BYTES: Final = 48 << 10  # leaves room for the longest path


class Borrower(Source):
    def __init__(self, owner: "Link") -> None:
        super().__init__()
        self.ended = False
        self._link = owner
        self._clock = owner.clock
        self._session = ""
        self._outbox: Outbox | None = None  # while attached
        self._attaching: Outbox | None = None
        self._subscriptions: dict[int, Subscription] = {}
        self._last_subscription = 0
        self._last_loan = 0
        self._joiner = Joiner(MOST_BYTES)
        self._settlements = Settlements()
        self._orders: deque[Method] = deque()  # kept until the home says that it has applied them
        self._orders_applied = 0
        self._replies: dict[int, Callable[[int], None]] = {}
        self._last_reply = 0
        self._syncs: deque[Callable[[], None]] = deque()
        self._questions: dict[int, Question] = {}
        self._last_question = 0
        self._at_end_of_turn = Chore(self._clock.last, self._flush)
        self._pinged_at = 0.0
        self._awaiting_pong = False
        self._round_trips: deque[float] = deque(maxlen=_ROUND_TRIP_SAMPLES)
        self._ping_timer = Timer(self._clock, self._ping)
        self._grace_s = 0.0
        self._grace = Timer(self._clock, self._grace_over)

    # The session's life

    def attach(self, outbox: Outbox) -> None:
        broker = self._link.site.vhost.broker
        self._attaching = outbox
        self._pinged_at = self._clock.now
        self._joiner = Joiner(MOST_BYTES)
        attach = link.Attach(
            node=broker.name,
            vhost=self._link.site.vhost.name,
            store_id=broker.boot.store_id,
            boots=broker.boot.number,
            attempt=broker.next_visit(),
            session=self._session,
            last_loan=self._last_loan,
        )
        outbox.method(0, attach)

    def disconnected(self, goodbye: bool, final: bool) -> None:
        subscriptions, self._subscriptions = self._subscriptions, {}
        for subscription in subscriptions.values():
            subscription.closed()
        if self._outbox is not None:
            if goodbye:
                self._flush()
                self._outbox.method(
                    0, link.Detach(last_loan=self._last_loan, final=final, paused=self._link.paused)
                )
            self._grace.after(self._grace_s + _NOTICE_S)
        self._outbox = self._attaching = None
        self._ping_timer.cancel()
        syncs, self._syncs = self._syncs, deque()
        for done in syncs:
            done()
        questions, self._questions = self._questions, {}
        for question in questions.values():
            question.done()
        if final:
            self.end()

    def end(self) -> None:
        """The home has taken the loans back, or will. Settling them no longer counts."""
        self.ended = True
        self._grace.cancel()
        self._orders.clear()
        replies, self._replies = self._replies, {}
        for done in replies.values():
            done(REFUSED)

    def _grace_over(self) -> None:
        if self._attaching is None:
            self.end()
        else:
            self._grace.after(1.0)

    def _on_attached(self, attached: link.AttachOk) -> None:
        outbox = self._attaching
        if outbox is None:
            raise AmqpError(Code.COMMAND_INVALID, "a second link.attach-ok")
        self._attaching = None
        if self._session and attached.session != self._session:
            log.info("%s has taken back any earlier loans to this node", self._link.name)
            self.end()
            heir = self._link.session = Borrower(self._link)
            heir._attaching = outbox
            heir._pinged_at = self._pinged_at
            heir._on_attached(attached)
            return
        self._session = attached.session
        self._grace_s = attached.grace_ms / 1000
        self._grace.cancel()
        self._outbox = outbox
        self._on_pong(attached.orders)
        for order in self._orders:
            outbox.method(0, order)
        self._link.attached(self)

    # To the home

    def want(self, subscription: Subscription) -> None:
        self._last_subscription = self._last_subscription % 0xFFFFFFFF + 1
        subscription.id = self._last_subscription
        self._subscriptions[subscription.id] = subscription
        borrowing = subscription.borrowing
        want = link.Want(
            subscription=subscription.id,
            queue=borrowing.queue_name,
            origin=borrowing.origin,
            path=borrowing.path | {self._link.site.vhost.broker.name: True},
            biased_priority=min(subscription.priority, borrowing.priority) + link.PRIORITY_BIAS,
            overflow=self._link.settings.overflow,
            sole=borrowing.sole,
            brief=borrowing.brief,
        )
        self._send(want)

    def unwant(self, subscription: Subscription) -> None:
        del self._subscriptions[subscription.id]
        self._send(link.Unwant(subscription=subscription.id))

    def credit(self, subscription: Subscription, count: int, room_bytes: int) -> None:
        if _differs(subscription.count_limit - subscription.received, count) or _differs(
            subscription.byte_limit - subscription.received_bytes, room_bytes
        ):
            self._flush()  # what was given back must be in its place before the home lends more
            count_limit = subscription.count_limit = subscription.received + count
            byte_limit = subscription.byte_limit = subscription.received_bytes + room_bytes
            self._send(
                link.Credit(subscription=subscription.id, count_limit=count_limit, byte_limit=byte_limit)
            )

    def recount(self, subscription: Subscription) -> None:
        self._send(link.Audience(subscription=subscription.id, consumers=subscription.consumers))

    def ask(self, question: Question) -> None:
        if len(self._questions) >= _MOST_QUESTIONS:
            question.done()
            return
        self._last_question += 1
        self._questions[self._last_question] = question
        ask = link.Ask(
            question=self._last_question,
            survey=question.survey,
            queues=dict.fromkeys(question.names, True),
            origin=question.origin,
            path=question.path | {self._link.site.vhost.broker.name: True},
            biased_priority=question.priority + link.PRIORITY_BIAS,
            overflow=self._link.settings.overflow,
        )
        self._send(ask)

    def settle(self, loan: int, outcome: int) -> None:
        if not self.ended:
            self._settlements.add(loan, outcome)
            self._at_end_of_turn.schedule()

    def reply(self, message: Message, path: Table, done: Callable[[int], None]) -> None:
        number = self._last_reply + 1
        oldest_open = next(iter(self._replies), number)
        if number - oldest_open > MAX_OPEN_REPLIES:
            done(REFUSED)
            return
        self._last_reply = number
        self._replies[number] = done
        entry = Entry(message)
        entry.expires_at = message.ttl_s
        parts: list[bytes] = []
        write_record(parts, 0, entry, message, 0.0)
        for piece, more in split(b"".join(parts), _REPLY_PIECE_BYTES):
            self._order(link.Reply(reply=number, oldest_open=oldest_open, path=path, more=more, record=piece))

    def export(self, changes: dict[bytes, int], everything: bool, done: Callable[[], None]) -> None:
        if everything:
            self._send(link.Export(max_hops=self._link.export_hops, token=self._link.token))
        for interest, hops in changes.items():
            self._send(link.Bind(interest=interest, hops=hops))
        self._send(link.Sync())
        self._syncs.append(done)

    def _send(self, method: Method) -> None:
        if self._outbox is not None:
            self._outbox.method(0, method)

    def _order(self, order: Method) -> None:
        self._orders.append(order)
        if self._outbox is not None:
            self._outbox.method(0, order)
            self._ping_soon()

    def _flush(self) -> None:
        if not self.ended:
            for runs in self._settlements.take():
                self._order(link.Settle(runs=runs))

    def _ping_soon(self) -> None:
        if not self._awaiting_pong:
            self._ping_timer.by(self._pinged_at + _PING_EVERY_S)

    def _ping(self) -> None:
        self._awaiting_pong = True
        self._pinged_at = self._clock.now
        self._send(link.Ping())

    # From the home

    def handle(self, method: Method) -> None:
        if isinstance(method, link.AttachOk):
            self._on_attached(method)
        elif self._outbox is None:
            raise AmqpError(Code.COMMAND_INVALID, f"{method.NAME} before link.attach-ok")
        elif isinstance(method, link.Lend):
            self._on_lend(method)
        elif isinstance(method, link.Status | link.Recall):
            subscription = self._subscriptions.get(method.subscription)
            if subscription is None:
                return  # it crossed our unwant
            if isinstance(method, link.Status):
                subscription.report(method.status, method.backlog, method.single_active)
            else:
                subscription.recalled()
        elif isinstance(method, link.ReplyOk):
            done = self._replies.pop(method.reply, None)
            if done is not None:
                done(method.result)
        elif isinstance(method, link.Pong):
            self._on_pong(method.orders)
        elif isinstance(method, link.SyncOk) and self._syncs:
            self._syncs.popleft()()
        elif isinstance(method, link.Tell) and method.question in self._questions:
            answer = Answer(method.node, method.alarm, read_findings(method.findings))
            answer.link = self._link.name
            self._questions[method.question].heard(answer)
        elif isinstance(method, link.AskOk) and method.question in self._questions:
            self._questions.pop(method.question).done()
        elif isinstance(method, link.ExchangeStatus):
            self._link.report_exchange(method.exchange, method.status)
        else:
            raise AmqpError(Code.COMMAND_INVALID, f"unexpected {method.NAME}")

    def _on_pong(self, orders_applied: int) -> None:
        self._awaiting_pong = False
        self._round_trips.append(self._clock.now - self._pinged_at)
        # The least, or loans that queue on the wire would lengthen it and so ask for more loans.
        self.round_trip_s = min(self._round_trips)
        while self._orders and self._orders_applied < orders_applied:
            self._orders.popleft()
            self._orders_applied += 1
        if self._orders:
            self._ping_soon()

    def _on_lend(self, lend: link.Lend) -> None:
        records = self._joiner.add(lend.records, lend.more)
        if records is None:
            return
        if not records:
            raise AmqpError(Code.RESOURCE_ERROR, "a batch of loans is empty or too large")
        subscription = self._subscriptions.get(lend.subscription)
        dead_letters: bool = lend.dead_letters
        now = self._clock.now
        reader = RecordReader(records, now)
        while (message := reader.read_checked()) is not None:
            self._last_loan += 1
            if subscription is None:
                self.settle(self._last_loan, GIVE_BACK)
                continue
            loan = Loan(message, self, self._last_loan, now)
            loan.redelivered = reader.redelivered
            loan.returns = reader.number
            loan.expires_at = reader.expires_at
            loan.upstream_dead_letters = dead_letters
            subscription.hold(loan)
        if subscription is not None:
            subscription.borrowing.wake()


def _differs(current: int, wanted: int) -> bool:
    """A small change of credit is not worth a frame."""
    return abs(max(current, 0) - wanted) > wanted // 8
