"""The node's clients, as the rest of it sees them whatever their protocol."""

from typing import Final

from meshbroker.auth.access import Access
from meshbroker.auth.password_checks import PasswordChecks
from meshbroker.auth.users import Users
from meshbroker.broker.base.clock import Timer
from meshbroker.broker.base.message import ACK, REJECT, Entry
from meshbroker.broker.context import Context
from meshbroker.broker.queues.consumers import LocalConsumer
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.vhost import VirtualHost
from meshbroker.config.users import PermissionSettings
from meshbroker.log import log
from meshbroker.version import RABBITMQ_VERSION, VERSION
from meshbroker.wire.endpoint import Accepted, Handler
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.tables import Table

_NO_ACCESS: Final = Access("", PermissionSettings())


class Clients:
    def __init__(self, context: Context, vhosts: dict[str, VirtualHost]) -> None:
        self.context = context
        self.vhosts = vhosts
        self.all: dict[int, Client] = {}  # by id, the oldest first
        users = Users(context.settings, context.random.randbytes(32))
        self.password_checks = PasswordChecks(context.clock, users)
        # Stored messages keep their publisher's id, which a later boot must not give out again.
        self._last_id = context.random.getrandbits(60)

    def product(self) -> dict[str, str]:
        """What the node says that it is. Some clients speak only to RabbitMQ."""
        if self.context.settings.node.identify_as == "rabbitmq":
            return {"product": "RabbitMQ", "version": RABBITMQ_VERSION, "platform": "Python"}
        return {"product": "meshbroker", "version": VERSION, "platform": "Python"}

    def next_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def configure(self) -> list[Access]:
        """Follow the settings' users. Returns the rights that changed or were revoked."""
        changed = self.password_checks.configure(self.context.settings)
        for client in list(self.all.values()):
            if client.access.revoked:
                reason = f"user '{client.access.user}' no longer has access to vhost '{client.access.vhost}'"
                log.info("closing the connection from %s: %s", client.endpoint.address, reason)
                client.expel(reason)
        return changed


class Client(Handler):
    """One inbound connection. A protocol's subclass takes the place of any earlier one with its id."""

    def __init__(self, clients: Clients, client_id: int, endpoint: Accepted) -> None:
        self.clients = clients
        self.context = clients.context
        self.id = client_id
        self.endpoint = endpoint
        self.access: Access = _NO_ACCESS  # until it has opened a virtual host
        self.vhost: VirtualHost | None = None
        self.properties: Table = {}  # what it says of itself
        self.closing = False
        self.timer = Timer(self.context.clock, self.tick)
        self.timer.by(endpoint.accepted_at + self.context.limits.handshake_s)
        endpoint.handler = clients.all[client_id] = self

    @property
    def is_link(self) -> bool:
        return False

    def tick(self) -> None:
        self.end(f"no handshake within {self.context.limits.handshake_s:g} s")

    def lost(self, reason: str) -> None:
        self.end(reason)
        self.timer.cancel()
        self.clients.all.pop(self.id, None)

    def end(self, complaint: str) -> None:
        if not self.endpoint.finished:
            if complaint and not self.closing:
                log.warning("lost the connection from %s: %s", self.endpoint.address, complaint)
            self.closing = True
            self.ended()
            self.timer.cancel()
            self.endpoint.finish()

    def ended(self) -> None:
        """Give up all that it holds."""

    def permit(self, user_name: str, vhost: str) -> None:
        # The store may hold virtual hosts that the file no longer has.
        if not any(each.name == vhost for each in self.context.settings.vhosts):
            raise AmqpError(Code.NOT_ALLOWED, f"vhost {vhost} not found")
        self.access = self.clients.password_checks.users.by_name[user_name].access_to(vhost, Code.NOT_ALLOWED)

    def expel(self, reason: str) -> None:
        self.close(AmqpError(Code.CONNECTION_FORCED, reason))

    def review_consumers(self) -> None:
        """Permissions and policies are new."""

    def details(self) -> Table:
        """What its protocol adds to the HTTP API's row."""
        return {}

    def open_channels(self) -> list["ClientChannel"]:
        return []


class ClientChannel:
    def __init__(self, client: Client, number: int) -> None:
        self.client = client
        self.number = number

    def details(self) -> Table:
        raise NotImplementedError

    def consumers(self) -> list["ClientConsumer"]:
        raise NotImplementedError

    def unacked(self) -> list[Entry]:
        raise NotImplementedError


class ClientConsumer(LocalConsumer):
    def __init__(self, channel: ClientChannel, queue: Queue, tag: str, priority: int, no_ack: bool) -> None:
        super().__init__(queue, priority)
        self.channel = channel
        self.tag = tag
        self.no_ack = no_ack
        self.prefetch = 0

    def count_settled(self, outcome: int) -> None:
        if outcome in (ACK, REJECT):
            self.queue.consumed += self.watcher is None
            self.consumed += 1
