"""A message's properties. They travel as bytes; this checks them and reads the few a broker needs."""

from typing import Final

from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import advance, short_string_at, skip_short, u16
from meshbroker.wire.values.tables import (
    Table,
    decode_table,
    encode_table,
    find_value,
    skip_table,
    split_table,
)

# Each property's flag. They are written in this order, highest bit first.
CONTENT_TYPE: Final = 0x8000
CONTENT_ENCODING: Final = 0x4000
HEADERS: Final = 0x2000
DELIVERY_MODE: Final = 0x1000
PRIORITY: Final = 0x0800
CORRELATION_ID: Final = 0x0400
REPLY_TO: Final = 0x0200
EXPIRATION: Final = 0x0100
MESSAGE_ID: Final = 0x0080
TIMESTAMP: Final = 0x0040
TYPE: Final = 0x0020
USER_ID: Final = 0x0010
APP_ID: Final = 0x0008
_UNDEFINED: Final = 0x0003
NUMBER_BYTES: Final = {DELIVERY_MODE: 1, PRIORITY: 1, TIMESTAMP: 8}
MOST_BYTES: Final = 131072 - 20  # they cannot be split, and must fit the largest frame
PERSISTENT: Final = 2  # a delivery mode


def _skip(raw: bytes, at: int, flag: int) -> int:
    end = len(raw)
    if flag == HEADERS:
        return skip_table(raw, at, end)
    if flag in (DELIVERY_MODE, PRIORITY):
        return advance(at, 1, end)
    if flag == TIMESTAMP:
        return advance(at, 8, end)
    return skip_short(raw, at, end)


def _offset(raw: bytes, wanted: int) -> int:
    """Where a property is, or would go."""
    flags = u16(raw, 0)
    at = 2
    flag = CONTENT_TYPE
    while flag > wanted:
        if flags & flag:
            at = _skip(raw, at, flag)
        flag >>= 1
    return at


def check(raw: bytes) -> int:
    """Refuse properties that would break a consumer's decoder. Returns the delivery mode."""
    if len(raw) < 2 or raw[1] & _UNDEFINED:
        raise AmqpError(Code.SYNTAX_ERROR, "a content header has invalid property flags")
    flags = u16(raw, 0)
    at = 2
    mode_at = 0
    flag = CONTENT_TYPE
    while flags:
        if flags & flag:
            if flag == DELIVERY_MODE:
                mode_at = at
            at = _skip(raw, at, flag)
            flags ^= flag
        flag >>= 1
    if at != len(raw):
        raise AmqpError(Code.SYNTAX_ERROR, "a content header has bytes after its last property")
    return raw[mode_at] if mode_at else 0


def has(raw: bytes, flags: int) -> bool:
    """Whether any of these properties is set."""
    return u16(raw, 0) & flags != 0


def text(raw: bytes, flag: int) -> str | None:
    return short_string_at(raw, _offset(raw, flag)) if has(raw, flag) else None


def number(raw: bytes, flag: int) -> int:
    """One that is set."""
    at = _offset(raw, flag)
    return int.from_bytes(raw[at : at + NUMBER_BYTES[flag]], "big")


def headers(raw: bytes) -> Table:
    return decode_table(raw, _offset(raw, HEADERS)) if has(raw, HEADERS) else {}


def header(raw: bytes, name: bytes) -> bytes:
    """As `find_value`."""
    return find_value(raw, _offset(raw, HEADERS), name) if has(raw, HEADERS) else b""


def priority(raw: bytes) -> int:
    return raw[_offset(raw, PRIORITY)] if has(raw, PRIORITY) else 0


def split_headers(raw: bytes) -> Table:
    """The headers with their values left encoded, for `with_headers`."""
    return dict(split_table(raw, _offset(raw, HEADERS))) if has(raw, HEADERS) else {}


def with_headers(raw: bytes, table: Table) -> bytes:
    return replace(raw, HEADERS, encode_table(table))


def replace(raw: bytes, flag: int, encoded: bytes | None) -> bytes:
    """Set or remove one property, and leave the others' bytes alone."""
    start = _offset(raw, flag)
    stop = _skip(raw, start, flag) if has(raw, flag) else start
    flags = u16(raw, 0) & ~flag | (0 if encoded is None else flag)
    return b"".join([flags.to_bytes(2, "big"), raw[2:start], encoded or b"", raw[stop:]])
