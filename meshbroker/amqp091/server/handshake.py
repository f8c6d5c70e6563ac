"""From connection.start to connection.open-ok."""

from typing import TYPE_CHECKING, Final

from meshbroker.amqp091.peers import LINK_CAPABILITY, LINK_NAME_PREFIX, OLD_LINK_CAPABILITY
from meshbroker.auth.access import Access
from meshbroker.auth.login import Login, mechanisms
from meshbroker.broker.vhost import VirtualHost
from meshbroker.config.settings import PermissionSettings
from meshbroker.version import VERSION
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.outbox import FRAME_MAX, FRAME_MIN
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.tables import Table

if TYPE_CHECKING:
    from meshbroker.amqp091.server.connection import Connection

CHANNEL_MAX: Final = 2047
HEARTBEAT_S: Final = 60

_CAPABILITIES: Final = (
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "consumer_priorities",
    "direct_reply_to",
    "exchange_exchange_bindings",
    "per_consumer_qos",
    "publisher_confirms",
    LINK_CAPABILITY,
    OLD_LINK_CAPABILITY,
)
_NO_ACCESS: Final = Access("", PermissionSettings())


class Handshake:
    """Negotiates, then holds what was agreed."""

    def __init__(self, connection: "Connection") -> None:
        self.user = ""
        self.mechanism = ""
        self.access = _NO_ACCESS  # until the virtual host is open
        self.abandoned = False
        self.channel_max = CHANNEL_MAX
        self.heartbeat_s = 0
        self.client: Table = {}
        self._connection = connection
        self._login: Login | None = None
        self._expected: type[m.Method] | None = m.ConnectionStartOk  # None while the login is checked

    def client_can(self, capability: str) -> bool:
        capabilities = self.client.get("capabilities")
        return isinstance(capabilities, dict) and capabilities.get(capability) is True

    @property
    def borrower(self) -> str:
        """The node whose link the client says that it is, if any."""
        name = self.client.get("connection_name")
        is_node = self.client_can(LINK_CAPABILITY) or self.client_can(OLD_LINK_CAPABILITY)
        if is_node and isinstance(name, str) and name.startswith(LINK_NAME_PREFIX):
            return name.removeprefix(LINK_NAME_PREFIX)[:255]
        return ""

    def start(self) -> None:
        broker = self._connection.broker
        properties: Table = {
            "product": "meshbroker",
            "version": VERSION,
            "platform": "Python",
            "cluster_name": broker.name,
            "boot_id": broker.boot_id,
            "capabilities": dict.fromkeys(_CAPABILITIES, True),
        }
        offered = " ".join(mechanisms(self._connection)).encode()
        self._connection.outbox.method(0, m.ConnectionStart(properties=properties, mechanisms=offered))

    def handle(self, method: m.Method) -> VirtualHost | None:
        """Returns the virtual host once the connection is open."""
        if self._expected is None:
            self.abandoned = True
            raise AmqpError(Code.COMMAND_INVALID, f"{method.NAME} before connection.tune")
        if not isinstance(method, self._expected):
            raise AmqpError(Code.COMMAND_INVALID, f"expected {self._expected.NAME}, not {method.NAME}")
        connection = self._connection
        if isinstance(method, m.ConnectionStartOk):
            self.client = method.properties
            self.mechanism = method.mechanism
            self._expected = None
            self._login = Login(connection, method.mechanism)
            self._login.begin(method.response)
        elif isinstance(method, m.ConnectionTuneOk):
            self.channel_max = _agree("channel_max", method.channel_max, 1, CHANNEL_MAX)
            connection.outbox.frame_max = _agree("frame_max", method.frame_max, FRAME_MIN, FRAME_MAX)
            self.heartbeat_s = method.heartbeat
            self._expected = m.ConnectionOpen
        elif isinstance(method, m.ConnectionOpen):
            assert self._login is not None
            self._login.confirm()
            self._login = None
            self.access = self._access_to(method.vhost)
            if self.borrower and not self.client_can(LINK_CAPABILITY):
                raise AmqpError(
                    Code.NOT_ALLOWED,
                    f"upgrade {self.borrower}: its link protocol is older than {connection.broker.name}'s",
                )
            connection.outbox.method(0, m.ConnectionOpenOk())
            return connection.broker.vhosts[method.vhost]
        return None

    def logged_in(self, user: str) -> None:
        self.user = user
        self._expected = m.ConnectionTuneOk
        tune = m.ConnectionTune(channel_max=CHANNEL_MAX, frame_max=FRAME_MAX, heartbeat=HEARTBEAT_S)
        self._connection.outbox.method(0, tune)

    def _access_to(self, vhost: str) -> Access:
        user = self._connection.logins.users.by_name.get(self.user)
        if user is not None and vhost in user.access:
            return user.access[vhost]
        # The store may hold virtual hosts that the file no longer has.
        if any(each.name == vhost for each in self._connection.broker.settings.vhosts):
            raise AmqpError(Code.NOT_ALLOWED, f"access to vhost '{vhost}' refused for user '{self.user}'")
        raise AmqpError(Code.NOT_ALLOWED, f"vhost {vhost} not found")


def _agree(name: str, asked: int, lowest: int, highest: int) -> int:
    if asked and not lowest <= asked <= highest:
        raise AmqpError(Code.NOT_ALLOWED, f"negotiated {name} = {asked} is outside {lowest} to {highest}")
    return asked or highest
