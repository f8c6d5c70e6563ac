"""Messages packed end to end: the payload of a stored batch, and of a batch of loans."""

import struct
from typing import Final

from meshbroker.broker.base.clock import NEVER
from meshbroker.broker.base.message import MAX_TTL_MS, Message
from meshbroker.broker.storage.bodies import PagedBody
from meshbroker.wire.values import envelope
from meshbroker.wire.values import properties as props
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import advance, skip_short, to_bytes, to_text, u16, u32, u64
from meshbroker.wire.values.tables import skip_table

_PERSISTENT: Final = 1
_REDELIVERED: Final = 2
_LARGE: Final = 8  # in place of the body: its first piece, its size, and any digest
_RESTRICTED: Final = 4  # the trail ends with the restriction, and then its size
_ENVELOPED: Final = 16  # likewise the envelope, after that
_RELEASED: Final = 32
_ALL_FLAGS: Final = 63
_SIZE_BYTES: Final = 4
_SIZE: Final = struct.Struct(">I").pack
_REFERENCE: Final = struct.Struct(">QI").pack
_REFERENCE_BYTES: Final = 12

# number, flags, the sizes of the address, the properties, the body and the trail, expiry, publisher
_HEAD: Final = struct.Struct(">IBHIIIQQ").pack
_HEAD_BYTES: Final = 35


def write_record(
    parts: list[bytes],
    number: int,
    message: Message,
    flagged: bool,
    expires_at: float,
    epoch: float,
    identity: int = 0,
    released: bool = False,
) -> int:
    """Returns the size. A large body is only named.

    `number` is the writer's own: a page's slot and how often that was reused, or a delivery count on a link.
    Expiry is written in milliseconds after `epoch`, plus one; a link's epoch is the present, as two nodes
    share no clock.
    A loan's `identity` takes the place of its publisher, which means nothing on another node.
    """
    flags = (_PERSISTENT if message.persistent else 0) | (_REDELIVERED if flagged else 0)
    expiry = 0 if expires_at == NEVER else 1 + max(0, int((expires_at - epoch) * 1000))
    trail = message.trail
    if message.lend_to:
        flags |= _RESTRICTED
        restriction = to_bytes(message.lend_to)
        trail += restriction + _SIZE(len(restriction))
    if message.envelope:
        flags |= _ENVELOPED
        trail += message.envelope + _SIZE(len(message.envelope))
    if released:
        flags |= _RELEASED
    body = message.body
    if not isinstance(body, bytes):
        assert isinstance(body, PagedBody)
        flags |= _LARGE
        body = _REFERENCE(body.first, body.size_bytes) + body.digest
    sizes = len(message.address), len(message.properties), len(body), len(trail)
    parts.append(
        _HEAD(number, flags, sizes[0], sizes[1], sizes[2], sizes[3], expiry, identity or message.publisher)
    )
    parts.append(message.address)
    parts.append(message.properties)
    parts.append(body)
    if trail:
        parts.append(trail)
    return _HEAD_BYTES + sizes[0] + sizes[1] + sizes[2] + sizes[3]


class RecordReader:
    """Each `read` returns a message and leaves the rest of its record in the attributes."""

    def __init__(self, data: bytes, epoch: float) -> None:
        self.number = 0
        self.identity = 0
        self.redelivered = False
        self.released = False
        self.expires_at = NEVER
        self.large_bytes = 0  # if not 0, it is for the caller to give the message its body
        self.first_piece = 0
        self.digest = b""
        self._epoch = epoch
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
        if flags > _ALL_FLAGS:
            raise AmqpError(Code.SYNTAX_ERROR, f"a message record has unknown flags {flags}")
        properties_at = address_at + u16(data, at + 5)
        body_at = properties_at + u32(data, at + 7)
        trail_at = body_at + u32(data, at + 11)
        stop = advance(trail_at, u32(data, at + 15), end)
        self.number = u32(data, at)
        self.redelivered = flags & _REDELIVERED != 0
        self.released = flags & _RELEASED != 0
        expiry = u64(data, at + 19)
        self.expires_at = self._epoch + (expiry - 1) / 1000 if expiry else NEVER
        self._at = stop
        message = Message(
            data[address_at:properties_at],
            data[properties_at:body_at],
            data[body_at:trail_at],
            flags & _PERSISTENT != 0,
        )
        message.publisher = u64(data, at + 27)
        self.large_bytes = 0
        if flags & _LARGE:
            self.digest = data[advance(body_at, _REFERENCE_BYTES, trail_at) : trail_at]
            self.first_piece, self.large_bytes = u64(data, body_at), u32(data, body_at + 8)
            message.body = b""
        if flags & _ENVELOPED:
            message.envelope = _last_field(data, trail_at, stop)
            stop -= len(message.envelope) + _SIZE_BYTES
        if flags & _RESTRICTED:
            restriction = _last_field(data, trail_at, stop)
            message.lend_to = to_text(restriction)
            stop -= len(restriction) + _SIZE_BYTES
        if stop > trail_at:
            message.trail = data[trail_at:stop]
        return message

    def read_checked(self) -> Message | None:
        """For records from another node."""
        message = self.read()
        if message is not None:
            address = message.address
            if skip_short(address, skip_short(address, 0, len(address)), len(address)) != len(address):
                raise AmqpError(Code.SYNTAX_ERROR, "a message record has a malformed address")
            props.check(message.properties)
            if message.trail:
                skip_table(message.trail, 0, len(message.trail))
            if message.envelope:
                envelope.check(message.envelope, self.large_bytes or len(message.body))
            self.identity = message.publisher
            message.publisher = 0
            if self.expires_at != NEVER:
                self.expires_at = min(self.expires_at, self._epoch + MAX_TTL_MS / 1000)
        return message


def _last_field(data: bytes, start: int, stop: int) -> bytes:
    size_at = stop - _SIZE_BYTES
    at = size_at - u32(data, size_at)
    if at < start:
        raise AmqpError(Code.SYNTAX_ERROR, "a message record has a malformed trail")
    return data[at:size_at]
