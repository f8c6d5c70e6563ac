"""The tables that name another broker to dial."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from meshbroker.config import checks
from meshbroker.config.addresses import Url
from meshbroker.config.errors import BadValue

PULL = "pull"
PUSH = "push"
LOCAL = "local"
AMQP_091 = "0-9-1"
AMQP_10 = "1.0"
THIS_NODE = "{node}"  # in the user of an upstream's URL


@dataclass(frozen=True)
class RemoteSettings:
    """Once loaded, each `Url` holds the password and the files for TLS."""

    name: str
    url: tuple[Url, ...]
    vhost: str = "/"
    password_file: Path | None = None
    password_env: str | None = None
    ca_file: Path | None = None
    certificate_file: Path | None = None
    key_file: Path | None = None

    def __post_init__(self) -> None:
        checks.node_name(self.name)
        if self.dials and not self.url:
            raise BadValue("is an empty list; give at least one URL", key="url")
        checks.at_most_one(self, "password_file", "password_env")
        checks.both_or_neither(self, "certificate_file", "key_file")
        for key in ("ca_file", "certificate_file"):
            if getattr(self, key) is not None and not all(url.tls for url in self.url):
                raise BadValue("is set, but amqp:// in url means no TLS; use amqps://", key=key)

    @property
    def dials(self) -> bool:
        return True


@dataclass(frozen=True)
class UpstreamSettings(RemoteSettings):
    """A broker to borrow from. Loading works `vhosts` and `priority_for` into the other keys."""

    priority: int = 0
    queues: tuple[str, ...] = ()
    exchanges: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    max_hops: int = 1
    overflow: bool = False
    compress: bool = True
    vhosts: tuple[str, ...] | None = None
    priority_for: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.in_range("priority", self.priority, -(2**31), 2**31 - 1)
        checks.in_range("max_hops", self.max_hops, 1, 255)
        for key in ("queues", "exchanges", "exclude"):
            for index, pattern in enumerate(getattr(self, key)):
                checks.name(f"{key}[{index}]", pattern)
        self._check_vhosts()
        for pattern, priority in (self.priority_for or {}).items():
            if not checks.is_node_pattern(pattern) or type(priority) is not int:
                raise BadValue(
                    'must give integers to nodes\' names, as in { "eu-*" = 1 }', key="priority_for"
                )
            checks.in_range("priority_for", priority, -(2**31), 2**31 - 1)

    def _check_vhosts(self) -> None:
        if self.vhosts is None:
            return
        if not self.vhosts:
            raise BadValue('is an empty list; name virtual hosts, or write ["*"] for all', key="vhosts")
        if self.vhost != "/":
            raise BadValue("is set, and so is vhost; keep one of them", key="vhosts")
        if any(url.vhost != "/" for url in self.url):
            raise BadValue(
                "links each virtual host to the one of the same name there; take the virtual host out of url",
                key="vhosts",
            )


@dataclass(frozen=True)
class _ThisNode(Url):
    """Stands where a route that dials has its URL."""

    def __str__(self) -> str:
        return "this node" if self.vhost == "/" else f"vhost {self.vhost!r} of this node"


@dataclass(frozen=True)
class RouteSettings(RemoteSettings):
    """A queue to move to or from another broker, or within this node."""

    url: tuple[Url, ...] = ()
    protocol: str = AMQP_091
    direction: str = PULL
    queue: str | None = None
    to_queue: str | None = None
    to_exchange: str | None = None
    routing_key: str | None = None
    to_vhost: str | None = None

    def __post_init__(self) -> None:
        checks.one_of("direction", self.direction, (PULL, PUSH, LOCAL))
        if self.dials and not self.url:
            raise BadValue('is missing; add url = "...", or direction = "local"', key="url")
        super().__post_init__()
        checks.one_of("protocol", self.protocol, (AMQP_091, AMQP_10))
        for key in ("queue", "to_queue", "to_exchange", "to_vhost"):
            if getattr(self, key) is not None:
                checks.name(key, getattr(self, key))
        checks.at_most_one(self, "to_queue", "to_exchange")
        checks.short_string("routing_key", self.routing_key)
        if self.routing_key is not None and self.to_exchange is None:
            raise BadValue("is set without to_exchange; add that, or name a to_queue", key="routing_key")
        if self.direction == LOCAL:
            self._check_local()
        elif self.to_vhost is not None:
            raise BadValue("is for a local route; name the other broker's in url", key="to_vhost")

    def _check_local(self) -> None:
        for key in ("url", "password_file", "password_env", "ca_file", "certificate_file"):
            if getattr(self, key):
                raise BadValue("is set, but a local route dials nobody; remove it", key=key)
        if self.protocol != AMQP_091:
            raise BadValue("is set, but a local route dials nobody; remove it", key="protocol")
        if (
            self.to_vhost in (None, self.vhost)
            and not self.to_exchange
            and self.destination_key == self.source
        ):
            raise BadValue("would move a queue into itself; set to_queue, to_exchange or to_vhost")

    @property
    def dials(self) -> bool:
        return self.direction != LOCAL

    @property
    def places(self) -> tuple[Url, ...]:
        """Where its other end may be."""
        return self.url or (_ThisNode(vhost=self.to_vhost or self.vhost),)

    @property
    def source(self) -> str:
        return self.queue or self.name

    @property
    def destination_key(self) -> str | None:
        """The routing key to publish with, or None for each message's own."""
        return self.routing_key if self.to_exchange else self.to_queue or self.source
