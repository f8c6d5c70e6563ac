"""Rules that several tables share. Each raises `BadValue`."""

import math
import re
import warnings
from collections.abc import Iterable

from meshbroker.config.errors import BadValue

NODE_NAME = re.compile(r"\w[\w.@-]*")
_SHORT_STRING_BYTES = 255


def check_node_name(name: str) -> None:
    """A node's name becomes one part of a path, and appears bare in logs."""
    check_name("name", name)
    if not NODE_NAME.fullmatch(name):
        raise BadValue(
            'must be like "eu-west": a letter or digit, then letters, digits and _ - . @, with no spaces',
            key="name",
        )


def check_node_patterns(key: str, patterns: tuple[str, ...] | None) -> None:
    for index, pattern in enumerate(patterns or ()):
        if not NODE_NAME.fullmatch(pattern.replace("*", "x")):
            raise BadValue(
                'must be a node\'s name, in which * stands for any text, such as "eu-*"',
                key=f"{key}[{index}]",
            )


def check_name(key: str, text: str) -> None:
    if not text:
        raise BadValue("is empty; give it a value", key=key)
    check_short_string(key, text)


def check_short_string(key: str, text: str | None) -> None:
    if text is not None and len(text.encode()) > _SHORT_STRING_BYTES:
        raise BadValue(f"is longer than {_SHORT_STRING_BYTES} bytes; shorten it", key=key)


def check_range(key: str, value: int | None, lowest: int, highest: int = 2**63 - 1) -> None:
    if value is not None and not lowest <= value <= highest:
        raise BadValue(f"must be from {lowest} to {highest}", key=key)


def check_seconds(key: str, value: float | None) -> None:
    if value is not None and not 0 < value < math.inf:
        raise BadValue("must be a finite number of seconds above 0", key=key)


def check_choice(key: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise BadValue(f"is {value!r}; use one of: {', '.join(choices)}", key=key)


def check_pattern(key: str, pattern: str | None) -> None:
    try:
        # Python only warns about [[:alpha:]], and then matches something else than RabbitMQ would.
        with warnings.catch_warnings(action="error"):
            re.compile(pattern or "")
    except (re.error, Warning, OverflowError, RecursionError) as error:
        raise BadValue(
            f"is not a Python regular expression ({str(error)!r}); '.*' matches every name, "
            "and '^jobs' those that start with jobs",
            key=key,
        ) from None


def check_at_most_one(table: object, *keys: str) -> None:
    given = [key for key in keys if getattr(table, key) is not None]
    if len(given) > 1:
        raise BadValue(f"is set, and so is {given[0]}; keep one of them", key=given[1])


def check_unique(table: str, names: Iterable[tuple[str, str]], key: str = "name") -> None:
    """Each of `names` is a scope, and a name that must be unique in it."""
    first: dict[tuple[str, str], int] = {}
    for index, name in enumerate(names):
        if first.setdefault(name, index) != index:
            raise BadValue(
                f"is {name[1]!r}, a duplicate of {table}[{first[name]}].{key}; rename or remove one of them",
                key=f"{table}[{index}].{key}",
            )
