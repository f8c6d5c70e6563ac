"""Exchanges, their bindings, and the destinations that those lead to."""

from collections.abc import Callable, Iterable
from typing import Final

from meshbroker.broker.base.message import Message
from meshbroker.config.topology import DELAYED_TYPE
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.tables import Table, fingerprint

# What became of a publish. Several destinations' answers can be or-ed together.
NEEDS_COMMIT: Final = 1
REFUSED: Final = 2
UNROUTABLE: Final = 4
FOR_UPSTREAM: Final = 8  # it is a reply for a queue at another node: nothing is done until `send_reply`


class Destination:
    """A queue, or federation's stand-in for one on another node."""

    def __init__(self, name: str, stored: bool, remote: bool) -> None:
        self.name = name
        self.stored = stored
        self.remote = remote
        self.deleted = False
        self.incoming: dict[Binding, None] = {}
        self.visit = 0  # the last routing that reached it

    @property
    def key(self) -> bytes:
        """What tells a remote one from others of its name."""
        return b""

    def publish(self, message: Message) -> int:
        raise NotImplementedError

    def would_lose(self, message: Message) -> bool:
        raise NotImplementedError

    def wants(self, message: Message) -> bool:
        return True

    def has_room_for(self, count: int, body_bytes: int) -> bool:
        return True

    def describe_full(self) -> str:
        return f"queue {self.name!r} is full"

    def may_dead_letter(self) -> bool:
        return False

    def takes_at_once(self, message: Message) -> bool:
        """Whether a local consumer would be handed this message now."""
        return False


Placement = tuple[Destination, Message]


class Delay(Destination):
    """Where an exchange's messages wait. Their routing ends here, and goes on when they are due."""

    def __init__(self, name: str, exchange: "Exchange") -> None:
        super().__init__(name, exchange.stored, False)
        self.exchange = exchange

    def holds(self, message: Message) -> bool:
        raise NotImplementedError

    def insist(self, message: Message) -> None:
        """Mark one that is about to enter: if no binding matches it when it is due, it must wait for one."""
        raise NotImplementedError


class Unavailable(AmqpError):
    """An exchange cannot route for now, through no fault of the message. Whoever can keep it should."""

    def __init__(self, reason: str) -> None:
        super().__init__(Code.PRECONDITION_FAILED, reason)


class Pending(Exception):
    """The answer takes work outside the core, and nothing has changed.

    `then` starts that work, and calls back in a later turn. Ask again then, with the same message.
    """

    def __init__(self, then: Callable[[Callable[[], None]], None]) -> None:
        super().__init__()
        self.then = then


class Binding:
    def __init__(
        self, source: "Exchange", destination: "Destination | Exchange", key: str, arguments: Table
    ) -> None:
        self.source = source
        self.destination = destination
        self.key = key
        self.arguments = arguments
        self.identity: tuple[object, str, bytes] = (destination, key, fingerprint(arguments))
        self.saved = False

    @property
    def durable(self) -> bool:
        return self.source.stored and self.destination.stored

    @property
    def remote(self) -> bool:
        """Whether it stands for a binding at another node, which will route its copy again."""
        return isinstance(self.destination, Destination) and self.destination.remote


class Router:
    """What makes an exchange of one type: it picks the bindings that a message matches.

    The compiled form of `meshbroker.exchanges.ExchangeType`. Only a plug-in's can fail to route.
    """

    def problem(self) -> str:
        """Why it refuses every publish, if it does."""
        return ""

    def errors(self) -> int:
        return 0

    def vet(self, binding: Binding) -> None:
        """Comes before `add` for a client's binding, and may raise Pending too."""

    def add(self, binding: Binding) -> None:
        """Raise AmqpError to refuse the binding."""
        raise NotImplementedError

    def remove(self, binding: Binding) -> None:
        raise NotImplementedError

    def route(self, key: str, message: Message) -> Iterable[Binding]:
        raise NotImplementedError


class ExchangeSpec:
    """What an exchange was declared as."""

    def __init__(
        self, name: str, kind: str, durable: bool, auto_delete: bool, internal: bool, arguments: Table
    ) -> None:
        self.name = name
        self.kind = kind
        self.durable = durable
        self.auto_delete = auto_delete
        self.internal = internal
        self.arguments = arguments

    @property
    def router_kind(self) -> str:
        """The type that matches its bindings. Empty if a delayed exchange names none."""
        if self.kind != DELAYED_TYPE:
            return self.kind
        kind = self.arguments.get("x-delayed-type")
        return kind if isinstance(kind, str) else ""

    @property
    def full_kind(self) -> str:
        """Equal for exchanges that route alike."""
        return f"{self.kind} ({self.router_kind})" if self.kind == DELAYED_TYPE else self.kind


class Exchange:
    def __init__(self, spec: ExchangeSpec, router: Router) -> None:
        self.spec = spec
        self.name = spec.name
        self.stored = spec.durable
        self.router = router
        self.outgoing: dict[tuple[object, str, bytes], Binding] = {}  # by identity
        self.incoming: dict[Binding, None] = {}
        self.delay: Delay | None = None
        self.alternate: str | None = None
        self.federated: bool | None = None  # None leaves that to the upstreams' patterns
        self.lend_to = ""  # a restriction
        self.kept_from_plugin = ""  # why RabbitMQ's federation plugin gets no copies, if so
        self.visit = 0
