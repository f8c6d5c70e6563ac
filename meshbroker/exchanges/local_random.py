"""The x-local-random exchange: each message goes to one of this node's queues, and never to another node."""

import random
from collections.abc import Iterable

from meshbroker.broker.routing.exchange import Exchange
from meshbroker.exchanges import Binding, Message, Refusal
from meshbroker.wire.values.tables import Table


class LocalRandom:
    reads_body = False

    def __init__(self, arguments: Table) -> None:
        self._local: list[Binding] = []

    def add(self, binding: Binding) -> None:
        if binding.remote:
            return
        if isinstance(binding.destination, Exchange):
            raise Refusal("only queues can be bound to it")
        if binding.key:
            raise Refusal(f"the binding key must be empty, not {binding.key!r}")
        self._local.append(binding)

    def remove(self, binding: Binding) -> None:
        if not binding.remote:
            self._local.remove(binding)

    def route(self, key: str, message: Message) -> Iterable[Binding]:
        return [random.choice(self._local)] if self._local else []
