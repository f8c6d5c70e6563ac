"""A method's arguments, given the list of their kinds."""

from enum import IntEnum
from typing import Any, Final

from meshbroker.wire.values import scalars
from meshbroker.wire.values.tables import decode_table, encode_table


class Kind(IntEnum):
    """An integer's kind is its width in bytes."""

    BIT = 0
    OCTET = 1
    SHORT = 2
    LONG = 4
    LONG_LONG = 8
    SHORT_STRING = 9
    LONG_STRING = 10
    TABLE = 11


_BIT: Final = int(Kind.BIT)
_SHORT_STRING: Final = int(Kind.SHORT_STRING)
_LONG_STRING: Final = int(Kind.LONG_STRING)
_TABLE: Final = int(Kind.TABLE)


def decode_fields(kinds: list[int], data: bytes, at: int) -> list[object]:
    values: list[object] = []
    end = len(data)
    bit = 0  # neighbouring bits share a byte; no method has more than eight
    for kind in kinds:
        start = at
        if kind == _BIT:
            if not bit:
                at = scalars.advance(at, 1, end)
            values.append(data[at - 1] >> bit & 1 == 1)
        elif kind == _SHORT_STRING:
            at = scalars.skip_short(data, at, end)
            values.append(scalars.short_string_at(data, start))
        elif kind == _LONG_STRING:
            at = scalars.skip_sized(data, at, end)
            values.append(data[start + 4 : at])
        elif kind == _TABLE:
            at = scalars.skip_sized(data, at, end)
            values.append(decode_table(data, start))
        else:
            at = scalars.advance(at, kind, end)
            values.append(int.from_bytes(data[start:at], "big"))
        bit = bit + 1 if kind == _BIT else 0
    return values


def encode_fields(kinds: list[int], values: list[Any]) -> bytes:
    out = bytearray()
    bit = 0
    for kind, value in zip(kinds, values, strict=True):
        if kind == _BIT:
            if not bit:
                out.append(0)
            out[-1] |= value << bit
        elif kind == _SHORT_STRING:
            out += scalars.short_string(value)
        elif kind == _LONG_STRING:
            out += scalars.sized(value)
        elif kind == _TABLE:
            out += encode_table(value)
        else:
            out += value.to_bytes(kind, "big")
        bit = bit + 1 if kind == _BIT else 0
    return bytes(out)
