"""A link on which the client is shown a queue's messages, which stay where they are."""

from typing import TYPE_CHECKING

from meshbroker.amqp10.messages.sections import Sections
from meshbroker.amqp10.server.sending import Sending
from meshbroker.amqp10.server.sources import Filters, queue_for
from meshbroker.broker.base.clock import BYTES_PER_STEP, Chore, Timer
from meshbroker.broker.base.selector.expressions import Selector
from meshbroker.broker.base.selector.fields import Fields
from meshbroker.broker.queues.browsing import Cursor
from meshbroker.broker.storage.stored import Stored
from meshbroker.operations.consuming import readable_queue
from meshbroker.wire.amqp10 import performatives as p
from meshbroker.wire.amqp10.errors import RESOURCE_DELETED, Fault

if TYPE_CHECKING:
    from meshbroker.amqp10.server.session import Session


class Browsing(Sending):
    def __init__(self, session: "Session", request: p.Attach) -> None:
        super().__init__(session, request)
        self.presettled = request.settle_mode != p.UNSETTLED
        self._cursor: Cursor | None = None
        self._selector: Selector | None = None
        self._sections = Sections(addressed=True)
        self._watching = False  # for the queue's next dispatch
        self._soon = Chore(session.clock.soon, self._show)
        self._later = Timer(session.clock, self._show)

    def open(self) -> None:
        source = self.request.source
        assert source is not None
        self._selector = Filters(source).selector
        queue = queue_for(self, source)
        self._cursor = Cursor(queue)
        self.accept(source, self.session.vhost.ticket_for("queue", queue.name))

    def review_access(self) -> None:
        if self._cursor is not None:
            readable_queue(self.session.actor, self._cursor.queue.name)

    def offer(self) -> None:
        self._soon.schedule()

    def released(self) -> None:
        super().released()
        self._later.cancel()
        if self._cursor is not None:
            self._cursor.queue.wake()  # so that it forgets this link
            self._cursor = None

    def _show(self) -> None:
        cursor, session = self._cursor, self.session
        if cursor is None:
            return
        queue, clock = cursor.queue, session.clock
        if queue.deleted:
            self.fail(Fault(RESOURCE_DELETED, f"{session.vhost.describe('queue', queue.name)} is deleted"))
            return
        queue.used()
        until = clock.share_ends_at()
        while self.credit:
            if clock.steps >= until:
                self._later.after(0)
                return
            if not session.windows.has_room or session.connection.outbox.full:
                session.when_roomy(self)
                return
            entry = cursor.next()
            if entry is None:
                if not cursor.reading:
                    self.drained()
                break
            self._send_if_wanted(cursor, entry)
        if not self._watching:
            self._watching = True
            queue.dispatcher.when_readable(self._dispatched)

    def _send_if_wanted(self, cursor: Cursor, entry: Stored) -> None:
        message, selector, clock = cursor.queue.as_delivered(entry), self._selector, self.session.clock
        clock.steps += 1 if selector is None else 1 + selector.steps_for(message)
        if selector is None or selector.matches(Fields(message)):
            clock.steps += len(message.body) // BYTES_PER_STEP
            lead = self._sections.lead(message, not entry.redelivered, entry.delivery_count)
            if not self.ends_at(lead, message.body, self._sections.inserts):
                self.send(lead, message.body, self._sections.inserts)

    def _dispatched(self) -> None:
        self._watching = False
        self._show()
