"""Which nodes a message may reach, as the policy key `lend_to` says.

A *restriction* is text: one line for each list of patterns that applies, and a node must match every line.
So it is empty where nothing is restricted, and equal restrictions are equal strings.
"""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache


def restriction_of(patterns: Iterable[str]) -> str:
    return " ".join(sorted(set(patterns))) + "\n"


def combine(one: str, other: str) -> str:
    """A restriction that allows only what both do."""
    if not one or not other or one == other:
        return one or other
    return "".join(sorted({*one.splitlines(True), *other.splitlines(True)}))


@lru_cache(maxsize=4096)
def allows(restriction: str, node: str) -> bool:
    """`node` is empty for a neighbour whose name nobody vouches for, which no restriction allows."""
    return all(
        node != "" and any(fnmatchcase(node, pattern) for pattern in line.split())
        for line in restriction.splitlines()
    )
