"""A node's settings: one frozen dataclass for each table of the file, one field for each key.

To add a table, write its dataclass and give `Settings` a field for it. The loader reads names, types and
defaults from the fields; any other rule goes in `__post_init__`, as a `BadValue`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from meshbroker.config import checks
from meshbroker.config.addresses import AMQP_PORT, AMQPS_PORT, Address, is_host
from meshbroker.config.errors import BadValue
from meshbroker.config.origins import Origins
from meshbroker.config.remotes import RouteSettings, UpstreamSettings
from meshbroker.config.topology import (
    STANDARD_EXCHANGES,
    BindingSettings,
    ExchangeSettings,
    PolicySettings,
    QueueSettings,
    VhostSettings,
)
from meshbroker.config.users import EVERY_VHOST, PermissionSettings, UserSettings

DATA_ROOT = Path("meshbroker-data")
# Marks a field that the loader fills in, and that is no key of the file.
DERIVED = {"derived": True}

_MIB = 1024 * 1024
# With an @ anywhere else, libpq would take part of a password for the host, and quote it in its errors.
_STORE_URL = re.compile(r"postgres(ql)?://([^@/\s]*@)?[^@\s]*")


@dataclass(frozen=True)
class NodeSettings:
    # Not the host's name: that can change, and the default data folder would move with it.
    name: str = "local"
    data_dir: Path = DATA_ROOT / "local"
    plugins: tuple[str, ...] = ()
    identify_as: str = "meshbroker"
    store: str | None = field(default=None, repr=False)  # None is the embedded store
    store_password_file: Path | None = None
    store_password_env: str | None = None
    store_password: str | None = field(default=None, repr=False, metadata=DERIVED)

    def __post_init__(self) -> None:
        checks.node_name(self.name)
        if set(self.plugins) - {"xml"}:
            raise BadValue('can only hold "xml"; other exchange types are on once installed', key="plugins")
        if self.identify_as not in ("meshbroker", "rabbitmq"):
            raise BadValue('must be "meshbroker" or "rabbitmq"', key="identify_as")
        _check_store(self.store, self.store_password_file, self.store_password_env)


def _check_store(url: str | None, password_file: Path | None, password_env: str | None) -> None:
    """No error quotes these keys' values."""
    if url is None and (password_file is not None or password_env is not None):
        raise BadValue("is missing, though its password is set; add it, or remove that key", key="store")
    if url is not None and not (_STORE_URL.fullmatch(url) and url.isprintable()):
        raise BadValue(
            'must look like "postgresql://user@host:5432/database", with any / @ % or space in the user or '
            "password percent-encoded; remove it to use the embedded store",
            key="store",
        )
    if password_file is not None and password_env is not None:
        raise BadValue("is set with store_password_file; keep one", key="store_password_env")


@dataclass(frozen=True)
class AmqpSettings:
    # None where the file has [tls] and does not ask for a plain listener too.
    listen: Address | None = Address("127.0.0.1", AMQP_PORT)
    # For AMQP 1.0, on either listener.
    create_queues: bool = True
    anonymous_user: str | None = None


@dataclass(frozen=True)
class TlsSettings:
    certificate_file: Path
    key_file: Path
    listen: Address = Address("127.0.0.1", AMQPS_PORT)
    client_ca_file: Path | None = None
    require_client_certificate: bool = False

    def __post_init__(self) -> None:
        if self.require_client_certificate and self.client_ca_file is None:
            raise BadValue(
                "is true, with no authority to check certificates against; add client_ca_file",
                key="require_client_certificate",
            )


@dataclass(frozen=True)
class HttpSettings:
    listen: Address | None = None  # None takes the default, or a free port if that is in use
    enabled: bool = True
    hosts: tuple[str, ...] = ()
    certificate_file: Path | None = None
    key_file: Path | None = None

    def __post_init__(self) -> None:
        checks.both_or_neither(self, "certificate_file", "key_file")
        for index, host in enumerate(self.hosts):
            if not is_host(host):
                raise BadValue('must be a host name alone, such as "mq.example.com"', key=f"hosts[{index}]")

    @property
    def address(self) -> Address:
        return self.listen or Address("127.0.0.1", 15672)


