"""What a package needs to add an exchange type. See docs/guides/exchanges.md."""

from collections.abc import Iterable
from typing import Protocol

from meshbroker.broker.base.message import Message
from meshbroker.broker.routing.exchange import Binding
from meshbroker.wire.values.errors import Refusal

__all__ = ["Binding", "ExchangeType", "Message", "Refusal"]


class ExchangeType(Protocol):
    """One object for each exchange, made by calling the entry point with the exchange's arguments.

    Its methods run on the node's event loop, so they must not wait.
    """

    def add(self, binding: Binding) -> None:
        """Raise Refusal to refuse it. Stored bindings are added again at each start, in any order."""

    def remove(self, binding: Binding) -> None:
        """It is an object that `add` accepted."""

    def route(self, key: str, message: Message) -> Iterable[Binding]:
        """The bindings that match, each once. It may be asked more than once about a message."""
