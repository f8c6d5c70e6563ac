"""What a queue's arguments and its policy ask of it."""

from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.arguments import Arguments
from meshbroker.broker.base.message import MAX_TTL_MS
from meshbroker.broker.base.names import BUFFER_PREFIX, HELPER_PREFIXES
from meshbroker.broker.routing.namespace import Namespace
from meshbroker.config.topology import (
    LONGEST_RETRY_MS,
    MOST_RETRY_DELAYS,
    NO_DELIVERY_LIMIT,
    QUEUE_TYPES,
    PolicySettings,
)
from meshbroker.wire.values.errors import AmqpError, Refusal
from meshbroker.wire.values.tables import Table

MAX_INTEGER: Final = (1 << 63) - 1

DROP_HEAD: Final = "drop-head"
REJECT_PUBLISH: Final = "reject-publish"
REJECT_PUBLISH_DLX: Final = "reject-publish-dlx"
AT_LEAST_ONCE: Final = "at-least-once"
TYPE: Final = "x-queue-type"

_COMPARED: Final = (
    "alternate-exchange",
    "x-consumer-timeout",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-dead-letter-strategy",
    "x-delivery-limit",
    "x-expires",
    "x-group-by",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-message-ttl",
    "x-overflow",
    "x-queue-mode",
    "x-queue-type",
    "x-retry-delays",
    "x-single-active-consumer",
)


def _check_retry(arguments: Arguments, name: str) -> None:
    if arguments.name(name) not in (None, "disabled"):
        raise arguments.invalid(name, "use x-retry-delays, a list of milliseconds, to delay requeues")


def _group_by(arguments: Arguments, name: str) -> str | None:
    if arguments.name(name) == "":
        raise arguments.invalid(name, "expected the name of a header")
    return arguments.name(name)


def _retry_delays(arguments: Arguments, name: str) -> tuple[int, ...] | None:
    return arguments.integers(name, LONGEST_RETRY_MS, MOST_RETRY_DELAYS)


# A store of format 1 can hold any value for these, and its queues must open all the same.
_SAFEGUARDS: Final[dict[str, Callable[[Arguments, str], object]]] = {
    "x-consumer-timeout": lambda arguments, name: arguments.integer(name, 1, MAX_INTEGER),
    "x-dead-letter-strategy": lambda arguments, name: arguments.choice(name, ("at-most-once", AT_LEAST_ONCE)),
    "x-delayed-retry-type": _check_retry,
    "x-group-by": _group_by,
    "x-retry-delays": _retry_delays,
}


def check_safeguards(table: Table, what: str) -> None:
    """Refuse a declare that asks for a protection which the queue would not have."""
    for name, check in _SAFEGUARDS.items():
        check(Arguments(table, what), name)


def unmet_safeguards(table: Table) -> list[str]:
    """The arguments that `check_safeguards` refuses."""
    unmet: list[str] = []
    for name in table:
        if name in _SAFEGUARDS:
            try:
                _SAFEGUARDS[name](Arguments(table, ""), name)
            except AmqpError:
                unmet.append(name)
    return unmet


def asks_for_replicas(table: Table) -> bool:
    """It is accepted, as by a RabbitMQ of one node."""
    sizes = [table.get("x-quorum-initial-group-size"), table.get("x-quorum-target-group-size")]
    return any(isinstance(size, int) and size > 1 for size in sizes)


def _in_force(table: Table) -> Table:
    unmet = unmet_safeguards(table)
    return {name: value for name, value in table.items() if name not in unmet}


def compared(table: Table) -> Table:
    """The arguments that a redeclare must repeat."""
    known: Table = {name: value for name, value in _in_force(table).items() if name in _COMPARED}
    if known.get(TYPE) == "classic":
        del known[TYPE]
    return known


class QueueSpec:
    """What a queue was declared as."""

    def __init__(self, name: str, durable: bool, auto_delete: bool, owner: int, arguments: Table) -> None:
        self.name = name
        self.durable = durable
        self.auto_delete = auto_delete
        self.owner = owner  # the connection that has it exclusively, or 0
        self.arguments = arguments
        self.group_ids = False  # whether it has had a message with a group-id
        self.type_implied = TYPE not in arguments  # whether the vhost's default chose it

    @property
    def queue_type(self) -> str:
        return "quorum" if self.arguments.get(TYPE) == "quorum" else "classic"

    def imply_type(self, default: str, existing: "QueueSpec | None") -> None:
        """If it names none. What an earlier default made a queue, the queue stays."""
        if existing is not None and (existing.type_implied or existing.auto_delete):
            default = existing.queue_type
        may_be_quorum = self.durable and not (self.auto_delete or self.name.startswith(HELPER_PREFIXES))
        if self.type_implied and default == "quorum" and may_be_quorum:
            self.arguments = self.arguments | {TYPE: default}


