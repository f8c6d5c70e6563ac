"""What a node's AMQP 1.0 connections must know of each other."""

from typing import Final

from meshbroker.wire.amqp10.errors import INVALID_FIELD, Fault
from meshbroker.wire.values import typed

SOLE_CONNECTION: Final = "sole-connection-for-container"


class Registry:
    """Each name is one virtual host's."""

    def __init__(self) -> None:
        self.temporary_topics: set[tuple[str, str]] = set()
        self._containers: dict[tuple[str, str], int] = {}  # how many connections have each
        self._sole: set[tuple[str, str]] = set()

    def enter(self, vhost: str, container: str, sole: bool) -> None:
        key = (vhost, container)
        if key in self._sole or (sole and key in self._containers):
            info = typed.symbol_map({"invalid-field": typed.symbol("container-id")})
            raise Fault(INVALID_FIELD, f"another connection has the container-id {container!r}", info)
        self._containers[key] = self._containers.get(key, 0) + 1
        if sole:
            self._sole.add(key)

    def leave(self, vhost: str, container: str) -> None:
        key = (vhost, container)
        self._sole.discard(key)
        self._containers[key] -= 1
        if not self._containers[key]:
            del self._containers[key]
