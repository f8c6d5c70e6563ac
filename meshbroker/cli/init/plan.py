"""From the arguments of `meshbroker init` to who listens where."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from meshbroker.config import checks
from meshbroker.config.addresses import AMQP_PORT, AMQPS_PORT, Address
from meshbroker.config.errors import BadValue, ConfigError
from meshbroker.config.topology import QueueSettings

LOOPBACK = "127.0.0.1"
SECRETS = "secrets"
AUTHORITY = "ca.pem"
RECORD = "init.toml"
SHARED = "shared"
MESH_FILE = "mesh.toml"
TEAMS = "teams"
# Every pair has a link and a password each way, so the work grows with the square.
_MAX_NODES = 32
# What a certificate's common name can hold.
_MAX_NAME_BYTES = 64


@dataclass(frozen=True)
class Member:
    name: str
    address: Address  # what the others dial
    http_port: int

    @property
    def interface(self) -> str:
        """Every interface, because behind NAT or in a container the dialled address is not the host's own."""
        if self.address.is_loopback:
            return self.address.host
        return "::" if ":" in self.address.host else "0.0.0.0"

    @property
    def area(self) -> str:
        return self.name.partition("-")[0]


@dataclass(frozen=True)
class Plan:
    members: tuple[Member, ...]
    queues: tuple[str, ...]
    tls: bool
    expose_http: bool
    data_dir: Path | None
    by_area: bool  # whether a link between areas, as from eu-west to us-east, comes second
    # Those of the first node on each host.
    port: int
    http_port: int

    def others(self, member: Member) -> list[Member]:
        return [each for each in self.members if each != member]

    def http_listen(self, member: Member) -> Address:
        beside_amqp = self.expose_http or member.address.is_loopback
        return Address(member.interface if beside_amqp else LOOPBACK, member.http_port)


def make_plan(
    nodes: list[str],
    queues: list[str],
    data_dir: Path | None,
    *,
    tls: bool | None,
    port: int | None,
    http_port: int | None,
    expose_http: bool,
) -> Plan:
    _check_size(len(nodes))
    with_hosts = any("=" in node for node in nodes)
    if with_hosts and not all("=" in node for node in nodes):
        raise ConfigError("give every node a host, as in eu-west=mq1.example.com, or give none a host")
    hosts: dict[str, str] = {}
    for node in nodes:
        name, _, given = node.partition("=")
        _check_name(name, list(hosts))
        hosts[name] = _host(name, given) if with_hosts else LOOPBACK
    if tls is None:
        tls = not all(Address(host, 0).is_loopback for host in hosts.values())
    if expose_http and not tls:
        raise ConfigError("--expose-http serves HTTPS, which needs certificates; add --tls")
    port = port or ((AMQPS_PORT if tls else AMQP_PORT) if with_hosts else 5681)
    http_port = http_port or (15672 if with_hosts else 15681)

    members: list[Member] = []
    on_host: Counter[str] = Counter()
    for name, host in hosts.items():
        members.append(Member(name, Address(host, port + on_host[host]), http_port + on_host[host]))
        on_host[host] += 1
    _check_ports(port, http_port, max(on_host.values()))
    for queue in queues:
        try:
            QueueSettings(queue)
        except BadValue as error:
            raise ConfigError(f"--queue {queue!r} {error.problem}") from None
    by_area = any("-" in name for name in hosts)
    data_dir = data_dir and data_dir.absolute()
    return Plan(
        tuple(members), tuple(dict.fromkeys(queues)), tls, expose_http, data_dir, by_area, port, http_port
    )


def with_member(plan: Plan, node: str, port: int | None, http_port: int | None) -> tuple[Plan, Member]:
    """The plan with NAME[=HOST] as its last member, unless it has just that one already."""
    name, has_host, given = node.partition("=")
    host = _host(name, given) if has_host else LOOPBACK
    for each in plan.members:
        if each.name == name:
            if each != Member(name, Address(host, port or each.address.port), http_port or each.http_port):
                raise ConfigError(
                    f"the mesh has a node {name} already, at {each.address}; choose another name"
                )
            return plan, each
    _check_name(name, [each.name for each in plan.members])
    _check_size(len(plan.members) + 1)
    is_loopback = Address(host, 0).is_loopback
    if plan.members and all(each.address.is_loopback != is_loopback for each in plan.members):
        raise ConfigError(
            f"the other nodes could not reach {name} on loopback; give its host, as in {name}=mq4.example.com"
            if is_loopback
            else f"{name} could not reach the other nodes, on loopback; write a new mesh with hosts"
        )
    taken = {
        p for each in plan.members if each.address.host == host for p in (each.address.port, each.http_port)
    }
    port = _take_port("--port", port, plan.port, taken)
    member = Member(name, Address(host, port), _take_port("--http-port", http_port, plan.http_port, taken))
    return replace(plan, members=(*plan.members, member)), member


def _take_port(option: str, given: int | None, first: int, taken: set[int]) -> int:
    port = given or next(each for each in range(first, first + len(taken) + 1) if each not in taken)
    if port in taken or port > 65535:
        raise ConfigError(f"port {port} is not free on that host; choose another with {option}")
    taken.add(port)
    return port


def _check_size(nodes: int) -> None:
    if nodes > _MAX_NODES:
        raise ConfigError(f"init writes a full mesh of at most {_MAX_NODES} nodes; for more, use relays")


def _check_name(name: str, earlier: list[str]) -> None:
    try:
        checks.node_name(name)
    except BadValue as error:
        raise ConfigError(f"the node name {name!r} {error.problem}") from None
    if len(name.encode()) > _MAX_NAME_BYTES:
        raise ConfigError(f"the node name {name!r} is longer than {_MAX_NAME_BYTES} bytes; shorten it")
    # Each name becomes a folder, and some file systems ignore case.
    if name.casefold() in (SECRETS, AUTHORITY, RECORD, SHARED):
        raise ConfigError(f"the node name {name!r} is the name of something else that init writes; change it")
    if name.casefold() in map(str.casefold, earlier):
        raise ConfigError(f"the node name {name!r} is given twice; each node needs its own")


def _host(name: str, text: str) -> str:
    try:
        host = Address.parse(f"[{text.strip('[]')}]:1").host
    except BadValue:
        host = None
    if host is None or host in ("0.0.0.0", "::"):
        # Not quoted: it may be a URL with a password.
        raise ConfigError(
            f"the host of {name} must be the host name or IP address that others dial, "
            "with no port; --port sets that"
        )
    return host.rstrip(".").encode("idna").decode().lower()


def _check_ports(port: int, http_port: int, count: int) -> None:
    if max(port, http_port) + count - 1 > 65535:
        raise ConfigError(f"{count} nodes on one host would pass port 65535; choose lower ports")
    if abs(port - http_port) < count:
        raise ConfigError(
            f"the AMQP and HTTP ports overlap; set --port and --http-port {count} or more apart"
        )
