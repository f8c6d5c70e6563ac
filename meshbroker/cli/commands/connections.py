"""`connection`."""

import time
from typing import Annotated

from meshbroker.cli.client import Client, api
from meshbroker.cli.commands.remote import remote
from meshbroker.cli.options import VhostFilter, name_argument
from meshbroker.cli.terminal import views
from meshbroker.cli.terminal.failures import Failure, Status
from meshbroker.cli.terminal.output import Result
from meshbroker.cli.terminal.wording import counted, duration


@remote
def list_connections(client: Client, vhost: VhostFilter = None) -> Result:
    """List clients' and borrowers' connections."""
    connections = [each for each in client.get(api("connections")) if vhost in (None, each["vhost"])]
    headings = ["PEER", "USER", "STATE", ">FOR", ">CHANNELS", "TLS", "CLIENT"]
    return Result(connections, lambda: views.listing(headings, connections, _row))


def _row(connection: views.Item) -> list[str]:
    properties = connection["client_properties"]
    return [
        _peer(connection),
        connection["user"],
        connection["state"],
        duration(time.time() - connection["connected_at"] / 1000),
        str(connection["channels"]),
        "yes" if connection["ssl"] else "no",
        str(properties.get("connection_name") or properties.get("product") or ""),
    ]


def _peer(connection: views.Item) -> str:
    return str(connection["name"]).partition(" -> ")[0]


@remote
def close(
    client: Client,
    peer: Annotated[str, name_argument("PEER", "The client's HOST:PORT, as `connection list` shows it.")],
) -> Result:
    """Close a connection. Its unacked messages are requeued."""
    matches = [each for each in client.get(api("connections")) if peer in (each["name"], _peer(each))]
    if not matches:
        raise Failure(f"no connection from {peer}; `connection list` shows them", Status.NOT_FOUND)
    if len(matches) > 1:
        raise Failure(f"give one of these names in full: {', '.join(each['name'] for each in matches)}")
    (found,) = matches
    client.delete(api("connections", found["name"]))
    channels = counted(found["channels"], "channel")
    sentence = f"closed the connection of user {found['user']!r} from {_peer(found)}, with {channels}"
    return Result(found, sentence)