@dataclass(frozen=True)
class LogSettings:
    level: str = "info"
    format: str = "text"

    def __post_init__(self) -> None:
        checks.one_of("level", self.level, ("debug", "info", "warning", "error"))
        checks.one_of("format", self.format, ("text", "json"))


@dataclass(frozen=True)
class LimitSettings:
    max_message_bytes: int = 16 * _MIB
    handshake_s: float = 10.0
    memory_bytes: int = 256 * _MIB
    min_free_disk_bytes: int = 256 * _MIB
    ack_timeout_s: float | None = None
    max_connections: int | None = None
    grace_s: float = 60.0
    reply_route_s: float = 86400.0
    buffer_bytes: int = 1024 * _MIB
    compress_bytes_per_s: int = 32 * _MIB

    def __post_init__(self) -> None:
        checks.in_range("max_message_bytes", self.max_message_bytes, 1, 512 * _MIB)
        checks.seconds("handshake_s", self.handshake_s)
        checks.in_range("memory_bytes", self.memory_bytes, 4 * _MIB)
        checks.in_range("min_free_disk_bytes", self.min_free_disk_bytes, 0)
        checks.seconds("ack_timeout_s", self.ack_timeout_s)
        checks.in_range("max_connections", self.max_connections, 1, 2**31 - 1)
        checks.seconds("grace_s", self.grace_s)
        checks.seconds("reply_route_s", self.reply_route_s)
        checks.in_range("buffer_bytes", self.buffer_bytes, 1)
        checks.in_range("compress_bytes_per_s", self.compress_bytes_per_s, 0, 1 << 40)


