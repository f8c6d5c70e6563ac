"""A *place* in the mesh is a node and a virtual host. A path or a trail never visits one twice."""

import hashlib
import zlib
from collections.abc import Iterable
from typing import Final

from meshbroker.broker.base.names import BUFFER_PREFIX
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import to_bytes, to_text
from meshbroker.wire.values.tables import Table

MOST_HOPS: Final = 255
_MOST_BYTES: Final = 255  # it is a key in field tables
_DIGEST_BYTES: Final = 16


def place_of(node: str, vhost: str) -> str:
    """A node's name has no space in it, so no two places share a text."""
    place = node if vhost == "/" else f"{node} in {vhost}"
    raw = to_bytes(place)
    if len(raw) <= _MOST_BYTES:
        return place
    digest = hashlib.sha256(raw).hexdigest()[:_DIGEST_BYTES]
    return f"{node[: _MOST_BYTES - _DIGEST_BYTES - 1]} {digest}"


def checked_path(path: Table) -> Table:
    """A peer's, with nothing in it that would make it too large to pass on."""
    if len(path) > MOST_HOPS:
        raise AmqpError(Code.COMMAND_INVALID, f"a path may have at most {MOST_HOPS} places")
    return {place: bool(vouched) for place, vouched in path.items()}


def names_on(path: Table) -> list[str]:
    """A path's keys are places, each with whether its name is vouched for. If it is not, the name is ""."""
    return [node_at(place) if vouched else "" for place, vouched in path.items()]


def sum_of(places: Iterable[str], path_sum: int = 0) -> int:
    """Tells one path from another, and can be carried on. It is 0 only for none."""
    for place in places:
        path_sum = zlib.crc32(to_bytes(place), path_sum) | 1
    return path_sum


def node_at(place: str) -> str:
    return place.partition(" ")[0]


def buffer_name(node: str, its_vhost: str, our_vhost: str) -> str:
    name = BUFFER_PREFIX + node + ("" if its_vhost == our_vhost else f" for {its_vhost}")
    return to_text(to_bytes(name)[:255])
