"""A node's settings: one frozen dataclass for each table of the file, one field for each key.

To add a table, write its dataclass and give `Settings` a field for it. The loader reads names, types and
defaults from the fields; any other rule goes in `__post_init__`, as a `BadValue`.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from meshbroker.config.addresses import AMQP_PORT, Address, Url
from meshbroker.config.errors import BadValue

__all__ = [
    "Address",
    "AmqpSettings",
    "HttpSettings",
    "LimitSettings",
    "NodeSettings",
    "QueueSettings",
    "Settings",
    "UpstreamSettings",
    "Url",
]

DATA_ROOT = Path("meshbroker-data")
# Marks a field that the loader fills in, and that is no key of the file.
DERIVED = {"derived": True}

_NODE_NAME = re.compile(r"\w[\w.@-]*")
_SHORT_STRING_BYTES = 255


@dataclass(frozen=True)
class NodeSettings:
    # Not the host's name: that can change, and the default data folder would move with it.
    name: str = "local"
    data_dir: Path = DATA_ROOT / "local"

    def __post_init__(self) -> None:
        _check_node_name(self.name)


@dataclass(frozen=True)
class AmqpSettings:
    listen: Address = Address("127.0.0.1", AMQP_PORT)


@dataclass(frozen=True)
class HttpSettings:
    listen: Address = Address("127.0.0.1", 15672)


@dataclass(frozen=True)
class LimitSettings:
    max_message_bytes: int = 16 * 1024 * 1024
    handshake_s: float = 10.0

    def __post_init__(self) -> None:
        _check_range("max_message_bytes", self.max_message_bytes, 1, 512 * 1024 * 1024)
        if not 0 < self.handshake_s < math.inf:
            raise BadValue("must be a finite number of seconds above 0", key="handshake_s")


@dataclass(frozen=True)
class QueueSettings:
    """A durable queue. With `federated` unset, upstreams' patterns and clients decide."""

    name: str
    federated: bool | None = None

    def __post_init__(self) -> None:
        _check_short_string("name", self.name)
        if self.name.startswith("amq."):
            raise BadValue('starts with "amq.", which is reserved; choose another name', key="name")


@dataclass(frozen=True)
class UpstreamSettings:
    """A node to borrow from. Once loaded, each `Url` holds the password, wherever that came from."""

    name: str
    url: tuple[Url, ...]
    priority: int = 0
    queues: tuple[str, ...] = ()
    exchanges: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    max_hops: int = 1
    overflow: bool = False
    password_file: Path | None = None
    password_env: str | None = None

    def __post_init__(self) -> None:
        _check_node_name(self.name)
        if not self.url:
            raise BadValue("is an empty list; give at least one URL", key="url")
        _check_range("priority", self.priority, -(2**31), 2**31 - 1)
        _check_range("max_hops", self.max_hops, 1, 255)
        for key in ("queues", "exchanges", "exclude"):
            for index, pattern in enumerate(getattr(self, key)):
                _check_short_string(f"{key}[{index}]", pattern)
        if self.password_file is not None and self.password_env is not None:
            raise BadValue("is set, and so is password_file; keep one of them", key="password_env")


@dataclass(frozen=True)
class Settings:
    node: NodeSettings = field(default_factory=NodeSettings)
    amqp: AmqpSettings = field(default_factory=AmqpSettings)
    http: HttpSettings = field(default_factory=HttpSettings)
    limits: LimitSettings = field(default_factory=LimitSettings)
    queues: tuple[QueueSettings, ...] = ()
    upstreams: tuple[UpstreamSettings, ...] = ()
    # The file as the user named it, for messages.
    source: Path | None = field(default=None, metadata=DERIVED)
    # Keys that the file sets and that do nothing yet.
    without_effect: tuple[str, ...] = field(default=(), metadata=DERIVED)

    def __post_init__(self) -> None:
        _check_unique("queues", (queue.name for queue in self.queues))
        _check_unique("upstreams", (upstream.name for upstream in self.upstreams))
        for index, upstream in enumerate(self.upstreams):
            if upstream.name == self.node.name:
                raise BadValue(
                    f"is {upstream.name!r}, this node's own name; name the other node, or change node.name",
                    key=f"upstreams[{index}].name",
                )


def _check_node_name(name: str) -> None:
    """A node's name becomes one part of a path, and appears bare in logs."""
    _check_short_string("name", name)
    if not _NODE_NAME.fullmatch(name):
        raise BadValue(
            'must be like "eu-west": a letter or digit, then letters, digits and _ - . @, with no spaces',
            key="name",
        )


def _check_short_string(key: str, text: str) -> None:
    if not text:
        raise BadValue("is empty; give it a value", key=key)
    if len(text.encode()) > _SHORT_STRING_BYTES:
        raise BadValue(f"is longer than {_SHORT_STRING_BYTES} bytes; shorten it", key=key)


def _check_range(key: str, value: int, lowest: int, highest: int) -> None:
    if not lowest <= value <= highest:
        raise BadValue(f"must be from {lowest} to {highest}", key=key)


def _check_unique(table: str, names: Iterable[str]) -> None:
    first: dict[str, int] = {}
    for index, name in enumerate(names):
        if first.setdefault(name, index) != index:
            raise BadValue(
                f"is {name!r}, a duplicate of {table}[{first[name]}].name; rename or remove one of them",
                key=f"{table}[{index}].name",
            )
