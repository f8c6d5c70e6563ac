"""Integers and strings as AMQP writes them.

Text is UTF-8, but clients put any bytes in it, so those that are not survive as lone surrogates.
"""

import struct
from typing import Final

from meshbroker.wire.values.errors import AmqpError, Code

_U32: Final = struct.Struct(">I").pack


def u16(data: bytes, at: int) -> int:
    return data[at] << 8 | data[at + 1]


def u32(data: bytes, at: int) -> int:
    return data[at] << 24 | data[at + 1] << 16 | data[at + 2] << 8 | data[at + 3]


def u64(data: bytes, at: int) -> int:
    return u32(data, at) << 32 | u32(data, at + 4)


def to_text(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def short_string(text: str) -> bytes:
    raw = to_bytes(text)
    return bytes((len(raw),)) + raw


def sized(raw: bytes) -> bytes:
    return _U32(len(raw)) + raw


def advance(at: int, size: int, end: int) -> int:
    """The offset `size` bytes on, which must not pass `end`."""
    if at + size > end:
        raise AmqpError(Code.SYNTAX_ERROR, "a field runs past the end of its frame or table")
    return at + size


def skip_short(data: bytes, at: int, end: int) -> int:
    """The offset after a value with a one-byte length."""
    return advance(advance(at, 1, end), data[at], end)


def skip_sized(data: bytes, at: int, end: int) -> int:
    """The offset after a value with a four-byte length."""
    return advance(advance(at, 4, end), u32(data, at), end)


def short_string_at(data: bytes, at: int) -> str:
    return to_text(data[at + 1 : at + 1 + data[at]])
