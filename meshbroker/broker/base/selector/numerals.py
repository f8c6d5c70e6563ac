"""Numbers as Java writes them."""

import math
import re
import struct
from typing import Final

from meshbroker.broker.base.selector.values import LEAST_LONG, MOST_LONG

_DIGITS: Final = "[0-9](?:[0-9_]*[0-9])?"
_HEX: Final = "[0-9a-f](?:[0-9a-f_]*[0-9a-f])?"
_EXACT: Final = re.compile(f"(0x{_HEX}|0b[01](?:[01_]*[01])?|0[0-7_]*[0-7]|0|(?!0){_DIGITS})l?")
_APPROXIMATE: Final = re.compile(
    rf"((?=.*[.efd])(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:e[+-]?{_DIGITS})?"
    rf"|0x(?:{_HEX}(?:\.(?:{_HEX})?)?|\.{_HEX})p[+-]?{_DIGITS})[fd]?"
)


def parse_number(text: str, negative: bool) -> object:
    """None if it is malformed or out of range. The sign counts, as the least long has no opposite."""
    text = text.lower()
    exact = _EXACT.fullmatch(text)
    if exact is not None:
        return _long(exact.group(1).replace("_", ""), negative)
    approximate = _APPROXIMATE.fullmatch(text)
    if approximate is not None:
        return _double(approximate.group(1).replace("_", ""), text.endswith("f"), negative)
    return None


def _long(digits: str, negative: bool) -> object:
    if digits.startswith("0"):
        value = int(digits, 16 if "x" in digits else 2 if "b" in digits else 8)
        if value >> 63 == 1:  # these forms spell out the sign bit
            value -= 2 * (MOST_LONG + 1)
    elif len(digits) > 19:
        return None
    else:
        value = int(digits)
    if negative:
        value = -value
    return value if LEAST_LONG <= value <= MOST_LONG else None


def _double(digits: str, single: bool, negative: bool) -> object:
    try:
        value = float.fromhex(digits) if "x" in digits else float(digits)
        if single:  # so that 0.1f equals a 32-bit header
            value = struct.unpack(">f", struct.pack(">f", value))[0]
    except OverflowError:
        return None
    if math.isinf(value):
        return None
    return -value if negative else value
