"""`queue`."""

from typing import Annotated
from urllib.parse import urlencode

from meshbroker.broker.base.names import BUFFER_PREFIX, SHARES_PREFIX
from meshbroker.cli.client import Client, api
from meshbroker.cli.commands.regions import WholeMesh, mesh_queues
from meshbroker.cli.commands.remote import remote
from meshbroker.cli.options import Arguments, QueueName, Transient, Vhost, VhostFilter, option, pairs
from meshbroker.cli.terminal import views
from meshbroker.cli.terminal.output import Result
from meshbroker.cli.terminal.wording import counted


@remote
def list_queues(client: Client, vhost: VhostFilter = None, mesh: WholeMesh = False) -> Result:
    """List queues, with their depths and consumers.

    With --mesh it exits with 6 if a region gives no answer.
    """
    if mesh:
        return mesh_queues(client, vhost)
    queues = client.get(api("queues", vhost))
    headings = [*views.QUEUE_HEADINGS, "FEATURES"]
    return Result(queues, lambda: views.listing(headings, views.by_name(queues), _row))


def _row(queue: views.Item) -> list[str]:
    return [*views.queue_cells(queue), views.features(queue)]


@remote
def declare(
    client: Client,
    queue: QueueName,
    federated: Annotated[bool, option("--federated", "Borrow for it from upstreams.")] = False,
    transient: Transient = False,
    arguments: Arguments = None,
    vhost: Vhost = "/",
) -> Result:
    """Declare a durable queue."""
    table = pairs(arguments, "--argument") | ({"x-federated": True} if federated else {})
    created = client.put(api("queues", vhost, queue), {"durable": not transient, "arguments": table})
    sentence = f"declared queue {queue!r}" if created else f"queue {queue!r} already exists"
    return Result({"vhost": vhost, "name": queue, "created": created}, sentence)


@remote
def purge(client: Client, queue: QueueName, vhost: Vhost = "/") -> Result:
    """Remove a queue's ready messages. Unacked and lent ones stay."""
    count = client.delete(api("queues", vhost, queue, "contents"))
    sentence = f"purged {counted(count, 'message')} from queue {queue!r}"
    return Result({"vhost": vhost, "name": queue, "messages": count}, sentence)


@remote
def recall(
    client: Client,
    queue: QueueName,
    node: Annotated[str | None, option("--from NODE", "Only the loans that this borrower holds.")] = None,
    vhost: Vhost = "/",
) -> Result:
    """Take back a queue's loans, at its home.

    The remote channels that hold them are closed, and the messages are delivered again, flagged.
    """
    answer = client.post(api("queues", vhost, queue, "recall"), {} if node is None else {"node": node})
    count = answer["recalled"]
    sentence = f"recalled {counted(count, 'loan')} of queue {queue!r}" + (f" from {node}" if node else "")
    if not count:
        sentence += "; run this at the node that the messages were published to"
        sentence += ", and name a borrower that `link list` shows with loans there" if node else ""
    return Result({"vhost": vhost, "name": queue, "recalled": count}, sentence)


@remote
def delete(
    client: Client,
    queue: QueueName,
    if_empty: Annotated[bool, option("--if-empty", "Refuse if it has ready messages.")] = False,
    if_unused: Annotated[bool, option("--if-unused", "Refuse if it has consumers.")] = False,
    vhost: Vhost = "/",
) -> Result:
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
    return Result({"vhost": vhost, "name": queue, "messages": messages, "consumers": consumers}, sentence)
