"""`queue`."""

from typing import Annotated
from urllib.parse import urlencode

from meshbroker.broker.base.names import BUFFER_PREFIX, SHARES_PREFIX
from meshbroker.cli.client import Client, api
from meshbroker.cli.options import (
    Arguments,
    AsJson,
    QueueName,
    Transient,
    Vhost,
    VhostFilter,
    option,
    pairs,
    remote,
)
from meshbroker.cli.terminal import views
from meshbroker.cli.terminal.output import done, show, show_json
from meshbroker.cli.terminal.wording import counted


@remote
def list_queues(client: Client, vhost: VhostFilter = None, as_json: AsJson = False) -> None:
    """List queues, with their depths and consumers."""
    queues = client.get(api("queues", vhost))
    if as_json:
        show_json(queues)
    else:
        queues.sort(key=lambda each: (each["vhost"], each["name"]))
        headings = [*views.QUEUE_HEADINGS, "FEATURES"]
        show(views.listing(headings, queues, lambda each: [*views.queue_cells(each), views.features(each)]))


@remote
def declare(
    client: Client,
    queue: QueueName,
    federated: Annotated[bool, option("--federated", "Borrow for it from upstreams.")] = False,
    transient: Transient = False,
    arguments: Arguments = None,
    vhost: Vhost = "/",
    as_json: AsJson = False,
) -> None:
    """Declare a durable queue."""
    table = pairs(arguments, "--argument") | ({"x-federated": True} if federated else {})
    created = client.put(api("queues", vhost, queue), {"durable": not transient, "arguments": table})
    sentence = f"declared queue {queue!r}" if created else f"queue {queue!r} already exists"
    done(sentence, {"vhost": vhost, "name": queue, "created": created}, as_json)


@remote
def purge(client: Client, queue: QueueName, vhost: Vhost = "/", as_json: AsJson = False) -> None:
    """Remove a queue's ready messages. Unacked and lent ones stay."""
    count = client.delete(api("queues", vhost, queue, "contents"))
    sentence = f"purged {counted(count, 'message')} from queue {queue!r}"
    done(sentence, {"vhost": vhost, "name": queue, "messages": count}, as_json)


@remote
def recall(
    client: Client,
    queue: QueueName,
    node: Annotated[str | None, option("--from NODE", "Only the loans that this borrower holds.")] = None,
    vhost: Vhost = "/",
    as_json: AsJson = False,
) -> None:
    """Take back a queue's loans, at its home.

    The remote channels that hold them are closed, and the messages are delivered again, flagged.
    """
    answer = client.post(api("queues", vhost, queue, "recall"), {} if node is None else {"node": node})
    count = answer["recalled"]
    sentence = f"recalled {counted(count, 'loan')} of queue {queue!r}" + (f" from {node}" if node else "")
    if not count:
        sentence += "; run this at the node that the messages were published to"
        sentence += ", and name a borrower that `link list` shows with loans there" if node else ""
    done(sentence, {"vhost": vhost, "name": queue, "recalled": count}, as_json)


@remote
def delete(
    client: Client,
    queue: QueueName,
    if_empty: Annotated[bool, option("--if-empty", "Refuse if it has ready messages.")] = False,
    if_unused: Annotated[bool, option("--if-unused", "Refuse if it has consumers.")] = False,
    vhost: Vhost = "/",
    as_json: AsJson = False,
) -> None:
    """Delete a queue and its messages."""
    path = api("queues", vhost, queue)
    consumers = client.get(f"{path}?columns=consumers")["consumers"]
    conditions = {"if-empty": if_empty, "if-unused": if_unused}
    query = urlencode({key: "true" for key, wanted in conditions.items() if wanted})
    messages = client.delete(f"{path}?{query}")
    sentence = f"deleted queue {queue!r} with {counted(messages, 'message')}"
    if messages and queue.startswith(BUFFER_PREFIX) and not queue.startswith(SHARES_PREFIX):
        sentence = (
            f"deleted buffer {queue!r} with {counted(messages, 'message')}, "
            "except that what was for a federated queue is kept for a living twin"
        )
    if consumers:
        sentence += f", and cancelled {counted(consumers, 'consumer')}"
    done(sentence, {"vhost": vhost, "name": queue, "messages": messages, "consumers": consumers}, as_json)
