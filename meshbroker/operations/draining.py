"""Draining a node: its consumers get nothing more, so that it can stop without repeating any work."""

from collections.abc import Iterable

from meshbroker.broker.context import Context
from meshbroker.broker.vhost import VirtualHost


def set_draining(context: Context, vhosts: Iterable[VirtualHost], draining: bool) -> bool:
    """Returns whether that is a change. It is not stored, so a restart ends it."""
    if context.draining == draining:
        return False
    context.draining = draining
    for vhost in vhosts:
        for queue in list(vhost.queues.values()):
            queue.follow_drain()
    return True
