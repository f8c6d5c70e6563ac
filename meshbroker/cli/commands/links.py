"""`link` and `forget`: this node's upstreams, borrowers and routes."""

from enum import StrEnum
from typing import Annotated

from meshbroker.cli.client import Client, api
from meshbroker.cli.commands.remote import remote
from meshbroker.cli.options import Vhost, VhostFilter, name_argument, option
from meshbroker.cli.terminal import views
from meshbroker.cli.terminal.output import Result, text
from meshbroker.cli.terminal.wording import counted


class Kind(StrEnum):
    LINK = "link"
    ROUTE = "route"


KindOption = Annotated[Kind | None, option("--kind", "Which is meant, if a link and a route share the name.")]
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
def pause(client: Client, name: LinkName, kind: KindOption = None, vhost: Vhost = "/") -> Result:
    """Stop an upstream link or a route until it is resumed, even across restarts."""
    return _set_paused(client, vhost, name, kind, True)


@remote
def resume(client: Client, name: LinkName, kind: KindOption = None, vhost: Vhost = "/") -> Result:
    """Start a paused link or route again."""
    return _set_paused(client, vhost, name, kind, False)


def _set_paused(client: Client, vhost: str, name: str, kind: Kind | None, paused: bool) -> Result:
    verb = "pause" if paused else "resume"
    client.post(api("links", vhost, name, verb) + (f"?kind={kind}" if kind else ""))
    return Result({"vhost": vhost, "name": name, "paused": paused}, f"{verb}d {name}")


@remote
def forget(client: Client, node: Annotated[str, name_argument("NODE", "The dead node's name.")]) -> Result:
    """Give up a node that has died: drop its buffers, and count it as no problem.

    Run it at each of that node's neighbours. What was meant for its federated queues goes to living ones.
    """
    answer = client.post(api("nodes", node, "forget"))
    lines = [f"forgot {node}"]
    for each in answer["buffers"]:
        kept = "; those for federated queues go to a living twin" if each["has_shares"] else ""
        held = counted(each["messages"], "message")
        lines.append(f"removed buffer {each['name']!r} in vhost {each['vhost']!r}, with {held}{kept}")
    if answer["loans"]:
        lines.append(f"{counted(answer['loans'], 'loan')} will come back within limits.grace_s")
    if answer["is_upstream"]:
        lines.append(f"{node} is still dialled; remove its [[upstreams]] and its link's user, and reload")
    return Result(answer, lambda: map(text, lines))
