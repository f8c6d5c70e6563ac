"""`vhost`."""

from typing import Annotated

from meshbroker.cli.client import Client, api
from meshbroker.cli.commands.remote import remote
from meshbroker.cli.options import Yes, name_argument, option
from meshbroker.cli.terminal import views
from meshbroker.cli.terminal.confirmation import confirm
from meshbroker.cli.terminal.output import Result, table
from meshbroker.cli.terminal.wording import counted

VhostName = Annotated[str, name_argument("VHOST", "The virtual host's name.")]


@remote
def list_vhosts(client: Client) -> Result:
    """List virtual hosts."""
    vhosts = sorted(client.get(api("vhosts")), key=lambda each: each["name"])
    headings = ["VHOST", "SOURCE", ">MESSAGES", "QUEUE-TYPE", "DESCRIPTION"]
    return Result(vhosts, lambda: table(headings, map(_row, vhosts)))


def _row(vhost: views.Item) -> list[str]:
    about = [vhost.get("default_queue_type") or "-", vhost.get("description") or ""]
    return [vhost["name"], views.source(vhost), f"{vhost['messages']:,}", *about]


@remote
def set_vhost(
    client: Client,
    vhost: VhostName,
    queue_type: Annotated[
        str | None, option("--default-queue-type TYPE", "For a declare that names none: classic or quorum.")
    ] = None,
    description: Annotated[str | None, option("--description TEXT", "What it is for.")] = None,
) -> Result:
    """Add a virtual host, or change the given settings of one."""
    given = {"default_queue_type": queue_type, "description": description}
    was: views.Item = next((each for each in client.get(api("vhosts")) if each["name"] == vhost), {})
    kept = {key: was[key] for key in ("description", "tags") if key in was}  # a PUT replaces them
    body = kept | {key: each for key, each in given.items() if each is not None}
    created = client.put(api("vhosts", vhost), body)
    return Result({"name": vhost, "created": created}, f"{'added' if created else 'set'} vhost {vhost!r}")


@remote
def delete(client: Client, vhost: VhostName, yes: Yes = False) -> Result:
    """Delete a virtual host with all that it holds, and close its connections."""
    path = api("vhosts", vhost)
    found = client.get(path)
    queues, messages = len(client.get(api("queues", vhost) + "?columns=name")), found["messages"]
    what = f"vhost {vhost!r} with {counted(queues, 'queue')} and {counted(messages, 'message')}"
    confirm(f"delete {what}", yes or views.source(found) == "file")  # the node refuses that, and says why
    client.delete(path)
    return Result({"name": vhost, "queues": queues, "messages": messages}, f"deleted {what}")
