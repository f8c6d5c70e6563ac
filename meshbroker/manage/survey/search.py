"""One place's answer to a search: a stretch of the messages that a queue has, or will get after a delay.

It reads pages back as it comes to them, takes nothing, and remembers nothing. Each answer has a *mark*, from
which the next goes on: a stage, and a lane and a position in that.
"""

import base64
from collections.abc import Generator

from meshbroker.broker.base.message import Message
from meshbroker.broker.base.restriction import combine
from meshbroker.broker.base.selector.fields import Fields as MessageFields
from meshbroker.broker.base.selector.parsing import selector_of
from meshbroker.broker.delays.stamps import due_of, serial_of, unstamped
from meshbroker.broker.queues.aside import siding_of
from meshbroker.broker.queues.consumers import RemoteConsumer
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import Exchange, Pending
from meshbroker.broker.routing.route import route
from meshbroker.broker.storage.backlog import Lane
from meshbroker.broker.storage.page import Page
from meshbroker.broker.storage.stored import Stored
from meshbroker.federation.lend.enquiries import Asker
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.fields import Fields
from meshbroker.manage.survey.steps import NEXT_TURN, PAGE_BYTES, Row, Steps
from meshbroker.wire.body import Body, BodyLost
from meshbroker.wire.values.errors import AmqpError
from meshbroker.wire.values.scalars import to_text

MOST_MESSAGES = 1000
MOST_BODY_BYTES = 64 << 10
_WORK_S = 1.0
_READ_BACK_S = 0.001
_STEPS_PER_TURN = 2000
_ROW_BYTES = 300
_DELAYED, _QUEUED, _KEPT = "delayed", "queued", "kept"

Pauses = Generator[float, None, None]


def search(asker: Asker, request: Fields) -> Steps:
    queue = asker.vhost.queues.get(asker.enquiry.queue)
    if queue is None and asker.observes:
        return {"exists": False, "messages": [], "scanned": 0, "withheld": 0, "mark": None}
    if queue is None or not asker.counts(queue.name):
        raise ApiError(403, "it lends no such queue to this node")
    if not asker.borrows(queue.name):
        raise ApiError(403, f"it would not lend the queue to this node: {asker.why_not_lent(queue)}")
    return (yield from _Search(asker, queue, request).run())


def _polled() -> None:
    """A search looks again by itself."""


