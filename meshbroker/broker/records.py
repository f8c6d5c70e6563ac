"""Messages packed end to end: the payload of a stored batch, and of a batch of loans."""

import struct
from typing import Final

from meshbroker.broker.message import Message
from meshbroker.wire.errors import AmqpError, Code
from meshbroker.wire.scalars import advance, u16, u32

_PERSISTENT: Final = 1
_REDELIVERED: Final = 2

# number, flags, then the sizes of the address, the properties and the body
_HEAD: Final = struct.Struct(">IBHII").pack
_HEAD_BYTES: Final = 15


def write_record(parts: list[bytes], number: int, message: Message, redelivered: bool) -> int:
    """`number` is the writer's own: a slot in a page, a delivery count on a link. Returns the size."""
    flags = (_PERSISTENT if message.persistent else 0) | (_REDELIVERED if redelivered else 0)
    parts.append(_HEAD(number, flags, len(message.address), len(message.properties), len(message.body)))
    parts.append(message.address)
    parts.append(message.properties)
    parts.append(message.body)
    return _HEAD_BYTES + message.size_bytes


class RecordReader:
    """Each `read` returns a message and leaves the rest of its record in the attributes."""

    def __init__(self, data: bytes) -> None:
        self.number = 0
        self.redelivered = False
        self._data = data
        self._at = 0

    def read(self) -> Message | None:
        data = self._data
        at = self._at
        end = len(data)
        if at == end:
            return None
        address_at = advance(at, _HEAD_BYTES, end)
        flags = data[at + 4]
        if flags > _PERSISTENT | _REDELIVERED:
            raise AmqpError(Code.SYNTAX_ERROR, f"a message record has unknown flags {flags}")
        properties_at = address_at + u16(data, at + 5)
        body_at = properties_at + u32(data, at + 7)
        stop = advance(body_at, u32(data, at + 11), end)
        self.number = u32(data, at)
        self.redelivered = flags & _REDELIVERED != 0
        self._at = stop
        return Message(
            data[address_at:properties_at],
            data[properties_at:body_at],
            data[body_at:stop],
            flags & _PERSISTENT != 0,
        )
