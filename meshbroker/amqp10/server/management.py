"""The pair of links on which RabbitMQ's clients declare: one for requests, and one for answers."""

from collections import deque
from functools import partial
from typing import TYPE_CHECKING, Final

from meshbroker.amqp10.server.receiving import Receiving
from meshbroker.amqp10.server.resources import Answer, Resources
from meshbroker.amqp10.server.sending import Sending
from meshbroker.broker.base.message import Message
from meshbroker.wire.amqp10 import performatives as p
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values import envelope, typed
from meshbroker.wire.values.errors import AmqpError, Code, Refusal
from meshbroker.wire.values.typed import NULL

if TYPE_CHECKING:
    from meshbroker.amqp10.server.session import Session

_REPLY_BYTES: Final = 100  # what keeping one costs beyond its size
_REQUEST_STEPS: Final = 20


class Replies(Sending):
    def __init__(self, session: "Session", request: p.Attach) -> None:
        super().__init__(session, request)
        self.presettled = request.settle_mode != p.UNSETTLED
        self._waiting: deque[bytes] = deque()

    def open(self) -> None:
        source = self.request.source
        assert source is not None
        source.filters = {}
        self.session.connection.replies[self] = None
        self.accept(source)

    def add(self, reply: bytes) -> None:
        if self.attached:
            self.session.take_room(len(reply) + _REPLY_BYTES)
            self._waiting.append(reply)
            self.offer()

    def offer(self) -> None:
        while self._waiting and self.credit:
            if not self.session.windows.has_room or self.session.connection.outbox.full:
                self.session.when_roomy(self)
                return
            self.send(self._take(), b"", [])
        self.drained()

    def released(self) -> None:
        super().released()
        self.session.connection.replies.pop(self, None)
        while self._waiting:
            self._take()

    def _take(self) -> bytes:
        reply = self._waiting.popleft()
        self.session.connection.fixtures.add(-len(reply) - _REPLY_BYTES)
        return reply


class Requests(Receiving):
    def open(self) -> None:
        target = self.request.target
        assert target is not None
        self.accept(target)

    def on_message(self, message: Message) -> None:
        properties = self.arrivals.reader.heading.properties
        verb, path = properties.text(envelope.SUBJECT), properties.text(envelope.TO)
        reply = partial(self._reply, self._partner(), properties.raw(envelope.MESSAGE_ID))
        self.session.clock.run_soon()
        self.session.clock.steps += _REQUEST_STEPS
        self.answer(p.ACCEPTED, 0)
        self.session.attempt(self, partial(Resources(self, reply).serve, verb, path, _value_in(message)))

    def _partner(self) -> Replies:
        """The one of its name. Some clients name the two differently."""
        links = list(self.session.connection.replies)
        if not links:
            raise Refusal("a request to /management needs a receiver with that source, for its answer")
        return min(
            links, key=lambda each: (each.request.name != self.request.name, each.session is not self.session)
        )

    def _reply(self, replies: Replies, request_id: bytes, answer: Answer) -> None:
        fields = [NULL, NULL, NULL, typed.string(str(answer.status)), NULL, request_id]
        about = typed.map_of([typed.string("http:response"), typed.string("1.1")])
        sections = [typed.composite(d.PROPERTIES, fields), typed.descriptor(d.APPLICATION_PROPERTIES), about]
        reply = b"".join([*sections, typed.descriptor(d.VALUE), answer.body])
        self.session.after_commit(answer.ticket, self, partial(replies.add, reply))


def _value_in(message: Message) -> object:
    body = message.body
    if not isinstance(body, bytes):
        raise AmqpError(Code.RESOURCE_ERROR, "a request to /management is too large")
    return typed.decode(body[d.value_at(body, 0, len(body)) :]) if body[:1] == b"\0" else None
