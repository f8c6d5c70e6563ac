"""The tables that declare what a node holds: virtual hosts, queues, exchanges, bindings and policies."""

from dataclasses import dataclass, field, replace

from meshbroker.config import checks
from meshbroker.config.errors import BadValue

MOST_RETRY_DELAYS = 100
LONGEST_RETRY_MS = 365 * 24 * 3600 * 1000
BUILT_IN_TYPES = ("direct", "fanout", "topic", "headers")
QUEUE_TYPES = ("classic", "quorum")
NO_DELIVERY_LIMIT = -1
DELAYED_TYPE = "x-delayed-message"
STANDARD_EXCHANGES = {f"amq.{kind}": kind for kind in BUILT_IN_TYPES} | {"amq.match": "headers"}


@dataclass(frozen=True)
class VhostSettings:
    name: str
    default_queue_type: str | None = None
    default_delivery_limit: int | None = None
    description: str = ""
    tags: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        checks.name("name", self.name)
        checks.one_of("default_queue_type", self.default_queue_type, QUEUE_TYPES)
        checks.in_range("default_delivery_limit", self.default_delivery_limit, 0)


@dataclass(frozen=True)
class QueueSettings:
    """A durable queue.

    With `federated` unset, upstreams' patterns and clients decide. With `arguments` unset, the first
    client's are adopted.
    """

    name: str
    federated: bool | None = None
    vhost: str = "/"
    arguments: dict[str, object] | None = None

    def __post_init__(self) -> None:
        _check_own_name(self.name)


@dataclass(frozen=True)
class ExchangeSettings:
    """A durable exchange."""

    name: str
    type: str = "direct"
    vhost: str = "/"
    internal: bool = False
    federated: bool | None = None
    arguments: dict[str, object] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check_own_name(self.name)
        checks.name("type", self.type)
        if self.type.lower() in BUILT_IN_TYPES:  # any other may be a plug-in's, which the node looks for
            checks.one_of("type", self.type, BUILT_IN_TYPES)


@dataclass(frozen=True)
class BindingSettings:
    """From the exchange `source` to either `queue` or `exchange`."""

    source: str
    queue: str | None = None
    exchange: str | None = None
    routing_key: str = ""
    vhost: str = "/"
    arguments: dict[str, object] = field(default_factory=dict)

    def __post_init__(self) -> None:
        checks.at_most_one(self, "queue", "exchange")
        if self.queue is None and self.exchange is None:
            raise BadValue('has no destination; add queue = "..." or exchange = "..."')
        checks.short_string("routing_key", self.routing_key)


@dataclass(frozen=True)
class PolicySettings:
    """Arguments for every queue or exchange in whose name `pattern` is found."""

    name: str
    pattern: str
    vhost: str = "/"
    priority: int = 0
    apply_to: str = "all"
    message_ttl_ms: int | None = None
    expires_ms: int | None = None
    max_length: int | None = None
    max_length_bytes: int | None = None
    overflow: str | None = None
    dead_letter_exchange: str | None = None
    dead_letter_routing_key: str | None = None
    delivery_limit: int | None = None
    alternate_exchange: str | None = None
    dead_letter_strategy: str | None = None
    consumer_timeout_ms: int | None = None
    retry_delays_ms: tuple[int, ...] | None = None
    group_by: str | None = None
    overflow_after_ms: int | None = None
    # These two apply from every policy that matches.
    federated: bool | None = None
    lend_to: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        checks.name("name", self.name)
        checks.pattern("pattern", self.pattern)
        checks.in_range("priority", self.priority, -(2**31), 2**31 - 1)
        targets = ("all", "queues", "classic_queues", "quorum_queues", "exchanges")
        checks.one_of("apply_to", self.apply_to, targets)
        checks.one_of("overflow", self.overflow, ("drop-head", "reject-publish", "reject-publish-dlx"))
        for key in ("expires_ms", "consumer_timeout_ms"):
            checks.in_range(key, getattr(self, key), 1)
        checks.in_range("delivery_limit", self.delivery_limit, NO_DELIVERY_LIMIT)
        for key in ("message_ttl_ms", "max_length", "max_length_bytes", "overflow_after_ms"):
            checks.in_range(key, getattr(self, key), 0)
        for key in ("dead_letter_exchange", "dead_letter_routing_key", "alternate_exchange"):
            checks.short_string(key, getattr(self, key))
        checks.one_of("dead_letter_strategy", self.dead_letter_strategy, ("at-most-once", "at-least-once"))
        checks.node_patterns("lend_to", self.lend_to)
        if self.group_by is not None:
            checks.name("group_by", self.group_by)
        if self.retry_delays_ms is not None and not 0 < len(self.retry_delays_ms) <= MOST_RETRY_DELAYS:
            raise BadValue(
                f"must have 1 to {MOST_RETRY_DELAYS} entries, as in [1000, 10000]", key="retry_delays_ms"
            )
        for delay_ms in self.retry_delays_ms or ():
            checks.in_range("retry_delays_ms", delay_ms, 0, LONGEST_RETRY_MS)

    def applies_to(self, kind: str, queue_type: str = "") -> bool:
        """`kind` is "queue" or "exchange". With no `queue_type`, whether it does for either type."""
        if self.apply_to.endswith("_queues"):
            return kind == "queue" and queue_type in ("", self.apply_to.removesuffix("_queues"))
        return self.apply_to in ("all", kind + "s")

    @property
    def only_for_links(self) -> bool:
        """Whether it says nothing but what may cross a link, and so hides no other policy."""
        empty = PolicySettings(self.name, self.pattern, self.vhost, self.priority, self.apply_to)
        return self != empty and replace(self, federated=None, lend_to=None) == empty


def _check_own_name(name: str) -> None:
    checks.name("name", name)
    if name.startswith("amq."):
        raise BadValue('starts with "amq.", which is reserved; choose another name', key="name")
