"""Exchanges and bindings."""

from collections.abc import Iterable

from meshbroker.broker.destination import Destination
from meshbroker.broker.message import Message
from meshbroker.wire.tables import Table, fingerprint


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


class Router:
    """What makes an exchange of one type: it picks the bindings that a message matches."""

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


class Exchange:
    def __init__(self, spec: ExchangeSpec, router: Router) -> None:
        self.spec = spec
        self.name = spec.name
        self.stored = spec.durable
        self.router = router
        self.outgoing: dict[tuple[object, str, bytes], Binding] = {}  # by identity
        self.incoming: dict[Binding, None] = {}
        self.alternate: str | None = None
        self.visit = 0
