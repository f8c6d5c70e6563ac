"""What a link offers while it is up, whichever protocol its upstream speaks."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.message import ACK, INTERRUPT, REJECT, RELEASE, REQUEUE, Entry, Message
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.storage.stored import ENTRY_BYTES
from meshbroker.federation.protocol.enquiries import REFUSED, Enquiry
from meshbroker.federation.protocol.loans import HELD, LoanTerms
from meshbroker.federation.protocol.questions import Question
from meshbroker.federation.replies.routes import ReplyRoute
from meshbroker.wire.values.tables import Table

if TYPE_CHECKING:
    from meshbroker.federation.borrow.want import OutgoingWant

HOLD_S: Final = 5.0


class LoanSource:
    def __init__(self) -> None:
        self.round_trip_s = 0.0
        self.loans = 0  # not settled yet
        self.lapsed = False  # the home has been away for longer than it would keep a session

    @property
    def busy(self) -> bool:
        """Whether the upstream is still to hear what becomes of something."""
        raise NotImplementedError

    def measured_round_trip_s(self) -> float:
        return self.round_trip_s

    def pass_on(self, terms: LoanTerms, identities: list[int]) -> list["Loan"]:
        """Reclaim what this node had relayed before its restart."""
        raise NotImplementedError

    def review_reclaiming(self) -> None:
        """There may be nothing more to pass on."""

    def want(self, want: "OutgoingWant") -> None:
        raise NotImplementedError

    def unwant(self, want: "OutgoingWant") -> None:
        raise NotImplementedError

    def rewind(self, want: "OutgoingWant") -> None:
        """All that it held was given back. What is on its way should follow, to keep the order."""

    def is_sure(self, want: "OutgoingWant") -> bool:
        """Whether the home still keeps the queue for a sole consumer here. If not, a wake follows."""
        return True

    def when_heard(self, callback: Callable[[], None]) -> None:
        """Call back once the upstream has every settlement so far, or never will."""
        callback()

    def credit(self, want: "OutgoingWant", count: int, room_bytes: int) -> None:
        """How much more may arrive, what is on its way included. Called often, changed or not."""
        raise NotImplementedError

    def recount(self, want: "OutgoingWant") -> None:
        """The number of consumers that it is for has changed."""

    def ask(self, question: Question) -> None:
        raise NotImplementedError

    def enquire(self, enquiry: Enquiry) -> None:
        enquiry.fail(REFUSED, "only a node answers enquiries")

    def settle(self, loan: int, outcome: int) -> None:
        """Also called after the connection has gone."""
        raise NotImplementedError

    def annotate(self, loan: int, notes: bytes) -> None:
        """Only a node can."""

    def ack_after_replies(self, loan: int, name: str) -> None:
        """A request must not be gone while its reply, for the queue of that name, could still be lost."""
        self.settle(loan, ACK)

    def reply(self, message: Message, path: Table, done: Callable[[int], None]) -> None:
        raise NotImplementedError

    def export(self, changes: dict[bytes, int], everything: bool, done: Callable[[], None]) -> None:
        """Set interests' hop counts, where 0 withdraws one. With `everything`, withdraw all others."""
        raise NotImplementedError

    def disconnected(self, goodbye: bool, final: bool) -> None:
        """With `goodbye`, what is sent from here still arrives. With `final`, the link will not be back."""
        raise NotImplementedError


class Loan(Entry):
    def __init__(
        self, message: Message, source: LoanSource, number: int, arrived_at: float, terms: LoanTerms
    ) -> None:
        super().__init__(message)
        self.number = number
        self.terms = terms
        self.size_bytes = message.size_bytes
        self.memory_bytes = message.memory_bytes + ENTRY_BYTES
        self.arrived_at = arrived_at
        self.upstream = ""
        self.hold_s = HOLD_S  # how long it waits for a consumer
        self.outcome = HELD
        self.reply_route: ReplyRoute | None = None
        self.grouped_by: OutgoingWant | None = None  # the want that brought it, if its home has groups
        source.loans += 1
        self.source = source
        self._identity = 0
        self._queue: Queue | None = None  # that handed it out
        self._adopted_here = False  # a reject is dead-lettered by that queue, as its home would not
        self._kept_bytes = 0  # for that

    @property
    def borrowed(self) -> bool:
        return True

    @property
    def lane_id(self) -> int:
        return self.terms.lane_id

    @property
    def identity(self) -> int:
        return self._identity

    @property
    def ack_timeout_s(self) -> float:
        return self.terms.ack_timeout_s

    def identify(self, identity: int) -> None:
        self._identity = identity

    def handed_by(self, queue: Queue, adopts: bool) -> None:
        self._queue = queue
        self._adopted_here = adopts
        queue.borrowed += 1

    def handed_out(self) -> None:
        message, queue = self.message, self._queue
        if not self._adopted_here or message is None or queue is None:
            self.message = None
            return
        context = queue.context
        if context.memory.tight:
            message = self.message = message.with_body(context.bodies.parked(message.body))
        self._kept_bytes = message.memory_bytes
        context.memory.held_bytes += self._kept_bytes

    def annotate(self, notes: bytes) -> None:
        self.source.annotate(self.number, notes)
        if self.message is not None:
            self.message = self.message.with_notes(notes)

    def settle(self, outcome: int) -> None:
        self.source.loans -= 1
        queue = self._queue
        if queue is not None:
            queue.borrowed -= 1
            queue.context.memory.held_bytes -= self._kept_bytes
            if outcome == ACK:
                queue.acked += 1
        want, self.grouped_by = self.grouped_by, None
        if want is not None and outcome in (REQUEUE, INTERRUPT, RELEASE):
            want.overtaking = True
            want.audience.review()
        route, self.reply_route = self.reply_route, None
        if route is not None:
            route.close()
            if outcome == ACK:
                self.source.ack_after_replies(self.number, route.name)
                return
        if outcome != REJECT or queue is None or not self._adopted_here:
            self.source.settle(self.number, outcome)
            return
        letters, message = queue.dead_letters, self.message
        if letters is None or message is None or not letters.adopt(message, self.redelivered, self._adopted):
            self.source.settle(self.number, INTERRUPT)

    def _adopted(self) -> None:
        self.source.settle(self.number, ACK)
