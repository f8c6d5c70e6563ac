"""Who is acting, and what came of it."""

from meshbroker.auth.access import Access
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.vhost import VirtualHost
from meshbroker.wire.values.errors import AmqpError, Code


class Actor:
    """A user in one virtual host. `connection` is 0 for one that has none, and so can own no queue."""

    def __init__(self, vhost: VirtualHost, access: Access, connection: int = 0) -> None:
        self.vhost = vhost
        self.access = access
        self.connection = connection

    def queue(self, name: str) -> Queue:
        """One that exists, and is not exclusive to another."""
        return require_usable(self.vhost.queue(name), self.connection)


class Done:
    """A front end answers once the commit with this ticket is done."""

    def __init__(self, ticket: int, created: bool = False, messages: int = 0) -> None:
        self.ticket = ticket
        self.created = created
        self.messages = messages  # that were removed
        self.awaits_upstream = False


def require_usable(queue: Queue, connection: int) -> Queue:
    if queue.spec.owner not in (0, connection):
        raise locked(queue, connection)
    return queue


def locked(queue: Queue, connection: int) -> AmqpError:
    what = queue.vhost.describe("queue", queue.name)
    if not connection:
        return AmqpError(Code.RESOURCE_LOCKED, f"{what} is exclusive to a connection")
    return AmqpError(
        Code.RESOURCE_LOCKED,
        f"cannot obtain exclusive access to locked {what}: "
        "another connection declared it, or it was declared with another exclusive flag",
    )
