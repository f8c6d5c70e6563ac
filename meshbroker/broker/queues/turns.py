"""Queues take turns at room that their consumers share: an outbox, or a channel's prefetch."""

from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING

from meshbroker.broker.base.clock import Chore, Clock, Timer
from meshbroker.broker.queues.consumers import Consumer

if TYPE_CHECKING:
    from meshbroker.broker.queues.queue import Queue


class Turns:
    """A queue whose consumer finds no room waits in line. While any waits, room goes by turns alone."""

    def __init__(self, clock: Clock, has_room: Callable[[], bool]) -> None:
        self._clock = clock
        self._has_room = has_room
        self._line: OrderedDict[Queue, dict[Consumer, None]] = OrderedDict()
        self._current: Queue | None = None
        self._next = Chore(clock.soon, self._pass_on)
        self._later = Timer(clock, self.review)

    def admits(self, consumer: Consumer, room: bool) -> bool:
        """A turn in one line counts in every other, or two lines could send a queue back and forth."""
        if room and (not len(self._line) or consumer.queue.turns_held):
            return True
        if consumer.attached:
            self._line.setdefault(consumer.queue, {})[consumer] = None
        return False

    def leave(self, consumer: Consumer) -> None:
        waiting = self._line.get(consumer.queue)
        if waiting is not None:
            waiting.pop(consumer, None)
            if not waiting:
                del self._line[consumer.queue]

    def review(self) -> None:
        """There may be room again."""
        if len(self._line):
            self._next.schedule()

    def _pass_on(self) -> None:
        """Chores run in order, so a turn lasts for one dispatch of the queue."""
        if self._current is not None:
            self._current.turns_held -= 1
            self._current = None
        if not len(self._line) or not self._has_room():
            return
        if self._clock.overspent:
            self._later.by(self._clock.now)
            return
        queue, waiting = self._line.popitem(last=False)
        self._current = queue
        queue.turns_held += 1
        for consumer in waiting:
            consumer.offered_at = self._clock.now
            queue.credit(consumer)
        self._clock.steps += 1
        self._next.schedule()
