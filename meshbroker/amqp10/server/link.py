"""What every link has: an attach to answer, and an end."""

import logging
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from meshbroker.log import log
from meshbroker.operations.clients import ClientConsumer
from meshbroker.wire.amqp10 import performatives as p
from meshbroker.wire.amqp10.errors import FRAME_SIZE_TOO_SMALL, ILLEGAL_STATE, Fault
from meshbroker.wire.values.descriptors import Composite
from meshbroker.wire.values.errors import AmqpError, Code

if TYPE_CHECKING:
    from meshbroker.amqp10.server.session import Session


class Link:
    def __init__(self, session: "Session", request: p.Attach) -> None:
        self.session = session
        self.request = request
        self.handle = request.handle
        self.attached = True  # at this end
        self.answered = False
        self.size_bytes = 0
        self._undo: list[Callable[[], None]] = []

    def open(self) -> None:
        """It ends in `accept`, at once or later, or raises the error to refuse it with."""
        raise NotImplementedError

    def accepted(self) -> None:
        """The client has its answer."""

    def on_flow(self, flow: p.Flow) -> None:
        raise NotImplementedError

    def on_transfer(self, transfer: Composite, stop: int) -> None:
        raise Fault(ILLEGAL_STATE, "a transfer has come from a link's receiver")

    def on_lost_transfer(self, transfer: Composite) -> None:
        """It has ended the link, or was on its way when the link ended."""

    def on_detach(self, closed: bool) -> None:
        if self.attached:
            self.release()
            self.session.send(p.detach(self.handle, closed, None))

    def review_access(self) -> None:
        """Permissions are new."""

    def consumers(self) -> list[ClientConsumer]:
        return []

    def released(self) -> None:
        """Give up all that it holds."""

    def at_release(self, callback: Callable[[], None]) -> None:
        self._undo.append(callback)

    def accept(self, terminus: p.Terminus, ticket: int = 0) -> None:
        """Once the commit with this ticket is done."""
        answer = self.request.answer()
        if self.request.receiver:
            answer.source = terminus
        else:
            answer.target = terminus
            answer.most_bytes = self.session.vhost.context.limits.max_message_bytes
        if "paired" in self.request.properties:
            answer.properties = {"paired": self.request.properties["paired"]}
        self.session.after_commit(ticket, self, partial(self._accept, answer))

    def fail(self, error: AmqpError) -> None:
        session = self.session
        if not self.attached:
            return
        # Clients ask whether something exists by attaching to it, so that is no news.
        level = logging.DEBUG if error.code == Code.NOT_FOUND else logging.WARNING
        name, address = self.request.name[:100], session.client.endpoint.address
        log.log(level, "detaching link %r of %s: %r", name, address, error.reason)
        if self.answered or self._answer(self.request.answer()):
            self.release()
            session.send(p.detach(self.handle, True, error))

    def release(self) -> None:
        if self.attached:
            self.attached = False
            self.released()
            while self._undo:
                self._undo.pop()()

    def _accept(self, answer: p.Attach) -> None:
        if self._answer(answer):
            self.accepted()

    def _answer(self, answer: p.Attach) -> bool:
        session, encoded = self.session, answer.encode()
        self.answered = session.connection.writer.fits(encoded)
        if self.answered:
            session.send(encoded)
        else:
            session.fail(Fault(FRAME_SIZE_TOO_SMALL, "the answer to an attach is larger than max-frame-size"))
        return self.answered
