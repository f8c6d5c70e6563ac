"""From connection.start to connection.open-ok."""

from collections.abc import Callable
from typing import Final

from meshbroker.amqp091.peers import LINK_CAPABILITY, LINK_NAME_PREFIX, OLD_LINK_CAPABILITY
from meshbroker.auth.login import Login, mechanisms
from meshbroker.broker.vhost import VirtualHost
from meshbroker.operations.clients import Client
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.amqp091.frames import FRAME_MAX, FRAME_MIN, FrameWriter
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.tables import Table

CHANNEL_MAX: Final = 2047
_HEARTBEAT_S: Final = 60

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


class Handshake:
    """Negotiates, then holds what was agreed."""

    def __init__(self, client: Client, writer: FrameWriter, fail: Callable[[AmqpError, int], None]) -> None:
        self.channel_max = CHANNEL_MAX
        self.heartbeat_s = 0
        self._client = client
        self._writer = writer
        self._fail = fail
        self.login = Login(client.clients.password_checks, client.endpoint, self._logged_in)
        self._expected: type[m.Method] | None = m.ConnectionStartOk  # None while the login is checked

    def client_can(self, capability: str) -> bool:
        capabilities = self._client.properties.get("capabilities")
        return isinstance(capabilities, dict) and capabilities.get(capability) is True

    @property
    def borrower(self) -> str:
        """The node whose link the client says that it is, if any."""
        name = self._client.properties.get("connection_name")
        is_node = self.client_can(LINK_CAPABILITY) or self.client_can(OLD_LINK_CAPABILITY)
        if is_node and isinstance(name, str) and name.startswith(LINK_NAME_PREFIX):
            return name.removeprefix(LINK_NAME_PREFIX)[:255]
        return ""

    def start(self) -> None:
        context = self._client.context
        properties: Table = {
            **self._client.clients.product(),
            "cluster_name": context.name,
            "boot_id": context.boot_id,
            "capabilities": dict.fromkeys(_CAPABILITIES, True),
        }
        offered = " ".join(mechanisms(self._client.endpoint)).encode()
        self._writer.method(0, m.ConnectionStart(properties=properties, mechanisms=offered))

    def handle(self, method: m.Method) -> VirtualHost | None:
        """Returns the virtual host once the connection is open."""
        if self._expected is None:
            self.abandon()
            raise AmqpError(Code.COMMAND_INVALID, f"{method.NAME} before connection.tune")
        if not isinstance(method, self._expected):
            raise AmqpError(Code.COMMAND_INVALID, f"expected {self._expected.NAME}, not {method.NAME}")
        client = self._client
        if isinstance(method, m.ConnectionStartOk):
            client.properties = method.properties
            self._expected = None
            self.login.begin(method.mechanism, method.response)
        elif isinstance(method, m.ConnectionTuneOk):
            self.channel_max = _agree("channel_max", method.channel_max, 1, CHANNEL_MAX)
            self._writer.frame_max = _agree("frame_max", method.frame_max, FRAME_MIN, FRAME_MAX)
            self.heartbeat_s = method.heartbeat
            self._expected = m.ConnectionOpen
        elif isinstance(method, m.ConnectionOpen):
            self.login.confirm()
            client.permit(self.login.user, method.vhost)
            if self.borrower and not self.client_can(LINK_CAPABILITY):
                raise AmqpError(
                    Code.NOT_ALLOWED,
                    f"upgrade {self.borrower}: its link protocol is older than {client.context.name}'s",
                )
            self._writer.method(0, m.ConnectionOpenOk())
            return client.clients.vhosts[method.vhost]
        return None

    def abandon(self) -> None:
        self.login.applicant.waiting = False

    def _logged_in(self, error: AmqpError | None) -> None:
        if error is not None:
            self._fail(error, m.ConnectionStartOk.ID)
            return
        self._expected = m.ConnectionTuneOk
        self._writer.method(
            0, m.ConnectionTune(channel_max=CHANNEL_MAX, frame_max=FRAME_MAX, heartbeat=_HEARTBEAT_S)
        )


def _agree(name: str, asked: int, lowest: int, highest: int) -> int:
    if asked and not lowest <= asked <= highest:
        raise AmqpError(Code.NOT_ALLOWED, f"negotiated {name} = {asked} is outside {lowest} to {highest}")
    return asked or highest
