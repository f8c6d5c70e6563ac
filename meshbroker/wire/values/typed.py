"""AMQP 1.0's type system. Each value begins with a format code, whose upper half says how long it is.

Values are mostly passed on as they came, so `skip` and `Items` find them without building them.
"""

import struct
from dataclasses import dataclass
from typing import Any, Final
from uuid import UUID

from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import advance, to_bytes, to_text, u32, u64
from meshbroker.wire.values.tables import MAX_NESTING

NULL: Final = b"\x40"
TRUE: Final = b"\x41"
FALSE: Final = b"\x42"
MOST_ITEMS: Final = 65_536  # in all that one value holds
_MOST_FREE_ITEMS: Final = 32  # beyond one for each of its bytes, as an array's may take no room at all

DESCRIBED: Final = 0x00
NULL_CODE: Final = 0x40
TIMESTAMP_CODE: Final = 0x83
UUID_CODE: Final = 0x98
BINARY_CODES: Final = b"\xa0\xb0"
STRING_CODES: Final = b"\xa1\xb1"
SYMBOL_CODES: Final = b"\xa3\xb3"
LIST_CODES: Final = b"\x45\xc0\xd0"
MAP_CODES: Final = b"\xc1\xd1"
ARRAY_CODES: Final = b"\xe0\xf0"
_CHAR_CODE: Final = 0x73

_CONSTANTS: Final[dict[int, object]] = {0x40: None, 0x41: True, 0x42: False, 0x43: 0, 0x44: 0}
_NUMBERS: Final = {
    code: struct.Struct(">" + layout)
    for code, layout in zip(
        b"\x56\x50\x60\x70\x52\x80\x53\x51\x61\x71\x54\x81\x55\x72\x82", "?BHIBQBbhibqbfd", strict=True
    )
}
_DECIMAL_CODES: Final = b"\x74\x84\x94"
_KNOWN: Final = bytes([*_CONSTANTS, *_NUMBERS, TIMESTAMP_CODE, UUID_CODE, _CHAR_CODE]) + b"".join(
    [_DECIMAL_CODES, BINARY_CODES, STRING_CODES, SYMBOL_CODES, LIST_CODES, MAP_CODES, ARRAY_CODES]
)
# By format code: how many bytes follow it, or hold the size of the rest. 255 for an unknown code.
_WIDTHS: Final = bytes(
    [(0, 1, 2, 4, 8, 16, 1, 4, 1, 4, 1, 4)[(code >> 4) - 4] if code in _KNOWN else 255 for code in range(256)]
)
_FIRST_SIZED: Final = 0xA0
_FOUR: Final = struct.Struct(">BI").pack
_EIGHT: Final = struct.Struct(">BQ").pack
_SIGNED: Final = struct.Struct(">Bq").pack
_DOUBLE: Final = struct.Struct(">Bd").pack
_SMALL_HEAD: Final = struct.Struct(">BBB").pack
_LARGE_HEAD: Final = struct.Struct(">BII").pack
_SMALL_UINTS: Final = [b"\x43", *[bytes((0x52, number)) for number in range(1, 256)]]


@dataclass(frozen=True)
class Millis:
    """A timestamp."""

    value: int


@dataclass(frozen=True)
class Described:
    descriptor: Any  # mypyc cannot compile a field of the type object
    value: Any


def malformed(what: str) -> AmqpError:
    return AmqpError(Code.SYNTAX_ERROR, what)


# Finding


def extent(data: bytes, at: int, end: int) -> int:
    """The offset after a value, of which only the start need be there. 0 if too little of it is."""
    left = 1
    while left:
        if at >= end:
            return 0
        code = data[at]
        if code == DESCRIBED:
            left += 1
            if left > MAX_NESTING:
                raise _too_deep()
            at += 1
            continue
        width = _width(code)
        if code >= _FIRST_SIZED:
            if at + width >= end:
                return 0
            width += data[at + 1] if width == 1 else u32(data, at + 1)
        at += 1 + width
        left -= 1
    return at


def skip(data: bytes, at: int, end: int) -> int:
    """The offset after a value. What it holds is not looked at."""
    stop = extent(data, at, end)
    if not stop or stop > end:
        raise malformed("a value runs past the end of what holds it")
    return stop


def content_at(data: bytes, at: int) -> int:
    """Where the bytes of a binary, a string or a symbol begin."""
    return at + 1 + _WIDTHS[data[at]]


def _width(code: int) -> int:
    width = _WIDTHS[code]
    if width == 255:
        raise malformed(f"unknown format code {code:#04x}")
    return width


def _too_deep() -> AmqpError:
    return malformed(f"a value is nested more than {MAX_NESTING} deep")


