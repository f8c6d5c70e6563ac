"""Field tables, with RabbitMQ's type tags."""

import struct
from dataclasses import dataclass
from typing import Final, TypeAlias

from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import (
    advance,
    short_string,
    short_string_at,
    sized,
    skip_short,
    skip_sized,
    to_bytes,
    to_text,
)

Table: TypeAlias = dict[str, object]

MAX_NESTING: Final = 32


@dataclass(frozen=True)
class Timestamp:
    """Any 64-bit number: clients send milliseconds and worse."""

    value: int


@dataclass(frozen=True)
class Decimal:
    scale: int
    digits: int


@dataclass(frozen=True)
class Encoded:
    """A tagged value that is passed on exactly as it arrived."""

    raw: bytes


_FORMATS: Final = {
    ord(tag): struct.Struct(">" + layout)
    for tag, layout in zip("tbBsuIilLfdTDV", [*"?bBhHiIqqfdQ", "Bi", ""], strict=True)
}
_SIZES: Final = [_FORMATS[tag].size if tag in _FORMATS else -1 for tag in range(256)]
_STRING: Final = 83  # S
_BYTES: Final = 120  # x
_ARRAY: Final = 65  # A
_TABLE: Final = 70  # F
_VOID: Final = 86  # V
_TIMESTAMP: Final = 84  # T
_DECIMAL: Final = 68  # D


def skip_table(data: bytes, at: int, end: int, depth: int = 1) -> int:
    """Check a table without building it, and return the offset after it."""
    stop = skip_sized(data, at, end)
    at += 4
    while at < stop:
        at = skip_value(data, skip_short(data, at, stop), stop, depth)
    return stop


def skip_value(data: bytes, at: int, end: int, depth: int) -> int:
    start = advance(at, 1, end)
    tag = data[at]
    size = _SIZES[tag]
    if size >= 0:
        return advance(start, size, end)
    if tag in (_STRING, _BYTES):
        return skip_sized(data, start, end)
    if tag not in (_ARRAY, _TABLE):
        raise AmqpError(Code.SYNTAX_ERROR, f"unknown field type {chr(tag)!a}")
    if depth >= MAX_NESTING:
        raise AmqpError(Code.SYNTAX_ERROR, f"a field table is nested more than {MAX_NESTING} deep")
    if tag == _TABLE:
        return skip_table(data, start, end, depth + 1)
    stop = skip_sized(data, start, end)
    at = start + 4
    while at < stop:
        at = skip_value(data, at, stop, depth + 1)
    return stop


def decode_table(data: bytes, at: int = 0) -> Table:
    skip_table(data, at, len(data))
    return _read_table(data, at)


def split_table(data: bytes, at: int) -> dict[str, Encoded]:
    """A table's fields left encoded, to change some and keep the types of the rest."""
    stop = skip_sized(data, at, len(data))
    fields: dict[str, Encoded] = {}
    at += 4
    while at < stop:
        start = skip_short(data, at, stop)
        name = short_string_at(data, at)
        at = skip_value(data, start, stop, 1)
        fields.setdefault(name, Encoded(data[start:at]))
    return fields


def find_value(data: bytes, at: int, name: bytes) -> bytes:
    """One field of a table that has been checked, left encoded. `name` is a short string."""
    stop = skip_sized(data, at, len(data))
    at += 4
    while at < stop:
        start = at + 1 + data[at]
        found = start - at == len(name) and data[at:start] == name
        at = _after_value(data, start)
        if found:
            return data[start:at]
    return b""


def decode_value(value: Encoded) -> object:
    return _read_value(value.raw, 0)


def _read_table(data: bytes, at: int) -> Table:
    stop = skip_sized(data, at, len(data))
    table: Table = {}
    at += 4
    while at < stop:
        start = at + 1 + data[at]
        table.setdefault(short_string_at(data, at), _read_value(data, start))
        at = _after_value(data, start)
    return table


def _after_value(data: bytes, at: int) -> int:
    size = _SIZES[data[at]]
    return at + 1 + size if size >= 0 else skip_sized(data, at + 1, len(data))


def _read_value(data: bytes, at: int) -> object:
    tag = data[at]
    if tag == _TABLE:
        return _read_table(data, at + 1)
    stop = _after_value(data, at)
    if tag == _STRING:
        return to_text(data[at + 5 : stop])
    if tag == _BYTES:
        return data[at + 5 : stop]
    if tag == _ARRAY:
        items: list[object] = []
        at += 5
        while at < stop:
            items.append(_read_value(data, at))
            at = _after_value(data, at)
        return items
    if tag == _VOID:
        return None
    fields = _FORMATS[tag].unpack_from(data, at + 1)
    if tag == _TIMESTAMP:
        return Timestamp(fields[0])
    return Decimal(fields[0], fields[1]) if tag == _DECIMAL else fields[0]


def encode_table(table: Table) -> bytes:
    return sized(b"".join([short_string(name) + encode_value(value) for name, value in table.items()]))


def encode_value(value: object) -> bytes:
    if isinstance(value, Encoded):
        return value.raw
    if isinstance(value, str):
        return b"S" + sized(to_bytes(value))
    if isinstance(value, bool):
        return b"t\x01" if value else b"t\x00"
    if isinstance(value, int):
        return struct.pack(">cq", b"l", value)
    if isinstance(value, float):
        return struct.pack(">cd", b"d", value)
    if isinstance(value, bytes):
        return b"x" + sized(value)
    if isinstance(value, dict):
        return b"F" + encode_table(value)
    if isinstance(value, list):
        return b"A" + sized(b"".join([encode_value(item) for item in value]))
    if isinstance(value, Timestamp):
        return struct.pack(">cQ", b"T", value.value)
    if isinstance(value, Decimal):
        return struct.pack(">cBi", b"D", value.scale, value.digits)
    if value is None:
        return b"V"
    raise TypeError(f"a field table cannot hold {type(value).__name__}")


def fingerprint(value: object) -> bytes:
    """Equal for equal values, whatever their integer widths or field order. True is not 1."""
    if isinstance(value, dict):
        return encode_value({name: Encoded(fingerprint(value[name])) for name in sorted(value)})
    if isinstance(value, list):
        return encode_value([Encoded(fingerprint(item)) for item in value])
    return encode_value(value)
