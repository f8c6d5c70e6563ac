"""`queue move`."""

from collections.abc import Iterator
from typing import Annotated, Any

from rich.text import Text

from meshbroker.cli.client import Client, api
from meshbroker.cli.commands.remote import remote
from meshbroker.cli.options import Vhost, name_argument, option
from meshbroker.cli.terminal.failures import Failure, Status, report
from meshbroker.cli.terminal.output import Result, text
from meshbroker.cli.terminal.progress import Progress
from meshbroker.cli.terminal.wording import counted


@remote
def move(
    client: Client,
    source: Annotated[str, name_argument("SOURCE", "The queue to take from.")],
    to: Annotated[str | None, option("--to QUEUE", "The queue to put them in.")] = None,
    to_origin: Annotated[bool, option("--to-origin", "Put each in the queue where it last died.")] = False,
    where: Annotated[str | None, option("--where SELECTOR", "Only those that match.")] = None,
    limit: Annotated[int | None, option("--limit N", "At most so many.", min=1)] = None,
    vhost: Vhost = "/",
) -> Result:
    """Move a queue's ready messages, such as dead letters to replay.

    It takes only what was there when it began. What cannot be placed stays, and the exit status is then 6.
    """
    if (to is not None) == to_origin:
        raise Failure("give either --to QUEUE or --to-origin", Status.USAGE)
    if where is not None and not where.strip():
        raise Failure("--where is empty; leave it out to move every message", Status.USAGE)
    request = {"to": to, "to_origin": to_origin, "where": where, "limit": limit}
    state = client.post(api("queues", vhost, source, "moves"), request)
    path, progress = api("queues", vhost, source, "moves", state["id"]), Progress()
    try:
        while state["state"] == "running":
            progress.wait(f"looked at {state['examined']} of {state['total']}, and moved {state['moved']}")
            state = client.get(path)
    except KeyboardInterrupt:
        client.delete(path)
        report(f"stopped after moving {counted(client.get(path)['moved'], 'message')}")
        raise
    return Result(state, lambda: _lines(state), has_problem=state["left"] > 0 or state["state"] != "done")


def _lines(state: dict[str, Any]) -> Iterator[Text]:
    target = "to where they died" if state["to_origin"] else f"to queue {state['to']!r}"
    yield text(f"moved {counted(state['moved'], 'message')} from queue {state['queue']!r} {target}")
    for each in state["reasons"]:
        yield text(f"left {counted(each['messages'], 'message')}: {each['reason']}")
    if state["state"] != "done":
        yield text("the move was stopped before its end")
