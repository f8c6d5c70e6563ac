"""A link on which the client sends: its credit, which an alarm withholds, and its deliveries."""

from typing import TYPE_CHECKING, Final

from meshbroker.amqp10.arrivals import Arrivals
from meshbroker.amqp10.server.link import Link
from meshbroker.broker.base.message import Message
from meshbroker.operations.framed import HELD_LIMIT_BYTES
from meshbroker.wire.amqp10 import performatives as p
from meshbroker.wire.amqp10.errors import TRANSFER_LIMIT_EXCEEDED, Fault
from meshbroker.wire.values.descriptors import Composite
from meshbroker.wire.values.errors import AmqpError, Code

if TYPE_CHECKING:
    from meshbroker.amqp10.server.connection import Connection
    from meshbroker.amqp10.server.session import Session

CREDIT: Final = 2000
_MOST_VERDICTS: Final = 100_000


class Blocking:
    """Credit that was given before an alarm stays good. Only once that brings much is the socket not read."""

    def __init__(self, connection: "Connection") -> None:
        self.links: dict[Receiving, None] = {}
        self._connection = connection
        self._context = connection.context
        self._taken_bytes = 0

    @property
    def overrun(self) -> bool:
        return self._taken_bytes >= self._context.memory.allowance(HELD_LIMIT_BYTES)

    def block(self, link: "Receiving", size_bytes: int) -> None:
        self.links[link] = None
        self._taken_bytes += size_bytes
        self._context.alarms.wait(self._connection.id, self._unblock)

    def release(self) -> None:
        self._context.alarms.forget(self._connection.id)
        self.links = {}
        self._taken_bytes = 0

    def _unblock(self) -> None:
        links = self.links
        self.release()
        self._connection.endpoint.ask_attention()
        for link in links:
            link.renew_credit()


class Receiving(Link):
    def __init__(self, session: "Session", request: p.Attach) -> None:
        super().__init__(session, request)
        self.arrivals: Arrivals = Arrivals(session.vhost.context)
        self.heeds_alarms = False
        self._alarms = session.vhost.context.alarms
        self._count = request.delivery_count
        self._credit = 0
        self._unpaged_bytes = 0
        self._assembling_bytes = 0

    def on_message(self, message: Message) -> None:
        """It ends in `answer`, or raises the error to reject the message with."""
        raise NotImplementedError

    def accepted(self) -> None:
        self.renew_credit()

    def renew_credit(self) -> None:
        if self.heeds_alarms and self._alarms.blocks_clients:
            self.session.connection.blocking.block(self, 0)
        elif self.attached and self._credit <= CREDIT // 2:
            self._credit = CREDIT
            self._send_flow()

    def on_flow(self, flow: p.Flow) -> None:
        if flow.echo:
            self._send_flow()

    def on_transfer(self, transfer: Composite, stop: int) -> None:
        arrivals = self.arrivals
        if not arrivals.in_progress:
            if not self._credit:
                raise Fault(TRANSFER_LIMIT_EXCEEDED, "a message has come with no credit for it")
            self._credit -= 1
            self._count = (self._count + 1) & p.SERIAL
        if self.heeds_alarms and self._alarms.blocks_clients:
            self.session.connection.blocking.block(self, stop - transfer.stop)
        whole = arrivals.add(transfer, stop)
        if not whole or self._assembling_bytes:
            self._account()
        if not whole:
            self.session.connection.require_room_to_assemble()
            return
        message, flaw = arrivals.message, arrivals.flaw
        arrivals.drop()
        if message is not None:
            self.handle_message(message)
            arrivals.reader.forget()
        elif flaw is not None:
            self.reject(flaw)
        if self._credit <= CREDIT // 2:
            if self.session.verdicts.backlog > _MOST_VERDICTS:
                raise AmqpError(Code.RESOURCE_ERROR, f"over {_MOST_VERDICTS} outcomes wait for the store")
            self.renew_credit()

    def handle_message(self, message: Message) -> None:
        try:
            self.on_message(message)
        except AmqpError as error:
            self.reject(error)

    def answer(self, state: bytes, ticket: int) -> None:
        """For the last delivery."""
        if not self.arrivals.settled:
            self.session.verdicts.add(self.arrivals.id, state, not self.request.settles_second, ticket)

    def reject(self, error: AmqpError) -> None:
        """A sender that has settled it can be told only by the end of its link."""
        if self.arrivals.settled:
            self.fail(error)
        else:
            self.answer(p.rejected(error), 0)

    def released(self) -> None:
        self.session.verdicts.flush()
        self.session.connection.blocking.links.pop(self, None)
        self.arrivals.drop()
        self._account()

    def _account(self) -> None:
        connection, arrivals = self.session.connection, self.arrivals
        unpaged_bytes, size_bytes = arrivals.unpaged_bytes, arrivals.size_bytes if arrivals.in_progress else 0
        connection.partial.add(unpaged_bytes - self._unpaged_bytes)
        connection.assembling_bytes += size_bytes - self._assembling_bytes
        self._unpaged_bytes, self._assembling_bytes = unpaged_bytes, size_bytes

    def _send_flow(self) -> None:
        self.session.windows.send_flow(p.link_flow(self.handle, self._count, self._credit))
