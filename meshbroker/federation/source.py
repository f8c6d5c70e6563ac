"""What a link offers while it is up, whichever protocol its upstream speaks."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from meshbroker.broker.dead_letters import DeadLetters
from meshbroker.broker.entry import Entry
from meshbroker.broker.message import ACK, INTERRUPT, REJECT, Message
from meshbroker.broker.queue import Queue
from meshbroker.federation.findings import Question
from meshbroker.federation.reply_routes import ReplyRoute
from meshbroker.wire.methods import Method
from meshbroker.wire.tables import Table

if TYPE_CHECKING:
    from meshbroker.federation.subscription import Subscription


class Source:
    def __init__(self) -> None:
        self.round_trip_s = 0.0
        self.loans = 0  # not settled yet

    def handle(self, method: Method) -> None:
        """A method from the upstream, on channel 0."""
        raise NotImplementedError

    def want(self, subscription: "Subscription") -> None:
        raise NotImplementedError

    def unwant(self, subscription: "Subscription") -> None:
        raise NotImplementedError

    def credit(self, subscription: "Subscription", count: int, room_bytes: int) -> None:
        """How much more may arrive, what is on its way included. Called often, changed or not."""
        raise NotImplementedError

    def recount(self, subscription: "Subscription") -> None:
        """The number of consumers that it is for has changed."""

    def ask(self, question: Question) -> None:
        raise NotImplementedError

    def settle(self, loan: int, outcome: int) -> None:
        """Also called after the connection has gone."""
        raise NotImplementedError

    def reply(self, message: Message, path: Table, done: Callable[[int], None]) -> None:
        raise NotImplementedError

    def export(self, changes: dict[bytes, int], everything: bool, done: Callable[[], None]) -> None:
        """Set interests' hop counts, where 0 withdraws one. With `everything`, withdraw all others."""
        raise NotImplementedError

    def disconnected(self, goodbye: bool, final: bool) -> None:
        """With `goodbye`, what is sent from here still arrives. With `final`, the link will not be back."""
        raise NotImplementedError


class Loan(Entry):
    def __init__(self, message: Message, source: Source, number: int, arrived_at: float) -> None:
        super().__init__(message)
        self.size_bytes = message.size_bytes
        self.arrived_at = arrived_at
        self.upstream_dead_letters = False
        self.dead_letters: DeadLetters | None = None  # this node's, where the home has none
        self.reply_route: ReplyRoute | None = None
        self.queue: Queue | None = None  # that handed it out
        source.loans += 1
        self._source = source
        self._number = number

    @property
    def borrowed(self) -> bool:
        return True

    def settle(self, outcome: int) -> None:
        self._source.loans -= 1
        queue = self.queue
        if queue is not None:
            queue.borrowed -= 1
            if outcome == ACK:
                queue.acked += 1
        if self.reply_route is not None:
            self.reply_route.close()
            self.reply_route = None
        if outcome == REJECT and self.dead_letters is not None and self.message is not None:
            if not self.dead_letters.adopt(self.message, self.redelivered, self._adopted):
                self._source.settle(self._number, INTERRUPT)
        else:
            self._source.settle(self._number, outcome)

    def _adopted(self) -> None:
        self._source.settle(self._number, ACK)
