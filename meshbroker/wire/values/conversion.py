"""One value, between AMQP 1.0's types and a field table's. Both sides are encoded, so widths are kept."""

from typing import Final
from uuid import UUID

from meshbroker.wire.values import typed
from meshbroker.wire.values.scalars import sized, to_bytes
from meshbroker.wire.values.tables import Decimal, Encoded, Table, Timestamp, decode_value, encode_value
from meshbroker.wire.values.typed import Described, Millis

UUID_PREFIX: Final = "urn:uuid:"
_MOST_LONG: Final = (1 << 63) - 1
_MOST_NESTING: Final = 28  # a table holds it, and dead-lettering must still be able to read that

# Those that both write alike.
_CODES: Final = b"\x50\x51\x60\x61\x70\x71\x81\x72\x82"
_TAGS: Final = b"BbusiIlfd"


def as_field(raw: bytes) -> bytes:
    """A 1.0 value as a table's."""
    code = raw[0]
    if typed.is_text(code):
        return b"S" + sized(raw[typed.content_at(raw, 0) :])
    at = _CODES.find(code)
    if at >= 0:
        return _TAGS[at : at + 1] + raw[1:]
    if code == 0x43 or code == 0x52:
        return b"i" + raw[1:].rjust(4, b"\0")
    if code == 0x54:
        return (b"I\xff\xff\xff" if raw[1] & 0x80 else b"I\0\0\0") + raw[1:]
    return encode_value(for_table(typed.decode(raw)))


def for_table(value: object, depth: int = 0) -> object:
    """A decoded 1.0 value. What a table has no room for is left out."""
    if isinstance(value, Millis):
        return Timestamp(max(value.value, 0) // 1000)
    if isinstance(value, UUID):
        return f"{UUID_PREFIX}{value}"
    if isinstance(value, Described):
        return for_table(value.value, depth)
    if isinstance(value, int) and value > _MOST_LONG:
        return str(value)
    if isinstance(value, list):
        return [for_table(each, depth + 1) for each in value] if depth < _MOST_NESTING else None
    if isinstance(value, dict):
        table: Table = {
            key: for_table(each, depth + 1)
            for key, each in value.items()
            if isinstance(key, str) and len(to_bytes(key)) < 256
        }
        return table if depth < _MOST_NESTING else None
    return value


def as_typed(field: Encoded) -> bytes:
    """A table's value as a 1.0 one."""
    raw = field.raw
    at = _TAGS.find(raw[0])
    return _CODES[at : at + 1] + raw[1:] if at >= 0 else typed.encode(for_typed(decode_value(field)))


def for_typed(value: object) -> object:
    """A table's decoded value."""
    if isinstance(value, str):
        raw = to_bytes(value)
        return value if value.isascii() or value.encode(errors="replace") == raw else raw
    if isinstance(value, Timestamp):
        return Millis(min(value.value * 1000, _MOST_LONG))
    if isinstance(value, Decimal):
        return float(f"{value.digits}e-{value.scale}")
    if isinstance(value, list):
        return [for_typed(each) for each in value]
    if isinstance(value, dict):
        return {key: for_typed(each) for key, each in value.items()}
    return value
