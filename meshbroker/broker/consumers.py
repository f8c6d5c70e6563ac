"""Consumers, and whose turn it is among a queue's local ones."""

from collections import deque
from typing import TYPE_CHECKING

from meshbroker.broker.message import Entry, Message

if TYPE_CHECKING:
    from meshbroker.broker.queue import Queue


class Consumer:
    """Takes messages from one queue: a client's consumer, or a link that borrows."""

    def __init__(self, queue: "Queue", priority: int, is_link: bool) -> None:
        self.queue = queue
        self.priority = priority
        self.is_link = is_link
        self.overflow = False
        self.attached = False
        self.in_line = False
        self.active_at = 0.0  # for a link: when it last had credit or settled something

    def has_credit(self) -> bool:
        raise NotImplementedError

    def appetite(self) -> int:
        """How many messages it would take now, with no limit counted as a small one."""
        return 0

    def deliver(self, entry: Entry, message: Message) -> None:
        raise NotImplementedError

    def cancelled(self) -> None:
        """Its queue was deleted."""
        raise NotImplementedError

    def recall(self) -> None:
        """Ask a link for the loans that no consumer holds yet."""

    def advertise(self, count: int) -> None:
        """Tell a link how many messages wait for it."""


class _Rank:
    def __init__(self, priority: int) -> None:
        self.priority = priority
        self.members = 0
        self.line: deque[Consumer] = deque()  # those that may have credit, after `first`
        self.first: Consumer | None = None


class LocalConsumers:
    """The highest priority with credit wins, and equals take turns. Busy ones cost nothing to pass."""

    def __init__(self) -> None:
        self.all: dict[Consumer, None] = {}
        self._ranks: list[_Rank] = []

    def add(self, consumer: Consumer) -> None:
        self.all[consumer] = None
        self._rank(consumer.priority).members += 1
        self.line_up(consumer)

    def remove(self, consumer: Consumer) -> None:
        del self.all[consumer]
        rank = self._rank(consumer.priority)
        rank.members -= 1
        if not rank.members:
            self._ranks.remove(rank)
        elif rank.first is consumer:
            rank.first = None
        elif consumer.in_line:
            rank.line.remove(consumer)

    def line_up(self, consumer: Consumer) -> None:
        """The consumer may have credit again."""
        if not consumer.in_line:
            consumer.in_line = True
            self._rank(consumer.priority).line.append(consumer)

    def next(self) -> Consumer | None:
        for rank in self._ranks:
            while True:
                consumer = rank.first
                if consumer is None:
                    if not rank.line:
                        break
                    consumer = rank.first = rank.line.popleft()
                if consumer.has_credit():
                    return consumer
                consumer.in_line = False
                rank.first = None
        return None

    def served(self, consumer: Consumer) -> None:
        """Send the consumer that `next` returned to the back."""
        for rank in self._ranks:
            if rank.first is consumer:
                if rank.members > 1:
                    rank.line.append(consumer)
                    rank.first = None
                return

    def _rank(self, priority: int) -> _Rank:
        at = 0
        for rank in self._ranks:
            if rank.priority == priority:
                return rank
            if rank.priority > priority:
                at += 1
        self._ranks.insert(at, _Rank(priority))
        return self._ranks[at]
