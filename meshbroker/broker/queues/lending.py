"""Which link gets a queue's next message.

A queue lends nothing that a local consumer may have. Otherwise the links of the highest priority are
entitled to everything, in turns, unless all of them are stuck. A link with `overflow` also takes what those
before it have no credit for.

With an exclusive or single active consumer at either end, the queue has one holder at a time, changed
only once no loan is out.

Where one origin's demand arrives by several ways, only the best way is used.
"""

from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.clock import Chore, Clock, Timer
from meshbroker.broker.base.message import GIVE_BACK
from meshbroker.broker.queues.consumers import Consumer
from meshbroker.broker.queues.loan_book import LoanBook

if TYPE_CHECKING:
    from meshbroker.broker.queues.queue import Queue

STUCK_AFTER_S: Final = 5.0


def has_local_for(queue: "Queue", restriction: str) -> bool:
    """A route is a local consumer too, but takes nothing that is restricted."""
    return queue.consumers.clients > 0 if restriction else len(queue.consumers.all) > 0


class Lending:
    def __init__(self, queue: "Queue", clock: Clock) -> None:
        self.links: list[Consumer] = []  # by priority, then by whose turn it is
        self.report = Chore(clock.last, self._advertise)
        self._queue = queue
        self._clock = clock
        self._patience = Timer(clock, queue.wake)
        self._holder: Consumer | None = None
        self.book = LoanBook(queue)
        self.loans = 0
        self._sole_loans = 0
        self._debtors: dict[Consumer, None] = {}  # the links that have loans, attached or not

    def add(self, link: Consumer) -> None:
        link.active_at = self._clock.now
        self._insert(link)
        self._choose_way(link.origin)

    def remove(self, link: Consumer) -> None:
        self.links.remove(link)
        self._choose_way(link.origin)
        if link.sole:
            self.book.review_soon()

    def next(self, restriction: str) -> Consumer | None:
        """For a restricted message, those who may not have it count as absent."""
        links = self.links
        if restriction:
            links = [link for link in links if link.may_have(0, restriction)]
        floor = self._lowest_entitled(links, restriction)
        if self.has_one_holder():
            return None if floor is None else self._next_holder(links, floor)
        for link in links:
            if self._entitled(link, floor, links) and link.has_credit():
                return link
        return None

    def excludes_locals(self) -> bool:
        return (self.loans > 0 or len(self.book.awaited) > 0) and self.has_one_holder()

    def settled(self, link: Consumer, outcome: int) -> None:
        if outcome != GIVE_BACK:
            link.active_at = self._clock.now
        link.loans -= 1
        self.loans -= 1
        if link.sole:
            self._sole_loans -= 1
        if not link.loans:
            del self._debtors[link]
            self._queue.wake()
            if link.sole and not link.attached:
                self.book.review_soon()

    def lent(self, link: Consumer) -> None:
        if not link.loans:
            self._debtors[link] = None
        link.loans += 1
        self.loans += 1
        if link.sole:
            self._sole_loans += 1

    def served(self, link: Consumer) -> None:
        link.active_at = self._clock.now
        self.lent(link)
        if len(self.links) > 1:
            self.links.remove(link)
            self._insert(link)

    def recall(self) -> None:
        for link in self.links:
            link.recall()

    @property
    def holder(self) -> Consumer | None:
        """The link that last had the queue to itself, while the queue is for one at a time."""
        return self._holder if self.has_one_holder() else None

    def entitled(self, restriction: str) -> list[Consumer]:
        links = [link for link in self.links if link.may_have(0, restriction)]
        floor = self._lowest_entitled(links, restriction)
        return [link for link in links if self._entitled(link, floor, links)]

    def ahead_of(self, origin: str, priority: int, restriction: str) -> Consumer | None:
        """The link that would leave nothing for one of this origin and priority."""
        holder = self.holder
        for link in self.links:
            first = link.priority > priority or (link is holder and link.priority == priority)
            if first and link.origin != origin and link.may_have(0, restriction) and not self.stuck(link):
                return link
        return None

    def _insert(self, link: Consumer) -> None:
        at = len(self.links)
        while at and self.links[at - 1].priority < link.priority:
            at -= 1
        self.links.insert(at, link)

    def _choose_way(self, origin: str) -> None:
        ways = [link for link in self.links if origin and link.origin == origin]
        if ways:
            best = max(ways, key=lambda link: (link.priority, -link.hops, link.shadow is None))
            for link in ways:
                link.shadow = None if link is best else best

    def _entitled(self, link: Consumer, floor: int | None, links: list[Consumer]) -> bool:
        if link.shadow is not None and link.shadow in links and not self.stuck(link.shadow):
            return False
        return link.overflow or (floor is not None and link.priority >= floor)

    def _lowest_entitled(self, links: list[Consumer], restriction: str) -> int | None:
        """The priority of the best link that is not stuck, or None if no link is entitled."""
        if has_local_for(self._queue, restriction):
            return None
        for link in links:
            if not self.stuck(link):
                return link.priority
        return links[-1].priority if links else None

    def stuck(self, link: Consumer) -> bool:
        if link.has_credit():
            return False
        stuck_at = link.active_at + STUCK_AFTER_S
        if stuck_at > self._clock.now and self._queue.backlog.count:
            self._patience.by(stuck_at)
        return stuck_at <= self._clock.now

    def has_sole(self) -> bool:
        """Whether another node wants the queue, or has loans, for a sole consumer."""
        return self._sole_loans > 0 or any(link.sole for link in self.links)

    def has_one_holder(self) -> bool:
        if self._queue.options.single_active or self._queue.consumers.sole is not None:
            return True
        return self.has_sole() or (len(self.book.awaited) > 0 and self.book.awaits_sole())

    def _next_holder(self, links: list[Consumer], floor: int) -> Consumer | None:
        """A sole consumer keeps the queue through a cut or a restart, though its subscription is new."""
        if self.book.awaited:
            return None
        holder = self._holder
        for link in links:
            if self.loans:
                heir = self._has_every_loan(link)
            else:
                heir = holder is not None and link.identity == holder.identity
            if (
                heir
                and (link is holder or link.sole or self._sole_loans > 0)
                and link.priority == floor
                and self._entitled(link, floor, links)
                and not self.stuck(link)
            ):
                self._holder = link
                return link if link.has_credit() else None
        if self.loans:
            return None
        for link in links:
            if link.priority >= floor and self._entitled(link, floor, links) and link.has_credit():
                self._holder = link
                return link
        return None

    def _has_every_loan(self, link: Consumer) -> bool:
        """A consumer must not wait for what it holds itself, also after it starts or stops being sole."""
        for other in self._debtors:
            changed = link.origin != "" and other.origin == link.origin and other.sole != link.sole
            if other.identity != link.identity and not changed:
                return False
        return self.loans > 0

    def _advertise(self) -> None:
        floor = self._lowest_entitled(self.links, "")
        taken = self.excludes_locals()
        for link in self.links:
            free = not taken or self._has_every_loan(link)
            entitled = free and self._entitled(link, floor, self.links)
            link.advertise(self._queue.backlog.count if entitled else 0)
