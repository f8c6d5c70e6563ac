"""`publish`."""

import base64
import os
import sys
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from meshbroker.cli.client import Client, api
from meshbroker.cli.commands.remote import remote
from meshbroker.cli.options import Vhost, argument, option, pairs
from meshbroker.cli.terminal.failures import Failure, Status
from meshbroker.cli.terminal.output import Result
from meshbroker.cli.terminal.wording import counted
from meshbroker.config.os_errors import in_words

_MAX_BODY_BYTES = 512 << 20  # the most that any node can be set to take

Property = Annotated[str | None, typer.Option(metavar="TEXT", help="The property of that name.")]


@remote
def publish(
    client: Client,
    key: Annotated[str, argument("KEY", "The queue, or with --exchange the routing key.")],
    body: Annotated[str | None, argument("BODY", "Without this or --file: standard input.")] = None,
    file: Annotated[Path | None, option("--file -f FILE", "Send this file.", readable=False)] = None,
    exchange: Annotated[str, option("--exchange -e NAME", "Publish to this.", show_default=False)] = "",
    headers: Annotated[
        list[str] | None, option("--header -H KEY=VALUE", "A header; repeat it for more.")
    ] = None,
    transient: Annotated[bool, option("--transient", "Not persistent: a restart loses it.")] = False,
    priority: Annotated[int | None, option("--priority N", "Its priority.", min=0, max=255)] = None,
    ttl_ms: Annotated[int | None, option("--ttl-ms N", "Its time to live.", min=0)] = None,
    content_type: Property = None,
    correlation_id: Property = None,
    message_id: Property = None,
    reply_to: Property = None,
    vhost: Vhost = "/",
) -> Result:
    """Publish one persistent message, and wait for its confirm.

    Exits with 7 if no queue takes it.
    """
    properties = {
        "delivery_mode": 1 if transient else 2,
        "headers": pairs(headers, "--header") or None,
        "priority": priority,
        "expiration": None if ttl_ms is None else str(ttl_ms),
        "content_type": content_type,
        "correlation_id": correlation_id,
        "message_id": message_id,
        "reply_to": reply_to,
    }
    payload = _payload(body, file)
    message = {
        "routing_key": key,
        "properties": {name: value for name, value in properties.items() if value is not None},
        "payload": base64.b64encode(payload).decode(),
        "payload_encoding": "base64",
    }
    if not client.post(api("exchanges", vhost, exchange or "amq.default", "publish"), message)["routed"]:
        cause = (
            f"exchange {exchange!r} routes the key {key!r} to no queue" if exchange else f"no queue {key!r}"
        )
        raise Failure(f"the message was not delivered: {cause}", Status.UNROUTABLE)
    where = f"exchange {exchange!r} with key {key!r}" if exchange else f"queue {key!r}"
    facts = {"vhost": vhost, "exchange": exchange, "routing_key": key, "bytes": len(payload)}
    return Result(facts, f"published {counted(len(payload), 'byte')} to {where}")


def _payload(body: str | None, file: Path | None) -> bytes:
    if body is not None:
        if file is not None:
            raise Failure("give a BODY or --file, not both", Status.USAGE)
        return os.fsencode(body)
    try:
        if file is not None:
            with file.open("rb") as stream:
                return _read(stream)
        if sys.stdin is None or sys.stdin.isatty():
            raise Failure("there is no body; give a BODY or --file, or pipe one in", Status.USAGE)
        return _read(sys.stdin.buffer)
    except OSError as error:
        raise Failure(f"cannot read {file or 'standard input'}: {in_words(error)}") from None


def _read(stream: BinaryIO) -> bytes:
    payload = stream.read(_MAX_BODY_BYTES + 1)
    if len(payload) > _MAX_BODY_BYTES:
        raise Failure(f"the body is larger than {_MAX_BODY_BYTES >> 20} MiB, which no node accepts")
    return payload
