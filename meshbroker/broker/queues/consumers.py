"""Consumers, and whose turn it is among a queue's local ones."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from meshbroker.broker.base.clock import NEVER
from meshbroker.broker.base.message import Entry, Holder, Message
from meshbroker.broker.base.restriction import allows
from meshbroker.broker.base.selector.expressions import Selector
from meshbroker.broker.queues.kinds import Kind

if TYPE_CHECKING:
    from meshbroker.broker.queues.queue import Queue


class Consumer(Holder):
    """Takes messages from one queue."""

    def __init__(self, queue: "Queue", priority: int) -> None:
        self.queue = queue
        self.priority = priority
        self.attached = False
        self.sole = False  # exclusive, or borrowing for a single consumer
        self.identity = ""  # for a sole one, the same at every node that borrows for it
        self.no_local_for = 0  # the connection whose messages it must not get
        # The nodes that a message would pass on its way, with "" for one that no login vouches for.
        self.reaches: list[str] = []
        self.ack_timeout_s = NEVER
        self.selector: Selector | None = None
        self.groups = 0  # that it holds
        self.heir: Consumer | None = None  # holds them now
        self.consumed = 0  # messages, wherever they live
        self.offered_at = -NEVER  # when its turn at shared room last came

    @property
    def missed_turn(self) -> bool:
        """Others have just taken the room. It needs a loan at hand, or they always will."""
        return self.offered_at == self.queue.context.clock.now

    def has_credit(self) -> bool:
        raise NotImplementedError

    def ack_timeout_for(self, entry: Entry) -> float:
        return min(min(self.ack_timeout_s, self.queue.ack_timeout_s), entry.ack_timeout_s)

    def may_have(self, publisher: int, restriction: str) -> bool:
        if publisher and publisher == self.no_local_for:
            return False
        return not restriction or all(allows(restriction, node) for node in self.reaches)

    @property
    def selector_text(self) -> str:
        return "" if self.selector is None else self.selector.text

    def takes(self, kind: Kind) -> bool:
        if self.selector is not None and kind.matched is not None and self.selector.text not in kind.matched:
            return False
        return self.may_have(kind.publisher, kind.restriction)

    def appetite(self) -> int:
        """How many messages it would take now, with no limit counted as a small one."""
        return 0

    def deliver(self, entry: Entry, message: Message) -> None:
        raise NotImplementedError

    def cancelled(self) -> None:
        """Its queue was deleted."""
        raise NotImplementedError


class RemoteConsumer(Consumer):
    """Takes loans for the consumers at another node. `Lending` decides whose turn it is."""

    def __init__(self, queue: "Queue", priority: int, node: str) -> None:
        super().__init__(queue, priority)
        self.node = node
        self.origin = ""  # stands for that node's consumers, by whichever way they ask
        self.hops = 1
        self.place_in_line = 0
        self.relays: list[str] = []  # the nodes between
        self.path_sum = 0  # the same for the same way
        self.overflow = False
        self.pooled = False  # it stands for several consumers, and so cannot hold a group
        self.shadow: RemoteConsumer | None = None  # a better way to the same origin
        self.active_at = 0.0  # when it last had credit or settled something
        self.loans = 0  # not settled
        self.is_client = False  # it is another broker's, which a restart here takes its loans from
        self.booked = False  # whether its loans can be reclaimed after a restart
        self.ticket = 0  # the commit that says so

    def takes(self, kind: Kind) -> bool:
        return not (self.pooled and self.queue.options.group_by is not None) and super().takes(kind)

    def recall(self) -> None:
        """Ask for the loans that no consumer holds yet."""

    def advertise(self, count: int) -> None:
        """Say how many messages wait for it."""


class LocalConsumer(Consumer):
    """A client's or a route's."""

    def __init__(self, queue: "Queue", priority: int) -> None:
        super().__init__(queue, priority)
        self.unsettled = 0
        self.picky = False  # whether it cares for a message's size or publisher
        self.watcher: Callable[[], None] | None = None  # told when its credit may have changed
        # These are `LocalConsumers`' own.
        self.turn = 0
        self.in_line = False
        self.counted = False  # whether `counted_appetite` is up to date
        self.counted_appetite = 0

    def accepts(self, message: Message) -> bool:
        """Whether it has room for one of this size."""
        return True


class _Rank:
    def __init__(self, priority: int) -> None:
        self.priority = priority
        self.members = 0
        self.line: deque[LocalConsumer] = deque()  # those that may have credit, after `first`
        self.first: LocalConsumer | None = None


class LocalConsumers:
    """The highest priority with credit wins, and equals take turns. Busy ones cost nothing to pass."""

    def __init__(self) -> None:
        self.all: dict[LocalConsumer, None] = {}
        self.single_active = False
        self.drained = False  # they get nothing, and others have the queue as if they had gone
        self.clients = 0  # those whose messages reach no other node
        self.by_selector: dict[str, dict[LocalConsumer, None]] = {}  # those with one
        self.selective = 0  # of all
        self.no_local: dict[int, int] = {}  # how many of each connection's are
        self.changes = 0
        self._selective_clients = 0
        self._ranks: list[_Rank] = []
        self._turn = 0
        self._uncounted: dict[LocalConsumer, None] = {}
        self._free = 0
        self._excess = 0

    @property
    def sole(self) -> LocalConsumer | None:
        """The exclusive or single active consumer."""
        for consumer in self.all:
            return consumer if self.single_active or consumer.sole else None
        return None

    @property
    def leave_some(self) -> bool:
        """Whether each has a selector, if there are any, so that relaying for others is of use."""
        return self.drained or (len(self.all) == self.selective and self.sole is None)

    def claim(self, kind: Kind) -> bool:
        """Whether such a message is kept for them. A route takes nothing that is restricted."""
        if self.drained:  # a sole consumer finishes before another begins
            sole = self.sole
            return sole is not None and sole.unsettled > 0
        count = self.clients if kind.restriction else len(self.all)
        if not count or self.sole is not None:
            return count > 0
        if kind.overdue:
            return False
        if kind.matched is None or count > (self._selective_clients if kind.restriction else self.selective):
            return True
        return any(text in self.by_selector for text in kind.matched)

    def active(self) -> list[LocalConsumer]:
        sole = self.sole
        return list(self.all) if sole is None else [sole]

    def appetite(self, margin: int) -> int:
        """The free prefetch of those with no selector, and `margin` less what some hold beyond their share.

        Only those that changed are asked again. One that lost credit unseen is found out by `next`.
        """
        sole = self.sole
        if sole is not None:
            return max(sole.appetite() + margin, 0)
        if self._uncounted:
            for consumer in self._uncounted:
                consumer.counted = True
                self._count(consumer, consumer.appetite() if consumer.selector is None else 0)
            self._uncounted = {}
        return self._free + max(margin - self._excess, 0)

    def add(self, consumer: LocalConsumer) -> None:
        self.all[consumer] = None
        self.clients += not consumer.reaches
        self._index(consumer, 1)
        self._uncounted[consumer] = None
        self._rank(consumer.priority).members += 1
        self.line_up(consumer)

    def remove(self, consumer: LocalConsumer) -> None:
        was_active = self.single_active and consumer is self.sole
        del self.all[consumer]
        self.clients -= not consumer.reaches
        self._index(consumer, -1)
        self._uncounted.pop(consumer, None)
        self._count(consumer, 0)
        if was_active and self.all:  # the oldest of the highest priority takes over
            self.all = {max(self.all, key=lambda each: each.priority): None} | self.all
        rank = self._rank(consumer.priority)
        rank.members -= 1
        if not rank.members:
            self._ranks.remove(rank)
        elif rank.first is consumer:
            rank.first = None
        elif len(rank.line) > 2 * rank.members:  # until then `next` passes over those that have gone
            rank.line = deque([each for each in rank.line if each.attached])

    def line_up(self, consumer: LocalConsumer) -> None:
        """The consumer may have credit again."""
        self._recount(consumer)
        if not consumer.in_line:
            consumer.in_line = True
            self._rank(consumer.priority).line.append(consumer)

    def next(self) -> LocalConsumer | None:
        if self.drained:
            return None
        if self.single_active:
            sole = self.sole
            return sole if sole is not None and sole.has_credit() else None
        for rank in self._ranks:
            while True:
                consumer = rank.first
                if consumer is None:
                    if not rank.line:
                        break
                    consumer = rank.first = rank.line.popleft()
                if consumer.attached:
                    if consumer.has_credit():
                        return consumer
                    self._recount(consumer)
                consumer.in_line = False
                rank.first = None
        return None

    def next_for(self, kind: Kind, message: Message | None) -> LocalConsumer | None:
        """As `next`, of those who take that kind, and have room for the size of `message`."""
        best = self.next()
        if best is None or (
            best.takes(kind) and (message is None or not best.picky or best.accepts(message))
        ):
            return best
        candidates = (
            self.active() if kind.matched is None or not self.leave_some else self._matching(kind.matched)
        )
        best = None
        for consumer in candidates:
            ahead = best is None or (-consumer.priority, consumer.turn) < (-best.priority, best.turn)
            if ahead and consumer.takes(kind) and consumer.has_credit():
                best = consumer if message is None or consumer.accepts(message) else best
        return best

    def _matching(self, matched: tuple[str, ...]) -> list[LocalConsumer]:
        return [consumer for text in matched for consumer in self.by_selector.get(text, ())]

    def served(self, consumer: LocalConsumer) -> None:
        """Send the consumer to the back."""
        self._recount(consumer)
        self._turn += 1
        consumer.turn = self._turn
        for rank in self._ranks:
            if rank.first is consumer:
                if rank.members > 1:
                    rank.line.append(consumer)
                    rank.first = None
                return

    def _index(self, consumer: LocalConsumer, change: int) -> None:
        self.changes += 1
        if consumer.no_local_for:
            self.no_local[consumer.no_local_for] = self.no_local.get(consumer.no_local_for, 0) + change
            if not self.no_local[consumer.no_local_for]:
                del self.no_local[consumer.no_local_for]
        if consumer.selector is not None:
            self.selective += change
            self._selective_clients += 0 if consumer.reaches else change
            same = self.by_selector.setdefault(consumer.selector.text, {})
            same[consumer] = None
            if change < 0:
                del same[consumer]
                if not same:
                    del self.by_selector[consumer.selector.text]

    def _recount(self, consumer: LocalConsumer) -> None:
        if consumer.watcher is not None:
            consumer.watcher()
        if consumer.counted:
            consumer.counted = False
            self._uncounted[consumer] = None

    def _count(self, consumer: LocalConsumer, appetite: int) -> None:
        before, consumer.counted_appetite = consumer.counted_appetite, appetite
        self._free += max(appetite, 0) - max(before, 0)
        self._excess += max(-appetite, 0) - max(-before, 0)

    def _rank(self, priority: int) -> _Rank:
        at = 0
        for rank in self._ranks:
            if rank.priority == priority:
                return rank
            if rank.priority > priority:
                at += 1
        self._ranks.insert(at, _Rank(priority))
        return self._ranks[at]
