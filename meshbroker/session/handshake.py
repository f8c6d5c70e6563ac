"""From connection.start to connection.open-ok."""

from typing import TYPE_CHECKING, Final

from meshbroker.broker.peers import LINK_CAPABILITY
from meshbroker.broker.vhost import VirtualHost
from meshbroker.session.login import MECHANISMS, log_in
from meshbroker.version import VERSION
from meshbroker.wire import methods as m
from meshbroker.wire.errors import AmqpError, Code
from meshbroker.wire.outbox import FRAME_MAX, FRAME_MIN
from meshbroker.wire.tables import Table

if TYPE_CHECKING:
    from meshbroker.session.connection import Connection

CHANNEL_MAX: Final = 2047
HEARTBEAT_S: Final = 60

_CAPABILITIES: Final = (
    "authentication_failure_close",
    "basic.nack",
    "consumer_cancel_notify",
    "consumer_priorities",
    "per_consumer_qos",
    "publisher_confirms",
    LINK_CAPABILITY,
)


class Handshake:
    """Negotiates, then holds what was agreed."""

    def __init__(self, connection: "Connection") -> None:
        self.user = ""
        self.channel_max = CHANNEL_MAX
        self.heartbeat_s = 0
        self.client: Table = {}
        self._connection = connection
        self._expected: type[m.Method] = m.ConnectionStartOk

    def client_can(self, capability: str) -> bool:
        capabilities = self.client.get("capabilities")
        return isinstance(capabilities, dict) and capabilities.get(capability) is True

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
        self._connection.outbox.method(0, m.ConnectionStart(properties=properties, mechanisms=MECHANISMS))

    def handle(self, method: m.Method) -> VirtualHost | None:
        """Returns the virtual host once the connection is open."""
        if not isinstance(method, self._expected):
            raise AmqpError(Code.COMMAND_INVALID, f"expected {self._expected.NAME}, not {method.NAME}")
        connection = self._connection
        if isinstance(method, m.ConnectionStartOk):
            self.client = method.properties
            self.user = log_in(method.mechanism, method.response, connection.from_loopback)
            self._expected = m.ConnectionTuneOk
            tune = m.ConnectionTune(channel_max=CHANNEL_MAX, frame_max=FRAME_MAX, heartbeat=HEARTBEAT_S)
            connection.outbox.method(0, tune)
        elif isinstance(method, m.ConnectionTuneOk):
            self.channel_max = _agree("channel_max", method.channel_max, 1, CHANNEL_MAX)
            connection.outbox.frame_max = _agree("frame_max", method.frame_max, FRAME_MIN, FRAME_MAX)
            self.heartbeat_s = method.heartbeat
            self._expected = m.ConnectionOpen
        elif isinstance(method, m.ConnectionOpen):
            vhost = connection.broker.vhosts.get(method.vhost)
            if vhost is None:
                raise AmqpError(Code.NOT_ALLOWED, f"vhost {method.vhost} not found")
            connection.outbox.method(0, m.ConnectionOpenOk())
            return vhost
        return None


def _agree(name: str, asked: int, lowest: int, highest: int) -> int:
    if asked and not lowest <= asked <= highest:
        raise AmqpError(Code.NOT_ALLOWED, f"negotiated {name} = {asked} is outside {lowest} to {highest}")
    return asked or highest
