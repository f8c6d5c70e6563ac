"""A channel that publishes with confirms, and tells what became of each message."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable

from meshbroker.amqp091.client.channel import Channel, Listener
from meshbroker.amqp091.client.connection import ClientConnection
from meshbroker.amqp091.client.content import Content
from meshbroker.broker.base.message import Message
from meshbroker.broker.routing.exchange import REFUSED, UNROUTABLE
from meshbroker.broker.storage.bodies import digest_of
from meshbroker.dialing.writer import LOST, passed_on
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.amqp091.frames import CONTENT_HEADER_BYTES, FRAME_OVERHEAD
from meshbroker.wire.body import Body, LargeBody

Identity = tuple[bytes, bytes, bytes]  # a body's digest, an address and properties


class _Hashed(LargeBody):
    """It is read once, and by the time that it can come back its digest is known."""

    def __init__(self, body: LargeBody) -> None:
        super().__init__(body.size_bytes)
        self.hash = hashlib.sha256()
        self._body = body

    def read(self, at: int, most_bytes: int, wake: Callable[[], None]) -> bytes:
        data = self._body.read(at, most_bytes, wake)
        self.hash.update(data)
        return data


class _Publish:
    def __init__(self, message: Message, done: Callable[[int], None]) -> None:
        self.message = message
        self.done = done
        self._digest = b""

    @property
    def identity(self) -> Identity:
        body = self.message.body
        if isinstance(body, _Hashed):
            self._digest = body.hash.digest()
        elif not self._digest:
            self._digest = digest_of(body)
        return self._digest, self.message.address, self.message.properties


class Sender(Listener):
    """A return names no publish, so it is charged to the next confirm of one with the same content."""

    def __init__(self, connection: ClientConnection, on_refusal: Callable[[int, str], None]) -> None:
        self.channel = Channel(connection.channels, self)
        self.unconfirmed_bytes = 0
        self._url = connection.endpoint.url
        self._writer = connection.writer
        self._on_refusal = on_refusal
        self._last_tag = 0
        self._unconfirmed: OrderedDict[int, _Publish] = OrderedDict()
        self._returns: dict[Identity, int] = {}
        self.channel.call(m.ConfirmSelect())

    @property
    def unconfirmed(self) -> int:
        return len(self._unconfirmed)

    def publish(self, message: Message, address: bytes, mandatory: bool, done: Callable[[int], None]) -> None:
        """`done` gets 0, UNROUTABLE, REFUSED or LOST."""
        properties = passed_on(message.properties, self._url)
        if len(properties) + CONTENT_HEADER_BYTES + FRAME_OVERHEAD > self._writer.frame_max:
            done(REFUSED)  # it would cost the whole connection
            return
        body: Body = message.body if isinstance(message.body, bytes) else _Hashed(message.body)
        sent = Message(address, properties, body, message.persistent)
        self._last_tag += 1
        self._unconfirmed[self._last_tag] = _Publish(sent, done)
        self.unconfirmed_bytes += sent.size_bytes
        method = m.BasicPublish(exchange=sent.exchange, routing_key=sent.routing_key, mandatory=mandatory)
        self.channel.publish(method, properties, sent.body)

    def close(self) -> None:
        self.channel.close()
        while self._unconfirmed:
            self._resolve(next(iter(self._unconfirmed)), LOST)

    def received(self, method: m.Method, content: Content) -> None:
        message = content.message
        returned = (digest_of(message.body), message.address, message.properties)
        suspects = [returned]
        if not any(sent.identity == returned for sent in self._unconfirmed.values()):
            # The server has changed it. Sending one twice is better than losing it.
            suspects = [sent.identity for sent in self._unconfirmed.values()]
            suspects = [each for each in suspects if each[0] == returned[0]] or suspects
        for identity in suspects:
            self._returns[identity] = self._returns.get(identity, 0) + 1

    def notified(self, method: m.Method) -> None:
        if not isinstance(method, m.BasicAck | m.BasicNack):
            super().notified(method)
            return
        result = 0 if isinstance(method, m.BasicAck) else REFUSED
        if method.multiple:
            last = method.tag or self._last_tag
            while self._unconfirmed and (tag := next(iter(self._unconfirmed))) <= last:
                self._resolve(tag, result)
        elif method.tag in self._unconfirmed:
            self._resolve(method.tag, result)

    def refused(self, code: int, text: str) -> None:
        self.close()
        self._on_refusal(code, text)

    def _resolve(self, tag: int, result: int) -> None:
        sent = self._unconfirmed.pop(tag)
        self.unconfirmed_bytes -= sent.message.size_bytes
        if self._returns and not result:
            count = self._returns.pop(sent.identity, 0)
            if count:
                result = UNROUTABLE
            if count > 1:
                self._returns[sent.identity] = count - 1
        if not self._unconfirmed:
            self._returns.clear()
        sent.done(result)
