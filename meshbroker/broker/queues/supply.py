"""What federation plugs into a queue that borrows."""

from collections.abc import Callable

from meshbroker.broker.base.entry import Entry
from meshbroker.broker.queues.consumers import RemoteConsumer


class Supply:
    """The messages that a queue borrows."""

    def serve(self) -> None:
        """Hand out what can be; the queue has no ready message of its own."""
        raise NotImplementedError

    def review(self) -> None:
        """The queue's consumers, their credit or its backlog may have changed."""
        raise NotImplementedError

    def borrow_one(self, callback: Callable[[Entry | None], None]) -> bool:
        """For basic.get. Returns whether any home can be asked; if so, calls back within a bounded time."""
        raise NotImplementedError

    def forget_get(self, callback: Callable[[Entry | None], None]) -> None:
        """Whoever asked has gone, and what was borrowed for it would reach a consumer late."""
        raise NotImplementedError

    def rewind(self, remote: RemoteConsumer) -> None:
        """It has given back what it was relayed, so what is held for it must not go first."""
        raise NotImplementedError

    def give_back(self) -> None:
        """Send home every loan that no consumer was handed."""
        raise NotImplementedError