@dataclass(frozen=True)
class Settings:
    node: NodeSettings = field(default_factory=NodeSettings)
    amqp: AmqpSettings = field(default_factory=AmqpSettings)
    tls: TlsSettings | None = None
    http: HttpSettings = field(default_factory=HttpSettings)
    limits: LimitSettings = field(default_factory=LimitSettings)
    log: LogSettings = field(default_factory=LogSettings)
    vhosts: tuple[VhostSettings, ...] = ()  # "/" is added if it is missing
    users: tuple[UserSettings, ...] = ()
    queues: tuple[QueueSettings, ...] = ()
    exchanges: tuple[ExchangeSettings, ...] = ()
    bindings: tuple[BindingSettings, ...] = ()
    policies: tuple[PolicySettings, ...] = ()
    upstreams: tuple[UpstreamSettings, ...] = ()
    routes: tuple[RouteSettings, ...] = ()
    include: tuple[str, ...] = ()  # empty once loaded: what those files hold is in the fields above
    # The file as the user named it, for messages.
    source: Path | None = field(default=None, metadata=DERIVED)
    origins: Origins = field(default_factory=Origins, compare=False, repr=False, metadata=DERIVED)
    # What the file says of many virtual hosts, for those that are made over HTTP. Grants are by user.
    shared_grants: tuple[tuple[str, PermissionSettings], ...] = field(
        default=(), compare=False, metadata=DERIVED
    )
    shared_upstreams: tuple[UpstreamSettings, ...] = field(default=(), compare=False, metadata=DERIVED)
    # Once stored entries are merged in, `users` no longer tells these.
    opened: bool | None = field(default=None, metadata=DERIVED)
    guest_in_file: bool | None = field(default=None, metadata=DERIVED)

    def __post_init__(self) -> None:
        if all(vhost.name != "/" for vhost in self.vhosts):
            object.__setattr__(self, "vhosts", (*self.vhosts, VhostSettings("/")))
        for table in ("vhosts", "users"):
            checks.unique(table, (("", item.name) for item in getattr(self, table)))
        checks.unique("upstreams", ((item.vhost, item.name) for item in self.upstreams))
        if self.opened is None:  # merging keeps these rules by itself
            for table in ("queues", "exchanges", "policies", "routes"):
                checks.unique(table, ((item.vhost, item.name) for item in getattr(self, table)))
            self._check_vhosts()
            self._check_bindings()
            self._check_exposure()
        self._check_anonymous_user()
        for index, upstream in enumerate(self.upstreams):
            if upstream.name == self.node.name and any(url.vhost == upstream.vhost for url in upstream.url):
                raise BadValue(
                    f"is {upstream.name!r}, this node's own name; name the other node, or change node.name",
                    key=f"upstreams[{index}].name",
                )

    @property
    def is_open(self) -> bool:
        """Whether it has the built-in `guest`, and lends without being told to."""
        return not self.users if self.opened is None else self.opened

    @property
    def listeners(self) -> dict[str, Address]:
        """Where clients connect, by the table that says so."""
        addresses = {"amqp": self.amqp.listen, "tls": self.tls.listen if self.tls else None}
        return {table: address for table, address in addresses.items() if address is not None}

    def _vhost_references(self) -> Iterator[tuple[str, str]]:
        for table in ("users", "queues", "exchanges", "bindings", "policies", "upstreams", "routes"):
            for index, item in enumerate(getattr(self, table)):
                if item.vhost is not None:
                    yield f"{table}[{index}]", item.vhost
        for index, user in enumerate(self.users):
            for inner, permission in enumerate(user.permissions or ()):
                yield f"users[{index}].permissions[{inner}]", permission.vhost
            for inner, topic in enumerate(user.topic_permissions):
                yield f"users[{index}].topic_permissions[{inner}]", topic.vhost

    def _check_vhosts(self) -> None:
        declared = {vhost.name for vhost in self.vhosts}
        for item, name in self._vhost_references():
            if name not in declared and not (name == EVERY_VHOST and item.startswith("users")):
                raise BadValue(
                    f"is {name!r}, which is not declared; add a [[vhosts]] with that name",
                    key=f"{item}.vhost",
                )
        for index, route in enumerate(self.routes):
            if route.to_vhost is not None and route.to_vhost not in declared:
                raise BadValue(
                    f"is {route.to_vhost!r}, which is not declared; add a [[vhosts]] with that name",
                    key=f"routes[{index}].to_vhost",
                )

    def _check_bindings(self) -> None:
        exchanges = {(each.vhost, each.name) for each in self.exchanges}
        exchanges |= {(vhost.name, name) for vhost in self.vhosts for name in STANDARD_EXCHANGES}
        declared = {"exchanges": exchanges, "queues": {(each.vhost, each.name) for each in self.queues}}
        for index, binding in enumerate(self.bindings):
            for key, table in (("source", "exchanges"), ("queue", "queues"), ("exchange", "exchanges")):
                name = getattr(binding, key)
                if name == "" and table == "exchanges":
                    problem = "is the default exchange, which takes no bindings; name another"
                elif name is not None and (binding.vhost, name) not in declared[table]:
                    problem = (
                        f"is {name!r}, which is not declared in vhost {binding.vhost!r}; "
                        f"add it to [[{table}]]"
                    )
                else:
                    continue
                raise BadValue(problem, key=f"bindings[{index}].{key}")

    def _check_anonymous_user(self) -> None:
        name = self.amqp.anonymous_user
        if name is not None and name not in ([user.name for user in self.users] or ["guest"] * self.is_open):
            remedy = "name one of the [[users]]" if self.users else 'a node with no users has only "guest"'
            raise BadValue(f"is {name!r}, and there is no such user; {remedy}", key="amqp.anonymous_user")

    def _check_exposure(self) -> None:
        http = {"http": self.http.address} if self.http.enabled else {}
        for table, address in (self.listeners | http).items():
            if not address.is_loopback and not self.users:
                raise BadValue(
                    f"is {address}, beyond loopback, and there are no users; add a [[users]] table with a "
                    "name, a password_hash from `meshbroker hash-password`, and configure, write and read "
                    'patterns such as ".*", or listen on 127.0.0.1',
                    key=f"{table}.listen",
                )
