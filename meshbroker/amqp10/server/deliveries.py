"""A session's deliveries that the client has yet to settle, and what its outcomes mean."""

from typing import TYPE_CHECKING, Final

from meshbroker.amqp10.server.coordinator import LinkTransaction, Settler, doom_transaction_in, transaction_in
from meshbroker.broker.base.message import ACK, INTERRUPT, REJECT, RELEASE, REQUEUE, Entry
from meshbroker.broker.base.notes import checked_notes
from meshbroker.operations.ack_timeout import AckTimeout
from meshbroker.operations.clients import ClientConsumer
from meshbroker.operations.consuming import UNACKED_BYTES, UnackedBound
from meshbroker.wire.amqp10 import performatives as p
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values import typed
from meshbroker.wire.values.descriptors import Composite

if TYPE_CHECKING:
    from meshbroker.amqp10.server.session import Session

NO_OUTCOME: Final = -1
_LOOKS_PER_STEP: Final = 32


def outcome_of(state: Composite | None) -> int:
    if state is None:
        return NO_OUTCOME
    kind = state.kind
    if kind == d.MODIFIED:
        return REJECT if state.flag(1) else REQUEUE if state.flag(0) else RELEASE
    if kind == d.ACCEPTED:
        return ACK
    return REJECT if kind == d.REJECTED else RELEASE if kind == d.RELEASED else NO_OUTCOME


class Taker(ClientConsumer):
    """Whom deliveries are for."""

    @property
    def default_outcome(self) -> int:
        raise NotImplementedError


class Deliveries(Settler):
    def __init__(self, session: "Session") -> None:
        context = session.actor.vhost.context
        self.unsettled: dict[int, Entry] = {}
        self._session = session
        self._context = context
        self._in_transactions: dict[int, Entry] = {}  # those that the client has given an outcome there
        self._left_open: set[int] = set()  # of those, the ones that it has not settled
        self._bound = UnackedBound(context, session.go_on)
        self.timeout = AckTimeout(context.clock, session.connection.outbox, self.held)

    def has_room(self) -> bool:
        return self._bound.has_room(len(self.unsettled) + len(self._in_transactions), False)

    def add(self, delivery_id: int, entry: Entry, taker: Taker) -> None:
        self.unsettled[delivery_id] = entry
        self._context.memory.held_bytes += UNACKED_BYTES
        entry.holder = taker
        taker.unsettled += 1
        self.timeout.watch(entry, taker)

    def on_disposition(self, fields: Composite) -> None:
        if not fields.flag(p.DISPOSITION_RECEIVER):
            return  # a sender settles what it sent, which is long forgotten
        first = p.required(fields, p.DISPOSITION_FIRST, "first")
        last = fields.number(p.DISPOSITION_LAST, first) & p.SERIAL
        settled, state = fields.flag(p.DISPOSITION_SETTLED), fields.inner(p.DISPOSITION_STATE)
        if not self._holds(first) or not self._holds(last):
            doom_transaction_in(self._session, state, "a delivery in it had gone back to its queue already")
        ids = self._ids_in(first, last)
        if settled and self.unsettled.keys().isdisjoint(ids):
            self._left_open.difference_update(ids)  # its state may name a transaction that is over
            return
        transaction = transaction_in(self._session, state)
        if transaction is not None and state is not None:
            state = state.inner(1)
        outcome = outcome_of(state)
        if outcome == NO_OUTCOME and not settled:
            return
        notes = checked_notes(state.raw(2)) if state is not None and state.kind == d.MODIFIED else b""
        for delivery_id in ids:
            entry = self.unsettled.pop(delivery_id, None)
            if entry is not None:
                self._retire(delivery_id, entry, outcome, notes, transaction, settled)
            elif settled:
                self._left_open.discard(delivery_id)
        if not settled and state is not None:
            bare = typed.composite(state.kind, [])
            said = bare if transaction is None else p.transactional(transaction.id, bare)
            self._session.send(p.disposition(False, first, last, transaction is None, said))

    def abort(self, entry: Entry) -> None:
        """The session's last delivery will never be whole."""
        if self.unsettled.pop((self._session.windows.next_id - 1) & p.SERIAL, None) is entry:
            self._apply(entry, INTERRUPT)

    def take_back(self, taker: Taker) -> None:
        """Its link has gone. If its session has too, `release` follows."""
        if taker.unsettled and self._session.open:
            self._context.clock.steps += len(self.unsettled) // _LOOKS_PER_STEP
            for delivery_id in [key for key, entry in self.unsettled.items() if entry.holder is taker]:
                self._apply(self.unsettled.pop(delivery_id), NO_OUTCOME)

    def release(self) -> None:
        self.timeout.timer.cancel()
        self._bound.timer.cancel()
        unsettled, self.unsettled = self.unsettled, {}
        for entry in unsettled.values():
            self._apply(entry, NO_OUTCOME)

    def commit(self, delivery_id: int, entry: Entry, outcome: int) -> None:
        if self._leave_transaction(delivery_id) and self._session.open:
            self._session.send(p.disposition(False, delivery_id, delivery_id, True, typed.NULL))
        self._apply(entry, outcome)

    def roll_back(self, delivery_id: int, entry: Entry) -> None:
        """What the client has settled cannot be its again, and must not be lost."""
        taker = _taker_of(entry)
        if self._leave_transaction(delivery_id) and taker.attached:
            self.unsettled[delivery_id] = entry
        else:
            self._apply(entry, NO_OUTCOME if taker.default_outcome == RELEASE else REQUEUE)

    def _leave_transaction(self, delivery_id: int) -> bool:
        del self._in_transactions[delivery_id]
        left_open = delivery_id in self._left_open
        self._left_open.discard(delivery_id)
        return left_open

    def _holds(self, delivery_id: int) -> bool:
        return delivery_id in self.unsettled or delivery_id in self._in_transactions

    def _ids_in(self, first: int, last: int) -> list[int]:
        span = p.distance(first, last)
        known = len(self.unsettled) + len(self._left_open)
        self._context.clock.steps += max(min(span, known), 0) // _LOOKS_PER_STEP
        if span < known:
            return [each & p.SERIAL for each in range(first, first + span + 1)]
        return [each for each in [*self.unsettled, *self._left_open] if (each - first) & p.SERIAL <= span]

    def _retire(
        self,
        delivery_id: int,
        entry: Entry,
        outcome: int,
        notes: bytes,
        transaction: LinkTransaction | None,
        settled: bool,
    ) -> None:
        if notes:
            entry.annotate(notes)
        if transaction is None:
            self._apply(entry, outcome)
            return
        self._in_transactions[delivery_id] = entry
        if not settled:
            self._left_open.add(delivery_id)
        transaction.take(self, delivery_id, entry, outcome)

    def _apply(self, entry: Entry, outcome: int) -> None:
        taker = _taker_of(entry)
        if outcome not in (ACK, REJECT) and self._session.vhost.stopping:
            outcome = INTERRUPT
        elif outcome == NO_OUTCOME:
            outcome = taker.default_outcome
        entry.holder = None
        self._context.memory.held_bytes -= UNACKED_BYTES
        entry.settle(outcome)
        taker.unsettled -= 1
        taker.count_settled(outcome)
        self._session.turns.review()

    def held(self) -> list[Entry]:
        return [*self._in_transactions.values(), *self.unsettled.values()]


def _taker_of(entry: Entry) -> Taker:
    taker = entry.holder
    assert isinstance(taker, Taker)
    return taker
