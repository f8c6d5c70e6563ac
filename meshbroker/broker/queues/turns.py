"""Queues take turns at room that their consumers share: an outbox, a link, or a channel's prefetch."""

from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.clock import Chore, Clock, Timer
from meshbroker.broker.queues.consumers import Consumer

if TYPE_CHECKING:
    from meshbroker.broker.queues.queue import Queue

LIGHT_BYTES: Final = 8 << 10
_LIGHT_TURNS: Final = 16  # in a row


class Turns:
    """A queue whose consumer finds no room waits in line. While any waits, room goes by turns alone.

    Where the room is for bytes, a queue that has only a few goes first, as it hardly delays the others.
    """

    def __init__(self, clock: Clock, has_room: Callable[[], bool], for_bytes: bool) -> None:
        self._clock = clock
        self._has_room = has_room
        self._for_bytes = for_bytes
        self._line: OrderedDict[Queue, dict[Consumer, None]] = OrderedDict()
        self._light: OrderedDict[Queue, None] = OrderedDict()  # of those
        self._light_turns = 0
        self._current: Queue | None = None
        self._next = Chore(clock.soon, self._pass_on)
        self._later = Timer(clock, self.review)

    def admits(self, consumer: Consumer, room: bool) -> bool:
        """A turn in one line counts in every other, or two lines could send a queue back and forth."""
        queue = consumer.queue
        if room and (not len(self._line) or queue.turns_held):
            return True
        if consumer.attached:
            if self._for_bytes and queue not in self._line and queue.waiting_bytes <= LIGHT_BYTES:
                self._light[queue] = None
            self._line.setdefault(queue, {})[consumer] = None
        return False

    def leave(self, consumer: Consumer) -> None:
        waiting = self._line.get(consumer.queue)
        if waiting is not None:
            waiting.pop(consumer, None)
            if not waiting:
                del self._line[consumer.queue]
                self._light.pop(consumer.queue, None)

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
        light = len(self._light) > 0 and self._light_turns < _LIGHT_TURNS
        self._light_turns = self._light_turns + 1 if light else 0
        queue = self._current = next(iter(self._light)) if light else next(iter(self._line))
        self._light.pop(queue, None)
        queue.turns_held += 1
        for consumer in self._line.pop(queue):
            consumer.offered_at = self._clock.now
            queue.credit(consumer)
        self._clock.steps += 1
        self._next.schedule()
