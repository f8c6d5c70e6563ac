"""`drain`."""

import math
import time
from typing import Annotated, Any

from meshbroker.cli.client import Client, api
from meshbroker.cli.commands.remote import remote
from meshbroker.cli.options import option
from meshbroker.cli.terminal.failures import Failure
from meshbroker.cli.terminal.output import Result
from meshbroker.cli.terminal.progress import Progress
from meshbroker.cli.terminal.wording import counted

_MOST_NAMED = 5

Timeout = Annotated[
    float | None, option("--timeout SECONDS", "Stop waiting then, with exit status 6.", min=0)
]


@remote
def drain(
    client: Client,
    undo: Annotated[bool, option("--undo", "Feed the consumers again.")] = False,
    timeout_s: Timeout = None,
) -> Result:
    """Stop feeding a node's consumers, and wait until they hold nothing.

    Other regions get its work, and /ready answers 503. That lasts until --undo or a restart.
    """
    path = api("drain")
    if undo:
        client.delete(path)
        state = client.get(path)
        return Result(state, f"{state['node']} feeds its consumers")
    client.put(path, {})
    progress, until = Progress(), time.monotonic() + (math.inf if timeout_s is None else timeout_s)
    while not (state := client.get(path))["drained"]:
        if not state["draining"]:
            raise Failure(f"{state['node']} no longer drains: it has restarted, or `drain --undo` was run")
        if time.monotonic() >= until:
            return Result(state, f"{state['node']} is still draining, {_waiting(state)}", has_problem=True)
        progress.wait(_waiting(state))
    return Result(state, f"{state['node']} is drained: its consumers hold nothing, so it can be stopped")


def _waiting(state: dict[str, Any]) -> str:
    queues = sorted(state["queues"], key=lambda each: -each["unacked"])[:_MOST_NAMED]
    places = "".join(
        f", {each['unacked']} of queue {each['name']!r}"
        + ("" if each["vhost"] == "/" else f" in vhost {each['vhost']!r}")
        for each in queues
    )
    return f"waiting for {counted(state['unacked'], 'unacked message')}{places.replace(',', ':', 1)}"