class Items:
    """A list's or a map's items, left encoded. One that is missing reads as null."""

    def __init__(self, data: bytes, at: int, end: int, codes: bytes = LIST_CODES) -> None:
        self.data = data
        self.stop = skip(data, at, end)
        code = data[at]
        if code not in codes and code != NULL_CODE:
            raise malformed(
                f"expected a {'list' if codes == LIST_CODES else 'map'}, not format code {code:#04x}"
            )
        width = _WIDTHS[code]
        at = advance(at + 1, 2 * width, self.stop)
        self.count = 0 if not width else data[at - 1] if width == 1 else u32(data, at - 4)
        if self.count > MOST_ITEMS:
            raise _too_many(MOST_ITEMS)
        self.starts = [at]  # and the end of the last
        for _ in range(self.count):
            at = skip(data, at, self.stop)
            self.starts.append(at)
        if at != self.stop or (self.count & 1 and code in MAP_CODES):
            raise malformed("a list or map does not hold what its size and count say")

    def code(self, index: int) -> int:
        return self.data[self.starts[index]] if index < self.count else NULL_CODE

    def has(self, index: int) -> bool:
        return self.code(index) != NULL_CODE

    def raw(self, index: int) -> bytes:
        return self.data[self.starts[index] : self.starts[index + 1]] if index < self.count else NULL

    def value(self, index: int) -> object:
        return decode(self.raw(index))

    def flag(self, index: int) -> bool:
        code = self.code(index)
        if code == 0x56:
            return self.data[self.starts[index] + 1] != 0
        if not NULL_CODE <= code <= 0x42:
            raise self._wrong(index, "a boolean")
        return code == 0x41

    def number(self, index: int, default: int = -1) -> int:
        """An unsigned one."""
        code = self.code(index)
        if code == NULL_CODE:
            return default
        at = self.starts[index] + 1
        if code == 0x70:
            return u32(self.data, at)
        if code == 0x52 or code == 0x50 or code == 0x53:
            return self.data[at]
        if code == 0x43 or code == 0x44:
            return 0
        if code == 0x60:
            return self.data[at] << 8 | self.data[at + 1]
        if code == 0x80:
            return u64(self.data, at)
        raise self._wrong(index, "an unsigned integer")

    def content(self, index: int) -> bytes:
        """The bytes of a binary, a string or a symbol."""
        code = self.code(index)
        if code == NULL_CODE:
            return b""
        if not _FIRST_SIZED <= code < 0xC0:
            raise self._wrong(index, "a string, a symbol or a binary")
        return self.data[content_at(self.data, self.starts[index]) : self.starts[index + 1]]

    def text(self, index: int) -> str:
        return to_text(self.content(index))

    def texts(self, index: int) -> list[str]:
        """A field that holds one symbol, or several."""
        value = self.value(index)
        return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]

    def entries(self, index: int) -> dict[str, bytes]:
        return entries_of(self.raw(index))

    def _wrong(self, index: int, expected: str) -> AmqpError:
        return malformed(f"field {index + 1} must be {expected}, not format code {self.code(index):#04x}")


def entries_of(raw: bytes) -> dict[str, bytes]:
    """A map's values, left encoded. Those whose keys are not text are left out."""
    items = Items(raw, 0, len(raw), MAP_CODES)
    keys = range(0, items.count, 2)
    return {items.text(at): items.raw(at + 1) for at in keys if is_text(items.code(at))}


def is_text(code: int) -> bool:
    return code & 0xED == 0xA1


def _too_many(most: int) -> AmqpError:
    return malformed(f"a value holds more than {most} items")


# Decoding


def decode(raw: bytes) -> object:
    """Symbols and characters become text, arrays lists, and decimals their bytes."""
    return _Decoder(raw).value(len(raw), 0)


class _Decoder:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0
        self._items = 0
        self._most_items = min(len(data) + _MOST_FREE_ITEMS, MOST_ITEMS)

    def value(self, end: int, depth: int) -> object:
        code = self._take(1, end)[0]
        if code != DESCRIBED:
            return self._after(code, end, depth)
        if depth >= MAX_NESTING:
            raise _too_deep()
        descriptor = self.value(end, depth + 1)
        return Described(descriptor, self.value(end, depth + 1))

    def _take(self, size: int, end: int) -> bytes:
        start, self._at = self._at, advance(self._at, size, end)
        return self._data[start : self._at]

    def _after(self, code: int, end: int, depth: int) -> object:
        raw = self._take(_width(code), end)
        if code in _NUMBERS:
            return _NUMBERS[code].unpack(raw)[0]
        if code < _FIRST_SIZED:
            return _fixed(code, raw)
        size = int.from_bytes(raw)
        if code in BINARY_CODES:
            return self._take(size, end)
        if is_text(code):
            return to_text(self._take(size, end))
        stop = advance(self._at, size, end)
        count = int.from_bytes(self._take(len(raw), stop))
        self._items += count
        if self._items > self._most_items:
            raise _too_many(self._most_items)
        if depth >= MAX_NESTING:
            raise _too_deep()
        if code in ARRAY_CODES:
            items = self._elements(count, stop, depth + 1)
        else:
            items = [self.value(stop, depth + 1) for _ in range(count)]
        if self._at != stop or (count & 1 and code in MAP_CODES):
            raise malformed("a list, map or array does not hold what its size and count say")
        if code not in MAP_CODES:
            return items
        try:
            return dict(zip(items[::2], items[1::2], strict=True))
        except TypeError:
            raise malformed("a map's key is a list or a map") from None

    def _elements(self, count: int, stop: int, depth: int) -> list[object]:
        if not count and self._at == stop:
            return []
        code = self._take(1, stop)[0]
        if code != DESCRIBED:
            return [self._after(code, stop, depth) for _ in range(count)]
        descriptor = self.value(stop, depth)
        code = self._take(1, stop)[0]
        return [Described(descriptor, self._after(code, stop, depth)) for _ in range(count)]


