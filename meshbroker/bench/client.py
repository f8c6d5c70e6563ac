"""One end of the load. Synchronous and with no I/O, so compiled with the core."""

from collections.abc import Callable
from typing import Final

from meshbroker.bench.bodies import Bodies
from meshbroker.bench.tallies import Received, Sent
from meshbroker.bench.workload import Workload
from meshbroker.config.addresses import Url
from meshbroker.wire.endpoint import Endpoint
from meshbroker.wire.memory import Memory
from meshbroker.wire.outbox import Outbox
from meshbroker.wire.values.tables import Table

HEADERS: Final[Table] = {"tenant": "example", "attempt": 1, "trace": "0" * 32}


def new_endpoint() -> Endpoint:
    return Endpoint([], Memory(1 << 30))


class Client:
    """Each request calls `wait`, with what it waits for, until it has its answer.

    It acks each message by itself, as most applications do.
    """

    def __init__(self, protocol: str, workload: Workload, bodies: Bodies) -> None:
        self.protocol = protocol
        self.workload = workload
        self.bodies = bodies
        self.endpoint = new_endpoint()
        self.outbox: Outbox = self.endpoint.outbox
        self.sent = Sent(0)
        self.received = Received(0, bodies)
        self.now_us = 0
        self.wait: Callable[[str], None] = lambda _: None

    @property
    def room(self) -> int:
        """How many messages the broker would take now."""
        return self.workload.count

    def receive(self, data: bytes) -> None:
        raise NotImplementedError

    def written(self) -> None:
        self.outbox.written()

    def open(self, url: Url) -> None:
        raise NotImplementedError

    def declare(self, queue: str, arguments: Table) -> tuple[int, int]:
        """Returns how many messages and consumers it has."""
        raise NotImplementedError

    def bind(self, queue: str, exchange: str, key: str) -> None:
        raise NotImplementedError

    def start_publishing(self, exchange: str, key: str) -> None:
        raise NotImplementedError

    def publish(self, count: int) -> None:
        raise NotImplementedError

    def start_consuming(self, queue: str) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        """Publishing or consuming."""
        raise NotImplementedError

    def delete(self, queue: str) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError
