"""`consume`. The node holds each batch unacked until it is told how many are safely out."""

import base64
import math
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

from meshbroker.cli.client import Client, api
from meshbroker.cli.commands.remote import remote
from meshbroker.cli.options import QueueName, Vhost, option
from meshbroker.cli.terminal import output
from meshbroker.cli.terminal.escaping import escaped
from meshbroker.cli.terminal.failures import Failure, Status
from meshbroker.cli.terminal.views import Item

_BATCH = 100
_MOST_PEEKED = 1000
_POLL_S = 0.25
_BORROW_TIMEOUT_S = 3600.0  # the node sends nothing while a message crosses a slow link

Printer = Callable[[Item], None]


@remote
def consume(
    client: Client,
    queue: QueueName,
    count: Annotated[int | None, option("--count -n N", "At most so many. Default: 1.", min=1)] = None,
    drain: Annotated[bool, option("--all", "Go on until the queue is empty.")] = False,
    follow: Annotated[bool, option("--follow", "Go on, and wait for more, until Ctrl-C.")] = False,
    wait_s: Annotated[float, option("--wait SECONDS", "How long to wait at an empty queue.", min=0)] = 0,
    peek: Annotated[bool, option("--peek", "Leave them in the queue.")] = False,
    remove: Annotated[
        bool, option("--remove", "Remove them even where the output may not keep them.")
    ] = False,
    raw: Annotated[bool, option("--raw", "Write exact bytes, to a file or a pipe.")] = False,
    vhost: Vhost = "/",
    as_json: Annotated[bool, option("--json", "A line of JSON for each, with properties.")] = False,
) -> None:
    """Print messages, and remove those that were printed.

    For more than one into a pipe, or more than 100 onto a terminal, give --peek or --remove.
    Exits with 8 if there was none.
    """
    wanted = count or (sys.maxsize if drain or follow else 1)
    if drain and count:
        raise Failure("give --all or --count, not both", Status.USAGE)
    if peek and remove:
        raise Failure("give --peek or --remove, not both", Status.USAGE)
    if peek and (wanted > _MOST_PEEKED or follow or wait_s):
        raise Failure(f"--peek looks once, at {_MOST_PEEKED} messages at most; give it -n", Status.USAGE)
    print_message = _printer(raw, as_json)
    path = api("queues", vhost, queue)
    if peek:
        total = _peek(client, path, wanted, print_message)
    else:
        if not remove:
            _require_keeping(wanted)
        total = _take(client, path, wanted, math.inf if follow else wait_s, print_message)
    if not total:
        raise Failure(f"queue {queue!r} has no message ready", Status.EMPTY)


def _require_keeping(wanted: int) -> None:
    if output.is_file() or (output.is_terminal() and wanted <= _BATCH) or (output.is_pipe() and wanted == 1):
        return
    risk = (
        f"more than {_BATCH} messages could scroll off the terminal unread"
        if output.is_terminal()
        else "the output is not a file, and what reads it could drop messages"
    )
    raise Failure(
        f"nothing was taken, as {risk}; write to a file, look with --peek -n N, or add --remove", Status.USAGE
    )


def _peek(client: Client, path: str, wanted: int, print_message: Printer) -> int:
    messages = client.post(f"{path}/get", {"count": wanted, "ackmode": "ack_requeue_true"})
    for message in messages:
        print_message(message)
    return len(messages)


def _take(client: Client, path: str, wanted: int, patience_s: float, print_message: Printer) -> int:
    client.timeout_s = _BORROW_TIMEOUT_S
    total = 0
    deadline = time.monotonic() + patience_s
    while total < wanted:
        hold = client.post(f"{path}/hold", {"count": min(wanted - total, _BATCH)})
        if hold["messages"]:
            _print_and_settle(client, hold, print_message)
            total += len(hold["messages"])
            deadline = time.monotonic() + patience_s
        elif time.monotonic() < deadline:
            time.sleep(_POLL_S)
        else:
            break
    return total


def _print_and_settle(client: Client, hold: Item, print_message: Printer) -> None:
    path = api("holds", hold["id"])
    printed = kept = 0
    try:
        try:
            for message in hold["messages"]:
                print_message(message)
                printed += 1
            if output.is_pipe():
                output.wait_until_read()
        finally:
            # Only a file keeps part of a batch: a broken pipe, and a terminal at Ctrl-C, drop what they hold.
            if output.is_file():
                output.sync()
                kept = printed
    except BaseException:
        with suppress(Failure):  # then the hold lapses, and they all go back
            client.post(path, {"ack": kept})
        raise
    try:
        client.post(path, {"ack": printed})
    except Failure as failure:
        raise Failure(f"the last messages printed may be delivered again: {failure}") from None


def _printer(raw: bool, as_json: bool) -> Printer:
    if raw and as_json:
        raise Failure("give --raw or --json, not both", Status.USAGE)
    if raw and output.is_terminal():
        raise Failure(
            "--raw would let a message drive the terminal; send it to a file or a pipe", Status.USAGE
        )
    if as_json:
        return lambda message: output.show_json(message, indent=None)
    return (lambda message: output.write(_body(message))) if raw else _print_as_text


def _print_as_text(message: Item) -> None:
    text = escaped(_body(message).decode(errors="backslashreplace"), keep="\n\t")
    output.write(text.removesuffix("\n") + "\n")


def _body(message: Item) -> bytes:
    payload: str = message["payload"]
    return base64.b64decode(payload) if message["payload_encoding"] == "base64" else payload.encode()
