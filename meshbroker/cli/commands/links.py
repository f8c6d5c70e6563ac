"""`link`: this node's upstreams, borrowers and routes."""

from typing import Annotated

from meshbroker.cli.client import Client, api
from meshbroker.cli.commands.remote import remote
from meshbroker.cli.options import Vhost, VhostFilter, name_argument
from meshbroker.cli.terminal import views
from meshbroker.cli.terminal.output import Result, text

LinkName = Annotated[str, name_argument("NAME", "An upstream's or a route's name.")]


@remote
def list_links(client: Client, vhost: VhostFilter = None) -> Result:
    """List upstreams, borrowers, routes and buffers."""
    mesh = client.mesh()
    found = {
        kind: [each for each in mesh[kind] if vhost in (None, each["vhost"])]
        for kind in ("links", "borrowers", "routes", "buffers")
    }
    return Result(found, lambda: views.spaced(views.neighbours(mesh | found)) or [text("no links")])


@remote
def pause(client: Client, name: LinkName, vhost: Vhost = "/") -> Result:
    """Stop an upstream link or a route, until it is resumed."""
    client.post(api("links", vhost, name, "pause"))
    return Result({"vhost": vhost, "name": name, "paused": True}, f"paused {name}")


@remote
def resume(client: Client, name: LinkName, vhost: Vhost = "/") -> Result:
    """Start a paused link or route again."""
    client.post(api("links", vhost, name, "resume"))
    return Result({"vhost": vhost, "name": name, "paused": False}, f"resumed {name}")
