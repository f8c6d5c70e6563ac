"""What time does to a queue: its messages expire, and so may the queue."""

from typing import TYPE_CHECKING

from meshbroker.broker.base.clock import NEVER, Timer
from meshbroker.broker.storage.stored import Stored

if TYPE_CHECKING:
    from meshbroker.broker.queues.queue import Queue


class MessageExpiry:
    """As in RabbitMQ, a message expires only at the head, so one timer serves the whole queue."""

    def __init__(self, queue: "Queue") -> None:
        self._queue = queue
        self._backlog = queue.backlog
        self._clock = queue.context.clock
        self.timer = Timer(self._clock, queue.wake)
        self._moves = -1
        self._next_at = 0.0

    def due(self) -> Stored | None:
        now = self._clock.now
        if self._moves == self._backlog.moves and now < self._next_at:
            self.timer.by(self._next_at)  # it may have fired for an earlier head
            return None  # without looking, which could read a page back for nothing
        next_at = NEVER
        for lane in self._backlog.lanes:
            if self._queue.dead_letters is None and lane.drop_expired_pages(now):
                self._queue.wake()  # a consumer may have been waiting for one of them
            if lane.count and (at := lane.safe_until()) > now:
                next_at = min(next_at, at)
                self.timer.by(at)
            elif lane.count:
                head = lane.peek()
                if head is None:
                    next_at = 0.0
                elif head.expires_at <= now:
                    return head
                else:
                    next_at = min(next_at, head.expires_at)
                    self.timer.by(head.expires_at)
        self._moves = self._backlog.moves
        self._next_at = next_at
        return None


class IdleExpiry:
    """Deletes a queue that nobody has used for a while. A node that wants it is using it."""

    def __init__(self, queue: "Queue", after_s: float) -> None:
        self._queue = queue
        self._after_s = after_s
        self._clock = queue.context.clock
        self._at = 0.0
        self.timer = Timer(self._clock, self._check)
        self.used()

    def used(self) -> None:
        self._at = self._clock.now + self._after_s
        self.timer.by(self._at)

    def _check(self) -> None:
        queue = self._queue
        if queue.consumers.all or queue.remote_consumers or queue.vhost.stopping:
            return
        lending = queue.lending
        if queue.kept.ready or (lending is not None and (lending.loans or lending.book.awaited)):
            self.used()  # its dead letters or its loans are still on their way
        if self._clock.now < self._at:
            self.timer.by(self._at)
        else:
            queue.delete(queue)