class _Search:
    def __init__(self, asker: Asker, queue: Queue, request: Fields) -> None:
        self._asker = asker
        self._queue = queue
        self._clock = queue.context.clock
        self._selector = selector_of(to_text(request.raw("where", "")))
        self._limit = request.integer("limit", 1, MOST_MESSAGES)
        self._body_bytes = request.integer("truncate", 0, MOST_BODY_BYTES)
        # A search follows the way that messages move, so none slips past. Plain paging starts at the head.
        self._stages = (_QUEUED, _KEPT, _DELAYED) if self._selector is None else (_DELAYED, _QUEUED, _KEPT)
        mark = request.inner("mark")
        self._stage = mark.integer("stage", 0, len(self._stages) - 1, 0)
        self._priority = mark.integer("priority", 0, 255, 255)
        self._page_id = mark.integer("page", 0, 1 << 62, 0)
        self._position = mark.integer("position", 0, 1 << 62, 0)
        self._until = self._clock.now + _WORK_S
        self._found: list[tuple[Row, Body]] = []
        self._size_bytes = self._scanned = self._withheld = self._steps = 0

    @property
    def _full(self) -> bool:
        return len(self._found) >= self._limit or self._size_bytes > PAGE_BYTES

    def run(self) -> Steps:
        mark = None
        while (found := self._next_page()) is not None:
            page, exchange = found
            if self._full or self._clock.now > self._until:
                mark = {"stage": self._stage, "priority": self._priority}
                mark |= {"page": self._page_id, "position": self._position}
                break
            if not page.resident:
                self._queue.context.journal.fetch(page)
                yield _READ_BACK_S
            elif self._scan(page, exchange):
                self._page_id, self._position = page.id + 1, 0
            elif not self._full:
                self._steps = 0
                yield NEXT_TURN
        for row, body in self._found:
            yield from self._add_body(row, body)
        counts = {"scanned": self._scanned, "withheld": self._withheld}
        return {"exists": True, "messages": [row for row, _ in self._found], **counts, "mark": mark}

    def _next_page(self) -> tuple[Page, Exchange | None] | None:
        """The first at or after the mark, which moves there. A delayed message's comes with its exchange."""
        while self._stage < len(self._stages) and not self._queue.deleted:
            pages = [
                (page, exchange)
                for lane, exchange in self._lanes()
                if lane.priority <= self._priority
                and (page := lane.page_from(self._page_id if lane.priority == self._priority else 0))
            ]
            if pages:
                page, exchange = min(pages, key=lambda each: (-each[0].lane.priority, each[0].id))
                if (page.lane.priority, page.id) != (self._priority, self._page_id):
                    self._priority, self._page_id, self._position = page.lane.priority, page.id, 0
                return page, exchange
            self._stage, self._priority, self._page_id, self._position = self._stage + 1, 255, 0, 0
        return None

    def _lanes(self) -> list[tuple[Lane, Exchange | None]]:
        queue, stage = self._queue, self._stages[self._stage]
        if stage != _DELAYED:
            return [(lane, None) for lane in (queue.backlog if stage == _QUEUED else queue.kept).lanes]
        return [
            (lane, delay.exchange)
            for delay in self._asker.vhost.delays.values()
            if queue.incoming or not delay.exchange.name
            for part in delay.schedule.timetable.parts
            for lane in part.backlog.lanes
        ]

    def _scan(self, page: Page, exchange: Exchange | None) -> bool:
        """Returns whether it came to the page's end."""
        self._steps += 10
        if self._steps > _STEPS_PER_TURN:
            return False
        ready = set(page.lane.ready_in(page))
        for entry in page.entries[max(self._position - page.position_of(0), 0) :]:
            if entry is None or entry.message is None:
                continue
            if self._full or self._steps > _STEPS_PER_TURN:
                self._position = entry.position
                return False
            self._steps += 1
            if exchange is not None:
                self._see_delayed(entry.message, exchange)
            else:
                self._see_stored(entry, entry in ready or siding_of(entry) is not None)
        return True

    def _see_delayed(self, waiting: Message, exchange: Exchange) -> None:
        queue, message = self._queue, unstamped(waiting)
        keys = [message.routing_key, *message.extra_keys()]
        self._steps += 5
        try:
            destinations = route(queue.vhost, [exchange], keys, message, alternates=True, attended=False)
        except (Pending, AmqpError):  # only a plug-in's worker could say where it goes
            self._withheld += 1
            return
        if queue not in destinations or not queue.wants(message):
            return
        if self._matches(message, message.restriction_at(queue)):
            due_at = queue.context.journal.epoch + due_of(waiting) / 1e6
            self._add(message, f"d{serial_of(waiting):x}", "delayed", due_in_s=self._seconds_to(due_at))

    def _see_stored(self, entry: Stored, waits: bool) -> None:
        queue, now = self._queue, self._clock.now
        kept = self._stages[self._stage] == _KEPT
        if waits and not kept and entry.expires_at < now:
            return
        message = queue.as_delivered(entry)
        if not self._matches(message, message.lend_to):
            return
        facts: Row = {"redelivered": entry.redelivered}
        if kept:
            state = "dead_letter_held"
        elif queue.lending is not None and (entry.lane_id, entry.identity) in queue.lending.book.held_back:
            state = "lent"  # perhaps, before this node's restart
        elif waits and entry.due_at > now:
            state, facts["due_in_s"] = "backing_off", self._seconds_to(entry.due_at)
        elif waits:
            state = "ready"
        else:
            holder = entry.holder
            state = "lent" if isinstance(holder, RemoteConsumer) else "unacked"
            facts["held_by"] = holder.node if isinstance(holder, RemoteConsumer) else queue.context.name
            facts["held_s"] = round(now - entry.handed_at, 3) if entry.handed_at else None
        self._add(message, f"{entry.position:x}", state, **facts)

    def _matches(self, message: Message, restriction: str) -> bool:
        """What lend_to keeps here is not even tried, or the count of matches would tell its content."""
        if not self._asker.may_have(combine(restriction, self._queue.lend_to)):
            self._withheld += 1
            return False
        self._scanned += 1
        if self._selector is None:
            return True
        self._steps += self._selector.steps_for(message)
        return self._selector.matches(MessageFields(message))

    def _add(self, message: Message, message_id: str, state: str, **facts: object) -> None:
        row: Row = {
            "id": message_id,
            "state": state,
            **dict.fromkeys(("held_by", "held_s", "due_in_s")),
            "exchange": message.exchange,
            "routing_key": message.routing_key,
            "redelivered": False,
            "properties": base64.b64encode(message.properties).decode(),
            "payload_bytes": len(message.body),
        }
        self._found.append((row | facts, message.body))
        self._steps += 10
        body_bytes = min(len(message.body), self._body_bytes)
        self._size_bytes += _ROW_BYTES + 6 * len(message.address) + len(message.properties) + body_bytes

    def _add_body(self, row: Row, body: Body) -> Pauses:
        """A large one's start is left out if the store is slow to read it back, or has lost it."""
        start = body[: self._body_bytes] if isinstance(body, bytes) else b""
        try:
            while not isinstance(body, bytes) and len(start) < min(len(body), self._body_bytes):
                more = body.read(len(start), self._body_bytes - len(start), _polled)
                start += more
                if not more:
                    if self._clock.now > self._until + _WORK_S:
                        break
                    yield _READ_BACK_S
        except BodyLost:
            pass
        row["payload"] = base64.b64encode(start).decode()

    def _seconds_to(self, at: float) -> float:
        return round(max(at - self._clock.now, 0.0), 3)
