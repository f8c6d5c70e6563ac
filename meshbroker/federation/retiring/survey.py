"""The checks before a node retires. They change nothing at either end."""

from collections import deque
from collections.abc import Callable

from meshbroker.broker.base.clock import Clock, Timer
from meshbroker.broker.base.restriction import allows
from meshbroker.broker.storage.backlog import Backlog
from meshbroker.broker.storage.page import Page
from meshbroker.broker.vhost import VirtualHost
from meshbroker.federation.borrow.bequests import SURVEY
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.retiring.courier import TRANSFER_QUEUE
from meshbroker.federation.retiring.needs import is_handed_over, needs_of
from meshbroker.wire.values.tables import encode_table


class Survey:
    """It asks the heir, and then reads every message, as each may have a `lend_to` of its own."""

    def __init__(self, clock: Clock, heir: str, done: Callable[["Survey"], None]) -> None:
        self.heir = heir
        self.problems: dict[str, None] = {}
        self._clock = clock
        self._done = done
        self._requests: deque[tuple[Link, bytes]] = deque()
        self._pages: deque[tuple[VirtualHost, str, Page]] = deque()
        self._timer = Timer(clock, self._go_on)
        self._timer.after(0)

    def add(self, vhost: VirtualHost, link: Link | None) -> None:
        requests = needs_of(vhost)
        if link is not None:
            self._requests += [(link, each) for each in requests or [encode_table({"needs": []})]]
        elif requests:
            self.problems[f"{self.heir} is no upstream in vhost {vhost.name!r}, which has queues"] = None
        for queue in vhost.queues.values():
            if is_handed_over(queue):
                self._add_place(
                    vhost, vhost.describe("queue", queue.name), queue.lend_to, [queue.backlog, queue.kept]
                )
            elif queue.name == TRANSFER_QUEUE:  # what an earlier heir was allowed, this one may not be
                self._add_place(vhost, vhost.describe("queue", queue.name), "", [queue.backlog])
        for name, delay in vhost.delays.items():
            if delay.schedule.count:
                backlogs = [part.backlog for part in delay.schedule.timetable.parts]
                self._add_place(vhost, vhost.describe("exchange", name), delay.exchange.lend_to, backlogs)

    def _add_place(self, vhost: VirtualHost, what: str, lend_to: str, backlogs: list[Backlog]) -> None:
        if not allows(lend_to, self.heir):
            self.problems[f"the lend_to of {what} does not allow {self.heir}"] = None
        self._pages += [
            (vhost, what, page) for each in backlogs for lane in each.lanes for page in lane.pages()
        ]

    def _go_on(self) -> None:
        if self._requests:
            link, request = self._requests.popleft()
            link.bequests.ask(SURVEY, request, self._answered)
            return
        until = self._clock.share_ends_at()
        while self._pages and not self.problems:
            vhost, what, page = self._pages[0]
            if not page.resident and not page.dropped:
                vhost.journal.fetch(page)
                vhost.journal.after_next_read(self._go_on)
                return
            if self._clock.steps >= until:
                self._timer.after(0)
                return
            self._pages.popleft()
            self._clock.steps += 1 + len(page.entries)
            for entry in page.entries:
                if (
                    entry is not None
                    and entry.message is not None
                    and not allows(entry.message.lend_to, self.heir)
                ):
                    self.problems[barred_from(what, self.heir)] = None
        self._done(self)

    def _answered(self, through: int, obstacles: list[str]) -> None:
        self.problems.update(dict.fromkeys(obstacles))
        self._timer.after(0)


def barred_from(what: str, heir: str) -> str:
    return f"{what} holds a message whose lend_to does not allow {heir}"
