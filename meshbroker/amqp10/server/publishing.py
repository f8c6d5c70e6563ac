"""A link on which the client publishes: to its target, or to each message's own address."""

from functools import partial
from typing import TYPE_CHECKING, Final

from meshbroker.amqp10.addresses import QUEUE, TEMPORARY_QUEUE, TEMPORARY_TOPIC, TOPIC, Address, parse_address
from meshbroker.amqp10.server.coordinator import doom_transaction_in, transaction_in
from meshbroker.amqp10.server.nodes import create_if_missing, dynamic_node
from meshbroker.amqp10.server.receiving import Receiving
from meshbroker.broker.base.message import Message
from meshbroker.broker.routing.exchange import (
    FOR_UPSTREAM,
    NEEDS_COMMIT,
    REFUSED,
    UNROUTABLE,
    Destination,
    Pending,
)
from meshbroker.wire.amqp10 import performatives as p
from meshbroker.wire.amqp10.errors import INVALID_FIELD, RESOURCE_DELETED, Fault
from meshbroker.wire.values import envelope
from meshbroker.wire.values.descriptors import Composite
from meshbroker.wire.values.envelope import Envelope
from meshbroker.wire.values.errors import AmqpError, Code

if TYPE_CHECKING:
    from meshbroker.amqp10.server.session import Session

# What the anonymous relay has in place of a target's capability.
_JMS_DESTINATION: Final = "x-opt-jms-dest"
_JMS_KINDS: Final[dict[object, str]] = dict(enumerate((QUEUE, TOPIC, TEMPORARY_QUEUE, TEMPORARY_TOPIC)))
_FULL: Final = p.rejected(
    AmqpError(Code.RESOURCE_ERROR, "a queue is full, or a reply could not be passed on")
)


class Publishing(Receiving):
    def __init__(self, session: "Session", request: p.Attach) -> None:
        super().__init__(session, request)
        self.heeds_alarms = True
        self._publisher = session.publisher
        self._target: Address | None = None  # None for the anonymous relay

    def open(self) -> None:
        target, vhost, ticket = self.request.target, self.session.vhost, 0
        if target is None:
            raise Fault(INVALID_FIELD, "a sender's attach has no target")
        if target.dynamic:
            target.address = dynamic_node(self, target)
        if target.address:
            address = self._target = parse_address(target.address, target.capabilities)
            if not target.dynamic:  # JMS makes its temporary queues so, and may never send
                self._publisher.require_right(address.exchange)
            self._publisher.entrance(address.exchange)
            if not address.exchange and not vhost.queue_mesh.has_reply_route(address.key):
                create_if_missing(self.session.actor, address)
                ticket = vhost.ticket_for("queue", vhost.queue(address.key).name)
        self.accept(target, ticket)

    def handle_message(self, message: Message) -> None:
        self.session.clock.run_soon()  # what came earlier in this read takes effect first
        super().handle_message(message)

    def on_message(self, message: Message) -> None:
        address = self._target or self._address_in(message)
        if address.by_subject:
            address = Address(
                address.exchange, self.arrivals.reader.heading.properties.text(envelope.SUBJECT)
            )
        message.address = address.encoded
        message.publisher = self.session.connection.id
        self._publisher.admit(address.exchange, message, None)
        self._route(address, message)

    def reject(self, error: AmqpError) -> None:
        state = self.arrivals.state
        transaction = None if state is None else self.session.connection.transactions.get(state.content(0))
        if transaction is None or state is None:
            super().reject(error)
        else:
            transaction.doom(error.reason)  # JMS commits without waiting for its sends' outcomes
            self.answer(p.transactional(transaction.id, p.rejected(error)), 0)
        target = self._target
        if self.arrivals.settled or (
            target is not None and target.exchange not in self.session.vhost.exchanges
        ):
            self.fail(error)

    def on_lost_transfer(self, transfer: Composite) -> None:
        state = transfer.inner(p.TRANSFER_STATE) or self.arrivals.state  # later frames need not repeat it
        doom_transaction_in(self.session, state, "a message was sent on a link that the node has detached")

    def _address_in(self, message: Message) -> Address:
        to = self.arrivals.reader.heading.properties.text(envelope.TO)
        if not to:
            raise Fault(INVALID_FIELD, "the link has no target address, and the message has no `to`")
        kind = None if to[0] == "/" else Envelope(message.envelope).annotation(_JMS_DESTINATION)
        return parse_address(to, [_JMS_KINDS.get(kind, QUEUE)] if isinstance(kind, int) else [])

    def _route(self, address: Address, message: Message) -> None:
        session, publisher = self.session, self._publisher
        try:
            destinations = publisher.route(address.exchange, address.key, message)
        except Pending as pending:
            session.wait_for(
                pending, self, partial(self._route_again, address, message), message.memory_bytes
            )
            return
        if not destinations and create_if_missing(session.actor, address):
            destinations = publisher.route(address.exchange, address.key, message)
        if address.exchange and not address.topic and not self.arrivals.settled:
            publisher.insist(message, destinations)  # its sender would hear if it were unroutable now
        if message.envelope[0] & envelope.SCHEDULED and (destinations or address.topic):
            destinations = publisher.schedule(address.exchange, message, destinations)
        if self.arrivals.state is not None and self._stage(address, message, destinations):
            return
        result = publisher.place(message, destinations)
        if result & FOR_UPSTREAM:
            publisher.send_reply(message, partial(self._replied, self.arrivals.id, self.arrivals.settled))
            return
        ticket = publisher.ticket if result & NEEDS_COMMIT else 0
        self.answer(p.ACCEPTED if address.topic and result == UNROUTABLE else _outcome_of(result), ticket)
        if result & UNROUTABLE and self._target is not None and not address.exchange:
            self.fail(Fault(RESOURCE_DELETED, f"{session.vhost.describe('queue', address.key)} is gone"))
        session.clock.run_soon()

    def _route_again(self, address: Address, message: Message) -> None:
        try:
            self._route(address, message)
        except AmqpError as error:
            self.reject(error)

    def _stage(self, address: Address, message: Message, destinations: list[Destination]) -> bool:
        """Returns whether it is in a transaction."""
        transaction = transaction_in(self.session, self.arrivals.state)
        if transaction is not None:
            routable = len(destinations) > 0 or address.topic or self._publisher.is_reply(message)
            if routable:
                transaction.publish(message, destinations, 0)
            self.answer(transaction.accepted if routable else p.transactional(transaction.id, p.RELEASED), 0)
        return transaction is not None

    def _replied(self, delivery_id: int, settled: bool, result: int) -> None:
        if not settled:
            self.session.verdicts.add(delivery_id, _outcome_of(result), not self.request.settles_second, 0)


def _outcome_of(result: int) -> bytes:
    return _FULL if result & REFUSED else p.RELEASED if result & UNROUTABLE else p.ACCEPTED
