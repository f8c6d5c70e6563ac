"""Local transactions. They belong to the link that declared them, and serve its whole connection."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Final

from meshbroker.amqp10.server.receiving import Receiving
from meshbroker.broker.base.message import Entry, Message
from meshbroker.broker.routing.exchange import REFUSED, Destination, Pending
from meshbroker.operations.transaction import Transaction
from meshbroker.wire.amqp10 import performatives as p
from meshbroker.wire.amqp10.errors import ROLLED_BACK, UNKNOWN_TRANSACTION, Fault
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values import typed
from meshbroker.wire.values.descriptors import Composite
from meshbroker.wire.values.errors import AmqpError, Code

if TYPE_CHECKING:
    from meshbroker.amqp10.server.session import Session

_CAPABILITIES: Final = ["amqp:local-transactions", "amqp:multi-txns-per-ssn", "amqp:multi-ssns-per-txn"]
_TRANSACTION_BYTES: Final = 2048


class Settler:
    """The holder of a delivery, as a transaction sees it."""

    def commit(self, delivery_id: int, entry: Entry, outcome: int) -> None:
        raise NotImplementedError

    def roll_back(self, delivery_id: int, entry: Entry) -> None:
        raise NotImplementedError


class LinkTransaction(Transaction):
    def __init__(self, coordinator: "Coordinator", transaction_id: bytes) -> None:
        session = coordinator.session
        super().__init__(session.connection, session.publisher, self._replies_answered)
        self.id = transaction_id
        self.accepted = p.transactional(transaction_id, p.ACCEPTED)
        self.session = session
        self.doomed = ""  # why it can only be rolled back
        self.when_prepared: Callable[[], None] | None = None
        self._coordinator = coordinator
        self._settlers: dict[Entry, Settler] = {}
        self._loads: dict[Destination, tuple[int, int]] = {}  # how many messages for each, and how many bytes

    def publish(self, message: Message, queues: list[Destination], flags: int) -> None:
        try:
            super().publish(message, queues, flags)
        except AmqpError as error:
            self.doom(error.reason)
            raise
        for each in queues:
            if each.wants(message):
                count, body_bytes = self._loads.get(each, (0, 0))
                self._loads[each] = (count + 1, body_bytes + len(message.body))

    def take(self, settler: Settler, delivery_id: int, entry: Entry, outcome: int) -> None:
        if self.doomed:
            settler.roll_back(delivery_id, entry)
        else:
            self._settlers[entry] = settler
            self.settle(delivery_id, entry, outcome)

    def doom(self, reason: str) -> None:
        self.doomed = self.doomed or reason
        self.roll_back()

    def require_room(self) -> None:
        """A client that is told of a failure takes all of it for undone."""
        for destination, (count, body_bytes) in self._loads.items():
            if not destination.deleted and not destination.has_room_for(count, body_bytes):
                raise AmqpError(Code.RESOURCE_ERROR, destination.describe_full())

    def place(self, message: Message, destinations: list[Destination], flags: int) -> int:
        message.has_room = True
        result = self.publisher.place(message, destinations)
        self.session.clock.run_soon()
        return result

    def send_reply(self, message: Message, flags: int, then: Callable[[bool], None]) -> None:
        self.publisher.send_reply(message, lambda result: then(not result & REFUSED))

    def apply(self, tag: int, entry: Entry, outcome: int) -> None:
        self._settlers.pop(entry).commit(tag, entry, outcome)

    def reopen(self, deliveries: list[tuple[int, Entry]]) -> None:
        for tag, entry in deliveries:
            self._settlers.pop(entry).roll_back(tag, entry)

    def wait_for(self, pending: Pending, then: Callable[[], None]) -> None:
        self.session.wait_for(pending, self._coordinator, then)

    def _replies_answered(self) -> None:
        go_on, self.when_prepared = self.when_prepared, None
        if go_on is not None:
            go_on()


def transaction_in(session: "Session", state: Composite | None) -> LinkTransaction | None:
    """The one that a delivery's state names, if it is transactional."""
    if state is None or state.kind != d.TRANSACTIONAL_STATE:
        return None
    return _known(session, state.content(0))


def doom_transaction_in(session: "Session", state: Composite | None, reason: str) -> None:
    """Some of its work cannot be done, and its client may commit before it hears of that."""
    if state is not None and state.kind == d.TRANSACTIONAL_STATE:
        transaction = session.connection.transactions.get(state.content(0))
        if transaction is not None:
            transaction.doom(reason)


def _known(session: "Session", transaction_id: bytes) -> LinkTransaction:
    transaction = session.connection.transactions.get(transaction_id)
    if transaction is None:
        raise Fault(UNKNOWN_TRANSACTION, f"this connection has no transaction {transaction_id[:32].hex()}")
    return transaction


class Coordinator(Receiving):
    def __init__(self, session: "Session", request: p.Attach) -> None:
        super().__init__(session, request)
        self._declared: dict[LinkTransaction, None] = {}

    def open(self) -> None:
        coordinator = p.Terminus(d.COORDINATOR)
        coordinator.capabilities = _CAPABILITIES
        self.accept(coordinator)

    def on_message(self, message: Message) -> None:
        body = message.body if isinstance(message.body, bytes) else b""
        order = Composite(body, d.value_at(body, 0, len(body)), len(body))
        if order.kind == d.DECLARE and order.has(0):
            raise AmqpError(Code.NOT_IMPLEMENTED, "transactions are local; XA is not supported")
        if order.kind == d.DECLARE:
            self._declare()
        elif order.kind != d.DISCHARGE:
            raise typed.malformed("a message to the coordinator is neither a declare nor a discharge")
        elif (transaction := _known(self.session, order.content(0))) not in self._declared:
            raise Fault(UNKNOWN_TRANSACTION, "another link has declared that transaction")
        elif order.flag(1):
            self._roll_back(transaction)
            self.answer(p.ACCEPTED, 0)
        else:
            self._commit(transaction)

    def released(self) -> None:
        for transaction in list(self._declared):
            self._roll_back(transaction)
        super().released()

    def _declare(self) -> None:
        session = self.session
        session.take_room(_TRANSACTION_BYTES)
        transaction = LinkTransaction(self, session.vhost.context.next_number().to_bytes(8))
        session.connection.transactions[transaction.id] = transaction
        self._declared[transaction] = None
        self.answer(typed.composite(d.DECLARED, [typed.binary(transaction.id)]), 0)

    def _commit(self, transaction: LinkTransaction) -> None:
        self.session.clock.run_soon()
        try:
            transaction.require_room()
            if not transaction.doomed and not transaction.prepare():
                transaction.when_prepared = self.session.pause(self, partial(self._commit, transaction))
                return
        except AmqpError as error:
            transaction.doom(error.reason.removeprefix("partial tx completion: "))
        if transaction.doomed:
            self._roll_back(transaction)
            self.reject(Fault(ROLLED_BACK, f"the transaction is rolled back: {transaction.doomed}"))
        else:
            self._forget(transaction)
            transaction.commit(partial(self.answer, p.ACCEPTED))

    def _roll_back(self, transaction: LinkTransaction) -> None:
        self._forget(transaction)
        transaction.roll_back()

    def _forget(self, transaction: LinkTransaction) -> None:
        connection = self.session.connection
        del self._declared[transaction], connection.transactions[transaction.id]
        connection.fixtures.add(-_TRANSACTION_BYTES)
