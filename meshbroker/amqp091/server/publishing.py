"""A channel's publishes: put together from frames, routed, then returned or confirmed."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Final

from meshbroker.amqp091.server.confirms import Confirms
from meshbroker.broker.base.message import Message
from meshbroker.broker.routing.exchange import FOR_UPSTREAM, REFUSED, UNROUTABLE, Destination, Pending
from meshbroker.broker.storage.bodies import PagedBody
from meshbroker.operations.publishing import ClientPublisher
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.amqp091.frames import BASIC_CLASS, CONTENT_HEADER_BYTES
from meshbroker.wire.body import Body
from meshbroker.wire.values import properties as props
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import advance, short_string_at, skip_short, u16, u64

if TYPE_CHECKING:
    from meshbroker.amqp091.server.channel import Channel

_MANDATORY: Final = 1
_IMMEDIATE: Final = 2


class Publishing:
    def __init__(self, channel: "Channel") -> None:
        self.in_progress = False
        self._channel = channel
        self._vhost = channel.vhost
        self.publisher = ClientPublisher(channel.actor)
        self.confirms: Confirms | None = None
        self._address = b""
        self._exchange = ""
        self._key = ""
        self._flags = 0
        self._properties = b""
        self._persistent = False
        self._missing_bytes = 0
        self._body: PagedBody | None = None  # one that comes in several frames

    @property
    def paging(self) -> bool:
        """Whether what arrives adds to the pieces that wait for the store."""
        return self._body is not None and len(self._body.pieces) > 0

    def select_confirms(self) -> None:
        if self.confirms is None:
            self.confirms = Confirms(self._vhost.context, self._channel.writer, self._channel.number)

    def release(self) -> None:
        body, self._body = self._body, None
        if body is not None:
            self._channel.connection.partial.add(-len(body.partial))
            self._channel.connection.assembling_bytes -= body.size_bytes - body.missing_bytes

    def on_publish(self, data: bytes, start: int, stop: int) -> None:
        exchange_at = advance(start, 6, stop)
        key_at = skip_short(data, exchange_at, stop)
        flags_at = skip_short(data, key_at, stop)
        advance(flags_at, 1, stop)
        address = data[exchange_at:flags_at]
        if address != self._address:
            self._address = address
            self._exchange = short_string_at(data, exchange_at)
            self._key = short_string_at(data, key_at)
        self._flags = data[flags_at]
        self.in_progress = True

    def on_header(self, data: bytes, start: int, stop: int) -> None:
        if not self.in_progress or self._missing_bytes:
            raise AmqpError(Code.UNEXPECTED_FRAME, "a content header that follows no basic.publish")
        properties_at = advance(start, CONTENT_HEADER_BYTES, stop)
        if u16(data, start) != BASIC_CLASS:
            raise AmqpError(Code.UNEXPECTED_FRAME, f"a content header for class {u16(data, start)}")
        size = u64(data, start + 4)
        self.publisher.require_size(size)
        self._properties = data[properties_at:stop]
        self._persistent = props.check(self._properties) == props.PERSISTENT
        self._missing_bytes = size
        if not size:
            self._complete(b"")

    def on_body(self, data: bytes, start: int, stop: int) -> None:
        size = stop - start
        if not self._missing_bytes:
            if size:  # some clients follow an empty message with an empty body frame
                raise AmqpError(Code.UNEXPECTED_FRAME, "a content body that follows no content header")
            return
        if size > self._missing_bytes:
            raise AmqpError(Code.FRAME_ERROR, "a content body is longer than its header said")
        body = self._body
        if body is None:
            if size == self._missing_bytes:
                self._missing_bytes = 0
                self._complete(data[start:stop])
                return
            body = self._body = self._vhost.context.bodies.begin(self._missing_bytes)
        connection = self._channel.connection
        self._missing_bytes -= size
        partial_bytes = len(body.partial)
        body.add(data[start:stop])
        connection.partial.add(len(body.partial) - partial_bytes)
        connection.assembling_bytes += size
        if not self._missing_bytes:
            self.release()
            self._complete(body.compact())
        else:
            connection.require_room_to_assemble()

    def _complete(self, body: Body) -> None:
        self.in_progress = False
        message = Message(self._address, self._properties, body, self._persistent)
        channel = self._channel
        message.publisher = channel.connection.id
        self._vhost.clock.run_soon()  # what came earlier in this read takes effect first
        self.publisher.admit(self._exchange, message, channel.consuming.reply_queue)
        self._route(message)

    def _route(self, message: Message) -> None:
        channel = self._channel
        try:
            queues = self.publisher.route(self._exchange, self._key, message)
        except Pending as pending:
            channel.wait_for(pending, partial(self._route, message), message.memory_bytes)
            return
        if channel.transaction is not None:
            channel.transaction.publish(message, queues, self._flags)
            return
        self.place(message, queues, self._flags)

    def place(self, message: Message, queues: list[Destination], flags: int) -> int:
        takers = queues
        if flags & _MANDATORY:
            self.publisher.insist(message, queues)
        if flags & _IMMEDIATE:
            self._vhost.clock.run_soon()
            takers = [queue for queue in queues if queue.takes_at_once(message)]
        result = 0
        if takers or not queues:
            result = self.publisher.place(message, takers)
        if result & FOR_UPSTREAM:
            confirms = self.confirms
            tag = 0 if confirms is None else confirms.add_apart()
            self.send_reply(message, flags, partial(self._confirm_reply, tag))
            return 0
        if result & UNROUTABLE and flags & _MANDATORY:
            self._return(message, Code.NO_ROUTE)
        elif flags & _IMMEDIATE and not takers:
            self._return(message, Code.NO_CONSUMERS)
        if self.confirms is not None:
            self.confirms.add(result)
        self._vhost.clock.run_soon()
        return result

    def send_reply(self, message: Message, flags: int, then: Callable[[bool], None]) -> None:
        """`then` is told whether it was accepted, if the channel is still open."""

        def done(result: int) -> None:
            if self._channel.open:
                if result & UNROUTABLE and flags & _MANDATORY:
                    self._return(message, Code.NO_ROUTE)
                then(not result & REFUSED)

        self.publisher.send_reply(message, done)

    def _confirm_reply(self, tag: int, accepted: bool) -> None:
        if self.confirms is not None and tag:
            self.confirms.resolve(tag, accepted)

    def _return(self, message: Message, code: Code) -> None:
        method = m.BasicReturn(
            code=code, text=code.name, exchange=message.exchange, routing_key=message.routing_key
        )
        if self._channel.open:  # a large transaction is placed to its end
            body = self._vhost.context.bodies.parked(message.body)
            self._channel.writer.content(self._channel.number, method, message.properties, body)
