"""`retire` and `inherit`."""

import math
import time
from typing import Annotated, Any

from meshbroker.cli.client import Client, api
from meshbroker.cli.commands.draining import Timeout
from meshbroker.cli.commands.remote import remote
from meshbroker.cli.options import name_argument, option
from meshbroker.cli.terminal.failures import Failure, Status
from meshbroker.cli.terminal.output import Result, text
from meshbroker.cli.terminal.progress import Progress
from meshbroker.cli.terminal.wording import counted

_MOST_NAMED = 3


@remote
def retire(
    client: Client,
    to: Annotated[str | None, option("--to NODE", "The heir: an upstream that gets every message.")] = None,
    undo: Annotated[bool, option("--undo", "Serve again. What the heir has stays there.")] = False,
    timeout_s: Timeout = None,
) -> Result:
    """Hand all of a node's messages to another, and leave the mesh.

    If the checks find a problem, nothing changes and the exit status is 6. Otherwise the node goes on with
    it, through restarts too, and the same command follows it again.
    """
    if (to is not None) == undo:
        raise Failure("give either --to NODE or --undo", Status.USAGE)
    path = api("retirement")
    if undo:
        client.delete(path)
        state = client.get(path)
        count = state["in_transfer"]
        rest = f", but still has {counted(count, 'message')} in transfer, for the heir alone" if count else ""
        return Result(state, f"{state['node']} is not retiring{rest}")
    state = client.post(path, {"to": to})
    progress, until = Progress(), time.monotonic() + (math.inf if timeout_s is None else timeout_s)
    while state["stage"] != "retired":
        if state["stage"] == "refused":
            return _refusal(state)
        if state["to"] != to:
            raise Failure(f"{state['node']} is no longer retiring: it has restarted, or that was undone")
        if state["stage"] != "checking" and time.monotonic() >= until:
            return Result(state, f"{state['node']} is still {_doing(state)}", has_problem=True)
        progress.wait(_doing(state))
        state = client.get(path)
    return Result(state, f"{state['node']} has retired: {to} has its messages, and it can be stopped")


def _refusal(state: dict[str, Any]) -> Result:
    lines = [f"{state['node']} cannot retire to {state['to']}, and nothing has changed:"]
    lines += [f"- {each}" for each in state["problems"]]
    return Result(state, lambda: map(text, lines), has_problem=True)


def _doing(state: dict[str, Any]) -> str:
    if state["stage"] == "checking":
        return "checking"
    waits = "".join(f"; waiting for {each}" for each in state["waiting_for"][:_MOST_NAMED])
    return f"{state['stage']}, with {counted(state['messages'], 'message')} left{waits}"


@remote
def inherit(
    client: Client,
    node: Annotated[str, name_argument("NODE", "The node that is to retire.")],
    undo: Annotated[bool, option("--undo", "Withdraw the agreement.")] = False,
) -> Result:
    """Agree that a node may retire to this one, and so put messages in any queue here."""
    path = api("nodes", node, "inherit")
    if undo:
        client.delete(path)
    else:
        client.put(path, {})
    return Result({"node": node, "agreed": not undo}, f"{node} may {'no longer ' * undo}retire to this node")
