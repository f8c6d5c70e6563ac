"""What a package needs to add an exchange type. See docs/guides/exchanges.md."""

from collections.abc import Iterable
from typing import Protocol

from meshbroker.broker.routing.exchange import Binding
from meshbroker.wire.values.errors import Refusal
from meshbroker.wire.values.tables import Table

__all__ = ["Binding", "ExchangeType", "Message", "Refusal"]


class Message(Protocol):
    @property
    def body(self) -> bytes: ...

    @property
    def exchange(self) -> str: ...

    @property
    def routing_key(self) -> str: ...

    def headers(self) -> Table: ...


class ExchangeType(Protocol):
    """One object for each exchange, made by calling the entry point with the exchange's arguments.

    Its methods run on the node's event loop, so they must not wait. A type that never looks at a message's
    body sets `reads_body = False`, and then a large one is not put together for it.
    """

    def add(self, binding: Binding) -> None:
        """Raise Refusal to refuse it. Stored bindings are added again at each start, in any order."""

    def remove(self, binding: Binding) -> None:
        """It is an object that `add` accepted."""

    def route(self, key: str, message: Message) -> Iterable[Binding]:
        """The bindings that match, each once. It may be asked more than once about a message."""