def _fixed(code: int, raw: bytes) -> object:
    if code == TIMESTAMP_CODE:
        return Millis(int.from_bytes(raw, signed=True))
    if code == UUID_CODE:
        return UUID(bytes=raw)
    if code == _CHAR_CODE:
        return raw.decode("utf-32-be", "replace")
    if code in _DECIMAL_CODES:
        return raw
    return _CONSTANTS.get(code, [])


# Encoding


def boolean(value: bool) -> bytes:
    return TRUE if value else FALSE


def ubyte(value: int) -> bytes:
    return bytes((0x50, value))


def ushort(value: int) -> bytes:
    return bytes((0x60, value >> 8, value & 0xFF))


def uint(value: int) -> bytes:
    return _SMALL_UINTS[value] if value < 256 else _FOUR(0x70, value)


def ulong(value: int) -> bytes:
    return bytes((0x53, value)) if value < 256 else _EIGHT(0x80, value)


def int32(value: int) -> bytes:
    return b"\x71" + value.to_bytes(4, signed=True)


def timestamp(ms: int) -> bytes:
    return _SIGNED(TIMESTAMP_CODE, ms)


def binary_head(size: int) -> bytes:
    return _sized(0xA0, size)


def binary(value: bytes) -> bytes:
    return _sized(0xA0, len(value)) + value


def string(value: str) -> bytes:
    """A client's decoder may fail on what is not UTF-8."""
    raw = value.encode(errors="replace")
    return _sized(0xA1, len(raw)) + raw


def symbol(value: str) -> bytes:
    raw = to_bytes(value)
    return _sized(0xA3, len(raw)) + raw


def symbols(values: list[str]) -> bytes:
    return array_of([symbol(each) for each in values]) if values else NULL


def list_of(items: list[bytes]) -> bytes:
    return compound(0xC0, len(items), b"".join(items)) if items else b"\x45"


def map_of(items: list[bytes]) -> bytes:
    """Keys and values in turn."""
    return compound(0xC1, len(items), b"".join(items))


def symbol_map(entries: dict[str, bytes]) -> bytes:
    return map_of([part for key, value in entries.items() for part in (symbol(key), value)])


def array_of(items: list[bytes]) -> bytes:
    """Of strings, of symbols or of maps, and at least one."""
    parts = [bytes((items[0][0] | 0x10,))]
    for item in items:
        if item[0] & 0x10:
            parts.append(item[1:])
        elif item[0] in MAP_CODES:
            parts.append(_LARGE_HEAD(0, item[1] + 3, item[2])[1:] + item[3:])
        else:
            parts.append(b"\0\0\0" + item[1:])
    return compound(0xE0, len(items), b"".join(parts))


def compound(small_code: int, count: int, content: bytes) -> bytes:
    if len(content) < 255 and count < 256:
        return _SMALL_HEAD(small_code, len(content) + 1, count) + content
    return _LARGE_HEAD(small_code | 0x10, len(content) + 4, count) + content


def descriptor(code: int) -> bytes:
    return b"\0" + ulong(code)


def composite(code: int, fields: list[bytes]) -> bytes:
    """A described list, less the nulls at its end."""
    count = len(fields)
    while count and fields[count - 1] == NULL:
        count -= 1
    return descriptor(code) + list_of(fields[:count])


def encode(value: object) -> bytes:
    """Text is a string, and an integer a long."""
    if isinstance(value, str):
        return string(value)
    if isinstance(value, bool):
        return boolean(value)
    if isinstance(value, int):
        return _SIGNED(0x81, value) if value < 1 << 63 else ulong(value)
    if isinstance(value, float):
        return _DOUBLE(0x82, value)
    if isinstance(value, bytes):
        return binary(value)
    if isinstance(value, list):
        return list_of([encode(each) for each in value])
    if isinstance(value, dict):
        return map_of([encode(part) for entry in value.items() for part in entry])
    if isinstance(value, Millis):
        return timestamp(value.value)
    if isinstance(value, UUID):
        return bytes((UUID_CODE,)) + value.bytes
    if isinstance(value, Described):
        return b"\0" + encode(value.descriptor) + encode(value.value)
    if value is None:
        return NULL
    raise TypeError(f"AMQP 1.0 has no type for {type(value).__name__}")


def _sized(small_code: int, size: int) -> bytes:
    return bytes((small_code, size)) if size < 256 else _FOUR(small_code | 0x10, size)
