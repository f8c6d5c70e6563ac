"""Messages as they come from another broker, and as they go to one."""

from meshbroker.broker.base.message import Message, oversize, ttl_s_of
from meshbroker.broker.context import Context
from meshbroker.broker.storage.bodies import PagedBody
from meshbroker.dialing.reader import NO_PROPERTIES
from meshbroker.wire.amqp091.frames import CONTENT_HEADER_BYTES
from meshbroker.wire.values import properties as props
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import advance, u64


class Content:
    """Puts one message together. One with a `flaw` is read to its end, but not kept."""

    def __init__(self, address: bytes, context: Context, is_return: bool) -> None:
        self._is_return = is_return  # then its digest says which publish it was
        self.message = Message(address, NO_PROPERTIES, b"", False)
        self.flaw = ""
        self._context = context
        self._missing_bytes = -1
        self._body: PagedBody | None = None

    def add_header(self, data: bytes, start: int, stop: int) -> bool:
        """Returns whether the message is whole, as `add_body` does."""
        if self._missing_bytes >= 0:
            raise AmqpError(Code.UNEXPECTED_FRAME, "a second content header")
        properties = data[advance(start, CONTENT_HEADER_BYTES, stop) : stop]
        size = self._missing_bytes = u64(data, start + 4)
        try:
            self.message.persistent = props.check(properties) == props.PERSISTENT
        except AmqpError as error:
            self.flaw = f"its properties are malformed: {error.reason}"
        else:
            self.message.properties = properties
            self.message.ttl_s = ttl_s_of(properties)
        if flaw := oversize(size, self._context.limits.max_message_bytes):
            self.flaw = f"it is {flaw}"
        return not size

    def add_body(self, data: bytes, start: int, stop: int) -> bool:
        if stop - start > self._missing_bytes:
            raise AmqpError(Code.UNEXPECTED_FRAME, "a content body that no header announced")
        if self._body is None and stop - start < self._missing_bytes and not self.flaw:
            self._body = self._context.bodies.begin(self._missing_bytes, self._is_return)
        self._missing_bytes -= stop - start
        if self._body is not None:
            self._body.add(data[start:stop])
            if not self._missing_bytes:
                self.message.body = self._body.compact()
        elif not self.flaw:
            self.message.body = data[start:stop]
        return not self._missing_bytes
