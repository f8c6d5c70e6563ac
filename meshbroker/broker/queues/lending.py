"""Which remote consumer gets a queue's next message.

A queue lends nothing that a local consumer would take, until it is overdue. Otherwise the remote ones of the
highest priority are entitled to everything, in turns, unless all of them are stuck. One with `overflow` also
takes what those before it have no credit for.

With an exclusive or single active consumer at either end, the queue has one holder at a time, changed
only once no loan is out.

Where one origin's want arrives by several ways, only the best way is used.
"""

from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.clock import Chore, Clock, Timer
from meshbroker.broker.base.message import GIVE_BACK
from meshbroker.broker.queues.consumers import RemoteConsumer
from meshbroker.broker.queues.kinds import ANY, Kind
from meshbroker.broker.queues.loan_book import LoanBook

if TYPE_CHECKING:
    from meshbroker.broker.queues.queue import Queue

STUCK_AFTER_S: Final = 5.0


class Lending:
    def __init__(self, queue: "Queue", clock: Clock) -> None:
        self.consumers: list[RemoteConsumer] = []  # by priority, then by whose turn it is
        self.report = Chore(clock.last, self._advertise)
        self._queue = queue
        self._clock = clock
        self._patience = Timer(clock, queue.wake)
        self._holder: RemoteConsumer | None = None
        self.book = LoanBook(queue)
        self.borrowers: set[str] = set()  # the neighbours that have asked for it in this boot
        self.loans = 0
        self._sole_loans = 0
        self._by_selector: dict[str, dict[RemoteConsumer, None]] = {}  # "" for none
        self._pooled = 0  # of the consumers
        self._turns = 0
        self._debtors: dict[RemoteConsumer, None] = {}  # those that have loans, attached or not

    def add(self, remote: RemoteConsumer) -> None:
        remote.active_at = self._clock.now
        self._insert(remote)
        self._by_selector.setdefault(remote.selector_text, {})[remote] = None
        self._pooled += remote.pooled
        self.hand_down_groups([remote])
        self._choose_way(remote.origin)

    def remove(self, remote: RemoteConsumer) -> None:
        self.consumers.remove(remote)
        del self._by_selector[remote.selector_text][remote]
        if not self._by_selector[remote.selector_text]:
            del self._by_selector[remote.selector_text]
        self._pooled -= remote.pooled
        self._choose_way(remote.origin)
        if remote.sole:
            self.book.review_soon()

    def next(self, kind: Kind) -> RemoteConsumer | None:
        """Those who do not take that kind count as absent."""
        remotes = self._taking(kind)
        floor = self._lowest_entitled(remotes, kind)
        if self.has_one_holder():
            return None if floor is None else self._next_holder(remotes, floor)
        for remote in remotes:
            if self._entitled(remote, floor, remotes) and remote.has_credit():
                return remote
        return None

    def may_go_on(self, remote: RemoteConsumer, kind: Kind) -> bool:
        """Whether one that holds a group is still entitled to its messages."""
        remotes = self._taking(kind)
        floor = self._lowest_entitled(remotes, kind)
        if not remote.takes(kind) or not self._entitled(remote, floor, remotes):
            return False
        return not self.has_one_holder() or (floor is not None and remote is self._holder)

    def has_room(self, overdue: bool) -> bool:
        """Whether one could be given a message that no selector but its own matches."""
        tried: set[str] = set()
        for remote in self.consumers:
            text = remote.selector_text
            if text not in tried and (not text or remote.has_credit()):
                tried.add(text)
                if self.next(Kind(self._queue.lend_to, 0, (text,), overdue)) is not None:
                    return True
        return False

    def _taking(self, kind: Kind) -> list[RemoteConsumer]:
        unmatched = kind.matched is not None and len(self._by_selector) > ("" in self._by_selector)
        unfit = self._pooled > 0 and self._queue.options.group_by is not None
        if not (unmatched or unfit or kind.restriction):
            return self.consumers
        remotes = self.consumers
        if unmatched and kind.matched is not None:
            remotes = [each for text in {"", *kind.matched} for each in self._by_selector.get(text, ())]
            remotes.sort(key=_in_turn)
        remotes = [remote for remote in remotes if remote.takes(kind)]
        return self._nearest(remotes) if unmatched and any(remote.relays for remote in remotes) else remotes

    def _nearest(self, remotes: list[RemoteConsumer]) -> list[RemoteConsumer]:
        """A relay's consumers come first too, and only the home knows what their selectors match.

        An origin's best way decides, as a second one would reorder what it gets.
        """
        hops: dict[str, int] = {}
        for remote in remotes:
            if remote.selector is not None and not self.stuck(remote):
                hops[remote.node] = min(remote.hops, hops.get(remote.node, remote.hops))
        behind = {
            each for each in remotes if any(hops.get(node, each.hops) < each.hops for node in each.relays)
        }
        return [each for each in remotes if each not in behind and each.shadow not in behind]

    def excludes_locals(self) -> bool:
        return (self.loans > 0 or len(self.book.awaited) > 0) and self.has_one_holder()

    def settled(self, remote: RemoteConsumer, outcome: int) -> None:
        if outcome != GIVE_BACK:
            remote.active_at = self._clock.now
        remote.loans -= 1
        self.loans -= 1
        if remote.sole:
            self._sole_loans -= 1
        if not remote.loans:
            del self._debtors[remote]
            self._queue.wake()
            if remote.sole and not remote.attached:
                self.book.review_soon()

    def lent(self, remote: RemoteConsumer) -> None:
        if not remote.loans:
            self._debtors[remote] = None
        remote.loans += 1
        self.loans += 1
        if remote.sole:
            self._sole_loans += 1

    def served(self, remote: RemoteConsumer) -> None:
        remote.active_at = self._clock.now
        self.lent(remote)
        if len(self.consumers) > 1:
            self.consumers.remove(remote)
            self._insert(remote)

    @property
    def lasting_loans(self) -> int:
        """Those that stay with their borrowers through a restart here."""
        return sum([remote.loans for remote in self._debtors if not remote.is_client])

    def recall(self) -> None:
        for remote in self.consumers:
            remote.recall()

    @property
    def holder(self) -> RemoteConsumer | None:
        """The one that last had the queue to itself, while the queue is for one at a time."""
        return self._holder if self.has_one_holder() else None

    def entitled(self, kind: Kind) -> list[RemoteConsumer]:
        remotes = self._taking(kind)
        floor = self._lowest_entitled(remotes, kind)
        return [remote for remote in remotes if self._entitled(remote, floor, remotes)]

    def ahead_of(self, origin: str, priority: int, restriction: str) -> RemoteConsumer | None:
        """The one that would leave nothing for one of this origin and priority."""
        holder = self.holder
        for remote in self.consumers:
            first = remote.priority > priority or (remote is holder and remote.priority == priority)
            rival = first and remote.origin != origin and remote.may_have(0, restriction)
            if rival and not self.stuck(remote):
                return remote
        return None

    def hand_down_groups(self, remotes: list[RemoteConsumer]) -> None:
        """A want is new after a cut or a restart, and for each get.

        What went back by the same way is in its place by now, unless it is still held back.
        """
        if self._queue.options.group_by is None or self.book.awaited or self.book.reading:
            return
        heirs = {(remote.identity, remote.path_sum): remote for remote in remotes}
        for old in self._debtors:
            heir = heirs.get((old.identity, old.path_sum)) if old.groups and not old.attached else None
            if heir is not None:
                self._queue.dispatcher.sorts().groups.bequeath(old, heir)

    def _insert(self, remote: RemoteConsumer) -> None:
        self._turns = remote.place_in_line = self._turns + 1
        at = len(self.consumers)
        while at and self.consumers[at - 1].priority < remote.priority:
            at -= 1
        self.consumers.insert(at, remote)

    def _choose_way(self, origin: str) -> None:
        ways = [remote for remote in self.consumers if origin and remote.origin == origin]
        if ways:
            best = max(ways, key=lambda remote: (remote.priority, -remote.hops, remote.shadow is None))
            for remote in ways:
                remote.shadow = None if remote is best else best

    def _entitled(self, remote: RemoteConsumer, floor: int | None, remotes: list[RemoteConsumer]) -> bool:
        if self._queue.bequeathed:
            return False
        if remote.shadow is not None and remote.shadow in remotes and not self.stuck(remote.shadow):
            return False
        return remote.overflow or (floor is not None and remote.priority >= floor)

    def _lowest_entitled(self, remotes: list[RemoteConsumer], kind: Kind) -> int | None:
        """The priority of the best one that is not stuck, or None if none is entitled."""
        if self._queue.consumers.claim(kind):
            return None
        for remote in remotes:
            if not self.stuck(remote):
                return remote.priority
        return remotes[-1].priority if remotes else None

    def stuck(self, remote: RemoteConsumer) -> bool:
        if remote.has_credit():
            return False
        stuck_at = remote.active_at + STUCK_AFTER_S
        if stuck_at > self._clock.now and self._queue.ready:
            self._patience.by(stuck_at)
        return stuck_at <= self._clock.now

    def has_sole(self) -> bool:
        """Whether another node wants the queue, or has loans, for a sole consumer."""
        return self._sole_loans > 0 or any(remote.sole for remote in self.consumers)

    def has_one_holder(self) -> bool:
        if self._queue.options.single_active or self._queue.consumers.sole is not None:
            return True
        return self.has_sole() or (len(self.book.awaited) > 0 and self.book.awaits_sole())

    def _next_holder(self, remotes: list[RemoteConsumer], floor: int) -> RemoteConsumer | None:
        """A sole consumer keeps the queue through a cut or a restart, though its want is new."""
        if self.book.awaited:
            return None
        holder = self._holder
        for remote in remotes:
            if self.loans:
                heir = self._has_every_loan(remote)
            else:
                heir = holder is not None and remote.identity == holder.identity
            if (
                heir
                and (remote is holder or remote.sole or not remote.pooled or self._sole_loans > 0)
                and remote.priority == floor
                and self._entitled(remote, floor, remotes)
                and not self.stuck(remote)
            ):
                self._holder = remote
                return remote if remote.has_credit() else None
        if self.loans:
            return None
        for remote in remotes:
            if remote.priority >= floor and self._entitled(remote, floor, remotes) and remote.has_credit():
                self._holder = remote
                return remote
        return None

    def _has_every_loan(self, remote: RemoteConsumer) -> bool:
        """A consumer must not wait for what it holds itself, also after it starts or stops being sole."""
        for other in self._debtors:
            changed = remote.origin != "" and other.origin == remote.origin and other.sole != remote.sole
            if other.identity != remote.identity and not changed:
                return False
        return self.loans > 0

    def _advertise(self) -> None:
        sorter = self._queue.dispatcher.sorter
        sorter = sorter if sorter is not None and sorter.needed else None
        taken = self.excludes_locals()
        by_selector: dict[str, tuple[list[RemoteConsumer], int | None]] = {}
        for remote in self.consumers:
            text = remote.selector_text
            if text not in by_selector:
                kind = ANY if sorter is None else Kind("", 0, (text,), sorter.has_overdue())
                remotes = self._taking(kind)
                by_selector[text] = remotes, self._lowest_entitled(remotes, kind)
            remotes, floor = by_selector[text]
            count = 0
            if (not taken or self._has_every_loan(remote)) and self._entitled(remote, floor, remotes):
                count = self._queue.backlog.count + (0 if sorter is None else sorter.waiting_for(remote))
            remote.advertise(count)


def _in_turn(remote: RemoteConsumer) -> tuple[int, int]:
    return -remote.priority, remote.place_in_line
