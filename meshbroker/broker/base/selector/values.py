"""What a selector computes with: booleans, longs, doubles, strings, and None for null and unknown."""

import math
from typing import Final

# What is known of a value with no message at hand. Errors quote these.
ANY: Final = "a header"
CONDITION: Final = "a condition"
NUMBER: Final = "a number"
STRING: Final = "a string"

OPAQUE: Final = object()  # a table or an array: it is not null, but every comparison with it is unknown

LEAST_LONG: Final = -(2**63)
MOST_LONG: Final = 2**63 - 1

# A comparison is the set of outcomes that make it true.
LESS: Final = 1
EQUAL: Final = 2
GREATER: Final = 4
_UNORDERED: Final = 8  # two strings or booleans that differ, or a NaN
UNEQUAL: Final = LESS | GREATER | _UNORDERED
COMPARISONS: Final = {
    "=": EQUAL,
    "<>": UNEQUAL,
    "<": LESS,
    "<=": LESS | EQUAL,
    ">": GREATER,
    ">=": GREATER | EQUAL,
}


def is_unknown(value: object) -> bool:
    return value is None or value is OPAQUE


def _is_number(value: object) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool)


def _double(number: object) -> float:
    if isinstance(number, float):
        return number
    assert isinstance(number, int)
    return float(number)


def compare(wanted: int, left: object, right: object) -> object:
    """Unlike types give false, even for <>. So does putting strings or booleans in order."""
    if is_unknown(left) or is_unknown(right):
        return None
    if _is_number(left) and _is_number(right):
        return _order(left, right) & wanted != 0
    if type(left) is not type(right):
        return False
    return wanted == (EQUAL if left == right else UNEQUAL)


def _order(left: object, right: object) -> int:
    if isinstance(left, int) and isinstance(right, int):
        return LESS if left < right else GREATER if left > right else EQUAL
    # Python would compare a long with a double exactly; Java rounds it first.
    a, b = _double(left), _double(right)
    return LESS if a < b else GREATER if a > b else EQUAL if a == b else _UNORDERED


def calculate(operator: str, left: object, right: object) -> object:
    """Unknown where Java would throw, wrap around, or give an infinity or a NaN."""
    if not _is_number(left) or not _is_number(right) or (operator == "/" and right == 0):
        return None
    if isinstance(left, int) and isinstance(right, int):
        exact = _with_longs(operator, left, right)
        return exact if LEAST_LONG <= exact <= MOST_LONG else None
    approximate = _with_doubles(operator, _double(left), _double(right))
    return None if math.isinf(approximate) or math.isnan(approximate) else approximate


def _with_longs(operator: str, a: int, b: int) -> int:
    if operator == "/":
        quotient = abs(a) // abs(b)  # towards zero, which // alone is not
        return quotient if (a < 0) == (b < 0) else -quotient
    return a + b if operator == "+" else a - b if operator == "-" else a * b


def _with_doubles(operator: str, a: float, b: float) -> float:
    if operator == "/":
        return a / b
    return a + b if operator == "+" else a - b if operator == "-" else a * b
