"""Which link gets a queue's next message.

A queue with a local consumer lends nothing. Otherwise the links of the highest priority are entitled to
everything, in turns, unless all of them are stuck. A link with `overflow` also takes what those before it
have no credit for.
"""

from typing import TYPE_CHECKING, Final

from meshbroker.broker.clock import Chore, Clock, Timer
from meshbroker.broker.consumers import Consumer

if TYPE_CHECKING:
    from meshbroker.broker.queue import Queue

STUCK_AFTER_S: Final = 5.0


class Lending:
    def __init__(self, queue: "Queue", clock: Clock) -> None:
        self.links: list[Consumer] = []  # by priority, then by whose turn it is
        self.report = Chore(clock.last, self._advertise)
        self._queue = queue
        self._clock = clock
        self._patience = Timer(clock, queue.wake)

    def add(self, link: Consumer) -> None:
        link.active_at = self._clock.now
        self._insert(link)

    def remove(self, link: Consumer) -> None:
        self.links.remove(link)

    def next(self) -> Consumer | None:
        floor = self._lowest_entitled()
        for link in self.links:
            if (link.overflow or (floor is not None and link.priority >= floor)) and link.has_credit():
                return link
        return None

    def served(self, link: Consumer) -> None:
        link.active_at = self._clock.now
        if len(self.links) > 1:
            self.links.remove(link)
            self._insert(link)

    def recall(self) -> None:
        for link in self.links:
            link.recall()

    def _insert(self, link: Consumer) -> None:
        at = len(self.links)
        while at and self.links[at - 1].priority < link.priority:
            at -= 1
        self.links.insert(at, link)

    def _lowest_entitled(self) -> int | None:
        """The priority of the best link that is not stuck, or None if no link is entitled."""
        if self._queue.consumers.all or not self.links:
            return None
        for link in self.links:
            if link.has_credit():
                return link.priority
            stuck_at = link.active_at + STUCK_AFTER_S
            if stuck_at > self._clock.now:
                if self._queue.backlog.count:
                    self._patience.by(stuck_at)
                return link.priority
        return self.links[-1].priority

    def _advertise(self) -> None:
        floor = self._lowest_entitled()
        for link in self.links:
            entitled = link.overflow or (floor is not None and link.priority >= floor)
            link.advertise(self._queue.backlog.count if entitled else 0)
