"""`status` and `explain`: whether messages move, and why not."""

from typing import Annotated

import typer
from rich.text import Text

from meshbroker.cli.client import Client, api
from meshbroker.cli.commands.regions import WholeMesh, draining, mesh_status, verdict
from meshbroker.cli.commands.remote import remote
from meshbroker.cli.options import QueueName, Vhost
from meshbroker.cli.terminal import views
from meshbroker.cli.terminal.output import Result, hanging, text
from meshbroker.cli.terminal.wording import counted

_LEVEL_STYLES = {"ok": "green", "info": "dim", "problem": "bold red"}


@remote
def status(client: Client, whole_mesh: WholeMesh = False) -> Result:
    """Show a node, its alarms and its neighbours.

    Exits with 6 if there is an alarm or a full buffer, a link, borrower or route is not up,
    something that a link wants is not federated, shares wait for a twin,
    or a certificate is about to expire.
    A borrower that stopped cleanly is no problem.
    With --mesh it shows every region, and one that gives no answer is a problem.
    """
    if whole_mesh:
        return mesh_status(client)
    mesh, overview = client.mesh(), client.get(api("overview"))
    certificates = overview.get("certificates", [])  # a node that is not upgraded yet lists none
    problems = _problems(mesh)
    problems += [f"{each['setting']}: {each['summary']}" for each in certificates if each["state"] != "valid"]
    totals = {key: overview[key] for key in ("object_totals", "queue_totals")}
    facts = mesh | totals | {"certificates": certificates, "problems": problems}
    return Result(facts, lambda: _status_lines(mesh, overview, problems), has_problem=bool(problems))


def _status_lines(mesh: views.Item, overview: views.Item, problems: list[str]) -> list[Text]:
    headline = views.headline(mesh, overview) + draining(mesh["node"], mesh)
    return views.spaced([headline, *views.neighbours(mesh), verdict(problems)])


def _problems(mesh: views.Item) -> list[str]:
    problems = list(mesh["alarms"])
    for kind in ("link", "borrower", "route"):
        states = ((each["name"], views.state_of(each)) for each in mesh[f"{kind}s"])
        problems += [f"{kind} {name} is {state}" for name, state in states if state not in ("up", "stopped")]
    problems += [f"buffer {each['name']} is full" for each in mesh["buffers"] if each["full"]]
    # A node that is not upgraded yet lists none of what follows.
    for each in mesh["links"]:
        if wanted := each.get("not_federated"):
            problems.append(f"{each['name']} does not federate {_first_of(wanted)}, which this node wants")
    for each in mesh["buffers"]:
        if wanted := each.get("not_federated"):
            problems.append(
                f"{each['borrower']} gets no copies from {_first_of(wanted)}: set federated = true, or false"
            )
    for each in mesh.get("share_queues", []):
        if each["waiting_for"]:
            where = "" if each["vhost"] == "/" else f" in vhost {each['vhost']!r}"
            held = counted(each["messages"], "message")
            problems.append(f"queue {each['name']!r}{where} holds {held} and waits for {each['waiting_for']}")
    return problems


def _first_of(items: list[str]) -> str:
    return items[0] + (f" and {len(items) - 1} more" if len(items) > 1 else "")


@remote
def explain(
    client: Client,
    queue: QueueName,
    vhost: Vhost = "/",
    stalled_after: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="SECONDS", help="How long a full consumer may go without an ack; 30 by default."
        ),
    ] = None,
) -> Result:
    """Say where a queue's next message goes, and why.

    Exits with 6 if it finds a problem.
    """
    query = "" if stalled_after is None else f"?stalled_after_s={stalled_after}"
    answer = client.get(api("explain", vhost, queue) + query)
    has_problem = any(each["level"] == "problem" for each in answer["lines"])
    return Result(answer, lambda: _explanation_lines(answer), has_problem)


def _explanation_lines(answer: views.Item) -> list[Text]:
    lines = hanging(Text(), text(answer["verdict"], "bold"))
    for each in answer["lines"]:
        lines += hanging(text(f"  {each['level']:9}", _LEVEL_STYLES[each["level"]]), text(each["text"]))
    return lines
