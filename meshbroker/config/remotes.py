"""The tables that name another broker to dial."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from meshbroker.config import checks
from meshbroker.config.addresses import Url
from meshbroker.config.errors import BadValue

PULL = "pull"
PUSH = "push"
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
        if not self.url:
            raise BadValue("is an empty list; give at least one URL", key="url")
        checks.at_most_one(self, "password_file", "password_env")
        checks.both_or_neither(self, "certificate_file", "key_file")
        for key in ("ca_file", "certificate_file"):
            if getattr(self, key) is not None and not all(url.tls for url in self.url):
                raise BadValue("is set, but amqp:// in url means no TLS; use amqps://", key=key)


@dataclass(frozen=True)
class UpstreamSettings(RemoteSettings):
    """A broker to borrow from. Loading works `vhosts` and `priority_for` into the other keys."""

    priority: int = 0
    queues: tuple[str, ...] = ()
    exchanges: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    max_hops: int = 1
    overflow: bool = False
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
class RouteSettings(RemoteSettings):
    """A queue to move to or from another broker."""

    protocol: str = AMQP_091
    direction: str = PULL
    queue: str | None = None
    to_queue: str | None = None
    to_exchange: str | None = None
    routing_key: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.one_of("protocol", self.protocol, (AMQP_091, AMQP_10))
        checks.one_of("direction", self.direction, (PULL, PUSH))
        for key in ("queue", "to_queue", "to_exchange"):
            if getattr(self, key) is not None:
                checks.name(key, getattr(self, key))
        checks.at_most_one(self, "to_queue", "to_exchange")
        checks.short_string("routing_key", self.routing_key)
        if self.routing_key is not None and self.to_exchange is None:
            raise BadValue("is set without to_exchange; add that, or name a to_queue", key="routing_key")

    @property
    def source(self) -> str:
        return self.queue or self.name

    @property
    def destination_key(self) -> str | None:
        """The routing key to publish with, or None for each message's own."""
        return self.routing_key if self.to_exchange else self.to_queue or self.source
