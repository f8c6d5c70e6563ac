"""The open frames of a connection."""

from typing import Final

from meshbroker.amqp10.server.registry import SOLE_CONNECTION
from meshbroker.operations.clients import Clients
from meshbroker.wire.amqp10.frames import FRAME_MAX
from meshbroker.wire.amqp10.performatives import Open
from meshbroker.wire.values import typed
from meshbroker.wire.values.conversion import for_table
from meshbroker.wire.values.tables import Table

CHANNEL_MAX: Final = 2047
IDLE_LIMIT_S: Final = 60
_CAPABILITIES: Final = [
    "ANONYMOUS-RELAY",
    "DELAYED_DELIVERY",
    "SHARED-SUBS",
    "LINK_PAIR_V1_0",
    SOLE_CONNECTION,
]
_VHOST_PREFIX: Final = "vhost:"
_MOST_PROPERTIES: Final = 32
_MOST_PROPERTY_BYTES: Final = 1024


def vhost_in(theirs: Open) -> str:
    """Any other hostname is the one that the client dialled."""
    hostname = theirs.hostname or ""
    return hostname.removeprefix(_VHOST_PREFIX) if hostname.startswith(_VHOST_PREFIX) else "/"


def properties_in(theirs: Open) -> Table:
    """They are only for show, so no more than a few small ones are kept."""
    small = [
        each for each in theirs.properties.items() if len(each[0]) + len(each[1]) <= _MOST_PROPERTY_BYTES
    ]
    properties: Table = {name: for_table(typed.decode(value)) for name, value in small[:_MOST_PROPERTIES]}
    return properties | {"container_id": theirs.container}


def answer(clients: Clients, refuses: bool) -> Open:
    """One that `refuses` says that a close follows."""
    context = clients.context
    ours = Open(context.name[:100])  # it must fit the smallest frame
    ours.frame_max, ours.channel_max, ours.idle_ms = FRAME_MAX, CHANNEL_MAX, IDLE_LIMIT_S * 1000 // 2
    ours.offered = _CAPABILITIES
    # RabbitMQ's Java client refuses a server that names no node.
    said = clients.product() | {"node": context.name[:100], "boot_id": context.boot_id}
    ours.properties = {name: typed.string(value) for name, value in said.items()}
    if refuses:
        ours.properties["amqp:connection-establishment-failed"] = typed.TRUE
    return ours
