"""`link`: this node's upstreams, borrowers and routes."""

from typing import Annotated

from meshbroker.cli.client import Client, api
from meshbroker.cli.options import AsJson, Vhost, VhostFilter, name_argument, remote
from meshbroker.cli.terminal import views
from meshbroker.cli.terminal.output import done, show, show_json, text

LinkName = Annotated[str, name_argument("NAME", "An upstream's or a route's name.")]


@remote
def list_links(client: Client, vhost: VhostFilter = None, as_json: AsJson = False) -> None:
    """List upstreams, borrowers, routes and buffers."""
    mesh = client.mesh()
    found = {
        kind: [each for each in mesh[kind] if vhost in (None, each["vhost"])]
        for kind in ("links", "borrowers", "routes", "buffers")
    }
    if as_json:
        show_json(found)
    else:
        show(views.spaced(views.neighbours(mesh | found)) or [text("no links")])


@remote
def pause(client: Client, name: LinkName, vhost: Vhost = "/", as_json: AsJson = False) -> None:
    """Stop an upstream link or a route, until it is resumed."""
    client.post(api("links", vhost, name, "pause"))
    done(f"paused {name}", {"vhost": vhost, "name": name, "paused": True}, as_json)


@remote
def resume(client: Client, name: LinkName, vhost: Vhost = "/", as_json: AsJson = False) -> None:
    """Start a paused link or route again."""
    client.post(api("links", vhost, name, "resume"))
    done(f"resumed {name}", {"vhost": vhost, "name": name, "paused": False}, as_json)
