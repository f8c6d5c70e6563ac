"""The loans that one borrower has from this node, by their numbers."""

from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.clock import Chore, Clock, Timer
from meshbroker.broker.base.message import ACK, GIVE_BACK, INTERRUPT, REJECT, Entry, Message
from meshbroker.broker.base.notes import checked_notes
from meshbroker.broker.queues.consumers import RemoteConsumer
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.storage.stored import SEVERAL, Stored
from meshbroker.federation.borrow.source import Loan, LoanSource
from meshbroker.federation.protocol import methods as protocol
from meshbroker.federation.protocol.loans import Settlements
from meshbroker.federation.replies.routes import ReplyRoute
from meshbroker.wire.amqp091.methods import Method
from meshbroker.wire.values import properties as props
from meshbroker.wire.values.errors import AmqpError, Code, shortened

_REVOKE_WAIT_S: Final = 5.0
_MOST_LOANS: Final = 4_000_000


class Loans:
    def __init__(
        self, clock: Clock, send: Callable[[Method], None], allow_reply: Callable[[str], ReplyRoute]
    ) -> None:
        self.open: dict[int, Entry] = {}
        self.last = 0
        self._send = send
        self._allow_reply = allow_reply
        self._void: set[int] = set()  # taken back, though the borrower has yet to settle them
        self._revoked: dict[int, str] = {}  # with why; kept, as a cut may swallow the word
        self._reply_routes: dict[int, ReplyRoute] = {}
        self._to_revoke: dict[Entry, str] = {}
        self._sources: dict[LoanSource, None] = {}  # upstreams that were passed a settlement
        self._at_end_of_turn = Chore(clock.last, self._revoke_chosen)
        self._overdue = Timer(clock, self.take_back_revoked)

    def __len__(self) -> int:
        return len(self.open)

    def add(self, number: int, entry: Entry, message: Message | None) -> None:
        self.open[number] = entry
        name = None if message is None else props.text(message.properties, props.REPLY_TO)
        if name:
            self._reply_routes[number] = self._allow_reply(name)

    def require_free(self, number: int) -> None:
        taken = number in self.open or number in self._void
        if taken or number > self.last or len(self._void) + len(self.open) >= _MOST_LOANS:
            raise AmqpError(Code.COMMAND_INVALID, f"loan {number} cannot be reclaimed")

    def settle(self, number: int, outcome: int) -> None:
        if self._revoked:
            self._revoked.pop(number, None)
        if number in self.open:
            self.remove(number, outcome).settle(outcome)
        elif number in self._void:
            self._void.remove(number)
        else:
            raise AmqpError(Code.COMMAND_INVALID, f"unknown loan {number}")

    def annotate(self, number: int, annotations: bytes) -> None:
        entry, notes = self.open.get(number), checked_notes(annotations)
        if entry is not None and notes:
            entry.annotate(notes)

    def remove(self, number: int, outcome: int) -> Entry:
        entry = self.open.pop(number)
        if self._reply_routes:
            route = self._reply_routes.pop(number, None)
            if route is not None:
                route.close()
        if isinstance(entry, Loan):
            self._sources[entry.source] = None
        holder = holder_of(entry)
        entry.holder = None
        holder.queue.lends().settled(holder, outcome)
        if outcome in (ACK, REJECT):
            holder.consumed += 1
        elif outcome == GIVE_BACK and isinstance(entry, Stored):
            entry.declined_by = holder.region if entry.declined_by in ("", holder.region) else SEVERAL
        return entry

    def take_back_unreceived(self, last_received: int) -> None:
        """Their connection is gone, so their numbers are used again."""
        for number in [number for number in [*self.open, *self._void] if number > last_received]:
            self.settle(number, GIVE_BACK)
        self.last = min(self.last, last_received)

    def take_back_ignored(self, holder: "LoanHolder", last_received: int) -> None:
        """At once, as what is lent next must not overtake them."""
        if holder.last_loan > last_received:
            for number in range(
                max(last_received + 1, holder.first_loan), min(holder.last_loan, self.last) + 1
            ):
                entry = self.open.get(number)
                if entry is not None and entry.holder is holder:
                    self._take_back(number, GIVE_BACK)

    def refuse(self, numbers: list[int]) -> None:
        """They were reclaimed too late."""
        self._void.update(numbers)
        self._revoke(numbers, "")

    def revoke(self, entries: list[Entry], reason: str) -> None:
        """They come back once the borrower has closed their consumers' channels, or has failed to in time."""
        self._to_revoke.update(dict.fromkeys(entries, reason))
        self._at_end_of_turn.schedule()

    def take_back_from(self, queue: Queue) -> None:
        """At once, and flagged."""
        for number, entry in list(self.open.items()):
            if holder_of(entry).queue is queue:
                self._take_back(number, INTERRUPT)

    def take_sources(self) -> list[LoanSource]:
        sources, self._sources = self._sources, {}
        return list(sources)

    def repeat(self) -> None:
        by_reason: dict[str, list[int]] = {}
        for number, reason in self._revoked.items():
            by_reason.setdefault(reason, []).append(number)
        for reason, numbers in by_reason.items():
            self._revoke(numbers, reason)

    def forget(self) -> None:
        """The session is over, and none is open."""
        self._void.clear()
        self._revoked.clear()
        self._overdue.cancel()

    def _revoke_chosen(self) -> None:
        chosen, self._to_revoke = self._to_revoke, {}
        if chosen:
            self._revoked.update(
                {number: chosen[each] for number, each in self.open.items() if each in chosen}
            )
            self.repeat()
            self._overdue.after(_REVOKE_WAIT_S)

    def _revoke(self, numbers: list[int], reason: str) -> None:
        runs = Settlements()
        for number in numbers:
            self._revoked[number] = reason
            runs.add(number, INTERRUPT)
        for payload in runs.take():
            self._send(protocol.Revoke(runs=payload, reason=shortened(reason)))

    def _take_back(self, number: int, outcome: int) -> None:
        self._void.add(number)
        self.remove(number, outcome).settle(outcome)

    def take_back_revoked(self) -> None:
        self._revoke_chosen()
        for number in self._revoked:
            entry = self.open.get(number)
            # A sole consumer may be at work until its node says otherwise, or the session ends.
            if entry is not None and not holder_of(entry).sole:
                self._take_back(number, INTERRUPT)


class LoanHolder(RemoteConsumer):
    """Whom some loans are for: a want, or one from before a restart."""

    def __init__(self, loans: Loans, queue: Queue, node: str, origin: str, identity: str, sole: bool) -> None:
        super().__init__(queue, 0, node)
        self.origin = origin
        self.region = origin.partition("/")[0]  # the same for its consumers and its gets
        self.identity = identity or origin
        self.sole = sole
        self.booked = True
        self.want_id = 0
        self.first_loan = 0
        self.last_loan = 0
        self._loans = loans

    def evict(self, entries: list[Entry], reason: str) -> None:
        self.recall()
        self._loans.revoke(entries, reason)


def holder_of(loan: Entry) -> LoanHolder:
    holder = loan.holder
    assert isinstance(holder, LoanHolder)
    return holder
