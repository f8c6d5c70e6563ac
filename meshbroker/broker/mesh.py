"""What a virtual host tells federation, and asks of it. This base class is a node with no neighbours."""

from collections.abc import Callable

from meshbroker.broker.base.message import Message
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import Binding, Destination, Exchange


class Mesh:
    def queue_declared(self, queue: Queue) -> None:
        """It is new, or its declaration has changed."""

    def sees_to_deletion(self, queue: Queue) -> bool:
        """A buffer cannot simply go, as it may hold the only share of a federated queue."""
        return False

    def queue_deleted(self, queue: Queue) -> None:
        pass

    def exchange_changed(self, exchange: Exchange) -> None:
        """It is new, gone, or declared otherwise."""

    def bound(self, binding: Binding) -> None:
        pass

    def unbound(self, binding: Binding) -> None:
        pass

    def when_bound_upstream(self, binding: Binding, callback: Callable[[], None]) -> bool:
        """Returns whether there is anything to wait for. If so, calls back within a bounded time."""
        return False

    def copies(self, message: Message, destinations: list[Destination]) -> list[tuple[Destination, Message]]:
        return []

    def has_reply_route(self, name: str) -> bool:
        return False

    def send_reply(self, message: Message, done: Callable[[int], None]) -> None:
        """Carry it to the queue that its routing key names. `done` gets 0, REFUSED or UNROUTABLE."""
        raise NotImplementedError