class QueueOptions:
    """Where both set a number the smaller wins; otherwise the argument does."""

    def __init__(self, table: Table, what: str, policy: PolicySettings | None) -> None:
        arguments = Arguments(_in_force(table), what)
        self.policy = policy
        arguments.flag("x-federated")
        arguments.choice("x-queue-mode", ("default", "lazy"))  # every queue pages, whichever it says
        self.quorum = arguments.choice(TYPE, QUEUE_TYPES) == "quorum"
        self.single_active = arguments.flag("x-single-active-consumer") is True
        self.max_priority = arguments.integer("x-max-priority", 0, 255) or 0
        self.message_ttl_ms = arguments.integer("x-message-ttl", 0, MAX_TTL_MS)
        self.expires_ms = arguments.integer("x-expires", 1, MAX_TTL_MS)
        self.max_length = arguments.integer("x-max-length", 0, MAX_INTEGER)
        self.max_length_bytes = arguments.integer("x-max-length-bytes", 0, MAX_INTEGER)
        self.delivery_limit = _limit(arguments.integer("x-delivery-limit", NO_DELIVERY_LIMIT, MAX_INTEGER))
        self.ack_timeout_ms = arguments.integer("x-consumer-timeout", 1, MAX_INTEGER)
        strategy = arguments.name("x-dead-letter-strategy")
        self.overflow = arguments.choice("x-overflow", (DROP_HEAD, REJECT_PUBLISH, REJECT_PUBLISH_DLX))
        self.dead_letter_key = arguments.name("x-dead-letter-routing-key")
        # Qpid's name for the same thing.
        self.dead_letter_exchange = _first(
            arguments.name("x-dead-letter-exchange"), arguments.name("alternate-exchange")
        )
        if self.dead_letter_key is not None and self.dead_letter_exchange is None:
            raise arguments.invalid("x-dead-letter-routing-key", "it needs x-dead-letter-exchange")
        self.group_by = _group_by(arguments, "x-group-by")
        self.retry_delays_ms = _retry_delays(arguments, "x-retry-delays")
        self.overflow_after_ms: int | None = None
        if policy is not None:
            self.group_by = _first(self.group_by, policy.group_by)
            self.retry_delays_ms = self.retry_delays_ms or policy.retry_delays_ms
            self.overflow_after_ms = policy.overflow_after_ms
            self.message_ttl_ms = _least(self.message_ttl_ms, policy.message_ttl_ms)
            self.expires_ms = _least(self.expires_ms, policy.expires_ms)
            self.max_length = _least(self.max_length, policy.max_length)
            self.max_length_bytes = _least(self.max_length_bytes, policy.max_length_bytes)
            self.delivery_limit = _least(self.delivery_limit, _limit(policy.delivery_limit))
            self.overflow = _first(self.overflow, policy.overflow)
            self.dead_letter_key = _first(self.dead_letter_key, policy.dead_letter_routing_key)
            self.dead_letter_exchange = _first(self.dead_letter_exchange, policy.dead_letter_exchange)
            self.ack_timeout_ms = _least(self.ack_timeout_ms, policy.consumer_timeout_ms)
            strategy = _first(strategy, policy.dead_letter_strategy)
        self.keeps_dead_letters = strategy == AT_LEAST_ONCE
        self.weighs_whole = False  # for a limit that guards the disk


def _limit(deliveries: int | None) -> int | None:
    return None if deliveries == NO_DELIVERY_LIMIT else deliveries


def _least(one: int | None, other: int | None) -> int | None:
    return other if one is None else one if other is None else min(one, other)


def _first(one: str | None, other: str | None) -> str | None:
    return other if one is None else one


def options_for(vhost: Namespace, spec: QueueSpec) -> QueueOptions:
    what = vhost.describe("queue", spec.name)
    policy = vhost.policies.find("queue", spec.name, spec.queue_type)
    options = QueueOptions(spec.arguments, what, policy)
    has_limit = "x-delivery-limit" in spec.arguments or (
        policy is not None and policy.delivery_limit is not None
    )
    if options.quorum and not has_limit:
        options.delivery_limit = vhost.policies.default_delivery_limit
    options.weighs_whole = spec.name.startswith(BUFFER_PREFIX)
    if options.quorum and (spec.auto_delete or not spec.durable):
        raise Refusal(f"invalid property for {what}: a quorum queue is durable, not exclusive or auto-delete")
    return options
