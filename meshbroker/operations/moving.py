"""Moving a queue's messages to other queues. It takes the rights that a get and a publish would."""

from meshbroker.auth.access import WRITE
from meshbroker.broker.base.names import BUFFER_PREFIX
from meshbroker.broker.base.selector.parsing import selector_of
from meshbroker.broker.queues.moving import RUNNING, Move
from meshbroker.log import audit
from meshbroker.operations.actor import Actor
from meshbroker.operations.consuming import readable_queue
from meshbroker.wire.values.errors import AmqpError, Code, Refusal


class Busy(Refusal):
    """HTTP has a status of its own for this."""


def start_move(actor: Actor, name: str, to: str | None, where: str, limit: int) -> Move:
    """The same request again joins the move that is running, as its asker may have been interrupted."""
    vhost = actor.vhost
    if name.startswith(BUFFER_PREFIX) or (to is not None and to.startswith(BUFFER_PREFIX)):
        raise Refusal("only copies for another node enter or leave a link's buffer")
    queue = readable_queue(actor, name)
    actor.access.require(WRITE, "exchange", "")
    if to is not None and vhost.queue(to) is queue:
        raise Refusal(f"{vhost.describe('queue', name)} is both the source and the target")
    selector = selector_of(where)
    last = queue.dispatcher.errand
    if isinstance(last, Move) and last.state == RUNNING:
        same_selector = (last.selector.text if last.selector else "") == (selector.text if selector else "")
        if last.to == to and last.limit == limit and same_selector:
            return last
        raise Busy(f"another move from {vhost.describe('queue', name)} is running; wait until it ends")
    move = Move(queue, to, selector, limit)
    queue.dispatcher.errand = move
    queue.wake()
    audit(actor.access.user, "move", "queue", name, vhost.name, to=to, where=where, limit=limit or None)
    return move


def find_move(actor: Actor, name: str, move_id: str) -> Move:
    """A queue remembers its latest, until the node stops."""
    last = readable_queue(actor, name).dispatcher.errand
    if isinstance(last, Move) and last.id == move_id:
        return last
    raise AmqpError(
        Code.NOT_FOUND,
        f"{actor.vhost.describe('queue', name)} has no such move: a restart or a later move has ended it",
    )
