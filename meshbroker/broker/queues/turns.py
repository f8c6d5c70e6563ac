"""Consumers of different queues take turns at room that they share: an outbox, or a channel's prefetch."""

from collections import OrderedDict
from collections.abc import Callable

from meshbroker.broker.base.clock import Chore, Clock
from meshbroker.broker.queues.consumers import Consumer


class Turns:
    """Whoever finds no room waits in line. While anyone waits, only the one whose turn it is gets any."""

    def __init__(self, clock: Clock, has_room: Callable[[], bool]) -> None:
        self._has_room = has_room
        self._line: OrderedDict[Consumer, None] = OrderedDict()
        self._current: Consumer | None = None
        self._next = Chore(clock.soon, self._pass_on)

    def admits(self, consumer: Consumer, room: bool) -> bool:
        """A turn in one line counts in every other, or two lines could send it back and forth for ever."""
        if room and (consumer.has_turn or not len(self._line)):
            return True
        self.wait(consumer)
        return False

    def wait(self, consumer: Consumer) -> None:
        if consumer.attached:
            self._line[consumer] = None

    def leave(self, consumer: Consumer) -> None:
        self._line.pop(consumer, None)

    def review(self) -> None:
        """There may be room again."""
        if len(self._line):
            self._next.schedule()

    def _pass_on(self) -> None:
        """Chores run in order, so a turn lasts for one dispatch of the consumer's queue."""
        if self._current is not None:
            self._current.has_turn = False
            self._current = None
        if len(self._line) and self._has_room():
            consumer = self._current = self._line.popitem(last=False)[0]
            consumer.has_turn = True
            consumer.queue.credit(consumer)
            self._next.schedule()
