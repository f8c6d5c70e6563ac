"""How long messages have waited, and been held. Nothing is read back from the store."""

from meshbroker.broker.base.message import Entry
from meshbroker.broker.queues.consumers import Consumer
from meshbroker.broker.queues.queue import Queue
from meshbroker.manage.backend.backend import Backend
from meshbroker.manage.http.waiting import Paced


def oldest_ready_s(queue: Queue) -> float:
    """Since it entered the queue, whether or not it has been out since. 0 if none is ready."""
    now = queue.context.clock.now
    return now - min([now, *(lane.oldest_arrival() for lane in queue.backlog.lanes)])


async def oldest_unacked_s(backend: Backend) -> dict[Queue, float]:
    """Since it was handed to a client or lent, for each queue that has such a message."""
    since: dict[Queue, float] = {}

    async def note(entries: list[Entry]) -> None:
        async for entry in Paced(entries):
            if isinstance(holder := entry.holder, Consumer):
                since[holder.queue] = min(entry.handed_at, since.get(holder.queue, entry.handed_at))

    async for client in Paced(backend.clients.values()):
        for channel in client.open_channels():
            await note(channel.unacked())
    for federation in list(backend.agent.vhosts.values()):
        for session in list(federation.home.sessions.values()):
            await note(list(session.loans.open.values()))
    now = backend.now()
    return {queue: now - at for queue, at in since.items()}
