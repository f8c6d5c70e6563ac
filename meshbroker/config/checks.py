"""Rules that several tables share. Each raises `BadValue`."""

import math
import re
from collections.abc import Iterable

from meshbroker.config.errors import BadValue
from meshbroker.config.patterns import MATCH_ANYTHING, BadPattern, shared_pattern

NODE_NAME = re.compile(r"\w[\w.@-]*")
_SHORT_STRING_BYTES = 255


def node_name(text: str) -> None:
    """A node's name becomes one part of a path, and appears bare in logs."""
    name("name", text)
    if not NODE_NAME.fullmatch(text):
        raise BadValue(
            'must be like "eu-west": a letter or digit, then letters, digits and _ - . @, with no spaces',
            key="name",
        )


def is_node_pattern(text: str) -> bool:
    return NODE_NAME.fullmatch(text.replace("*", "x")) is not None


def node_patterns(key: str, patterns: tuple[str, ...] | None) -> None:
    for index, text in enumerate(patterns or ()):
        if not is_node_pattern(text):
            raise BadValue(
                'must be a node\'s name, in which * stands for any text, such as "eu-*"',
                key=f"{key}[{index}]",
            )


def name(key: str, text: str) -> None:
    if not text:
        raise BadValue("is empty; give it a value", key=key)
    short_string(key, text)


def short_string(key: str, text: str | None) -> None:
    if text is not None and len(text.encode()) > _SHORT_STRING_BYTES:
        raise BadValue(f"is longer than {_SHORT_STRING_BYTES} bytes; shorten it", key=key)


def in_range(key: str, value: int | None, lowest: int, highest: int = 2**63 - 1) -> None:
    if value is not None and not lowest <= value <= highest:
        raise BadValue(f"must be from {lowest} to {highest}", key=key)


def seconds(key: str, value: float | None) -> None:
    if value is not None and not 0 < value < math.inf:
        raise BadValue("must be a finite number of seconds above 0", key=key)


def one_of(key: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise BadValue(f"is {value!r}; use one of: {', '.join(choices)}", key=key)


def pattern(key: str, text: str | None) -> None:
    try:
        if text and text not in MATCH_ANYTHING:
            shared_pattern(text)
    except BadPattern as error:
        raise BadValue(
            f"{error}; '.*' matches every name, and '^jobs' those that start with jobs", key=key
        ) from None


def at_most_one(table: object, *keys: str) -> None:
    given = [key for key in keys if getattr(table, key) is not None]
    if len(given) > 1:
        raise BadValue(f"is set, and so is {given[0]}; keep one of them", key=given[1])


def both_or_neither(table: object, one: str, other: str) -> None:
    for key, partner in ((one, other), (other, one)):
        if getattr(table, key) is not None and getattr(table, partner) is None:
            raise BadValue(f"is set without {partner}; add that too", key=key)


def unique(table: str, names: Iterable[tuple[str, str]], key: str = "name") -> None:
    """Each of `names` is a scope, and a name that must be unique in it."""
    first: dict[tuple[str, str], int] = {}
    for index, scoped in enumerate(names):
        if (earlier := first.setdefault(scoped, index)) != index:
            other = f"{table}[{earlier}].{key}"
            raise BadValue(
                f"is {scoped[1]!r}, a duplicate of {other}; rename or remove one of them",
                key=f"{table}[{index}].{key}",
                other=other,
            )
