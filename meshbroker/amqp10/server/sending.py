"""A link on which the node sends: the client's credit, and its requests to drain or to echo."""

from functools import partial
from typing import TYPE_CHECKING

from meshbroker.amqp10.server.link import Link
from meshbroker.amqp10.windows import Unfinished, transfer_prefix
from meshbroker.broker.base.clock import Chore
from meshbroker.wire.amqp10 import performatives as p
from meshbroker.wire.amqp10.errors import MESSAGE_SIZE_EXCEEDED, Fault
from meshbroker.wire.body import Body

if TYPE_CHECKING:
    from meshbroker.amqp10.server.session import Session


class Sending(Link):
    def __init__(self, session: "Session", request: p.Attach) -> None:
        super().__init__(session, request)
        self.credit = 0
        self.draining = 0  # the number of the drain that is yet to be answered
        self.presettled = request.settle_mode == p.SETTLED
        self._windows = session.windows
        self._prefix = transfer_prefix(session.number, request.handle)
        self._count = 0
        self._drains = 0
        self._owes_flow = False
        self._drain_flag = False
        self._unfinished = False  # its last delivery is

    @property
    def available(self) -> int:
        """-1 if that is not known."""
        return -1

    def offer(self) -> None:
        """Send what there is credit for. While `draining`, call `drained` once nothing more is available."""
        raise NotImplementedError

    def finished(self) -> None:
        """The last frame of a delivery that took several is in the outbox."""

    def on_flow(self, flow: p.Flow) -> None:
        if flow.credit >= 0:
            self.credit = max(flow.credit - p.distance(max(flow.delivery_count, 0), self._count), 0)
        self._drains += 1
        self._drain_flag = flow.drain
        self.draining = self._drains if flow.drain else 0
        self._owes_flow = self._owes_flow or flow.drain or flow.echo
        self.offer()
        if self._owes_flow:
            self.session.clock.run_soon()
            self._answer_flow()

    def ends_at(self, lead: bytes, body: Body, inserts: list[tuple[int, bytes]]) -> bool:
        """Whether the message is too large for the client. If so the link fails, after this dispatch."""
        most_bytes = self.request.most_bytes
        if not most_bytes or len(lead) + len(body) + sum([len(data) for _, data in inserts]) <= most_bytes:
            return False
        self.credit = self.draining = 0
        self._owes_flow = False
        error = Fault(
            MESSAGE_SIZE_EXCEEDED, f"the next message is over the link's max-message-size, {most_bytes}"
        )
        Chore(self.session.clock.soon, partial(self.fail, error)).schedule()
        return True

    def send(self, lead: bytes, body: Body, inserts: list[tuple[int, bytes]]) -> bool:
        """There must be credit and room. Unless it returns True, `finished` follows, or may have already."""
        self.credit -= 1
        self._count = (self._count + 1) & p.SERIAL
        if inserts or not self._windows.send_whole(self._prefix, self.presettled, lead, body):
            self._unfinished = True
            delivery = Unfinished(self._prefix, self.presettled, lead, body, inserts, self._finished)
            inserts.clear()  # or the link would keep them
            self._windows.send(delivery)
            self.session.go_on()
            return False
        if self._owes_flow:
            self._answer_flow()
        return True

    def drained(self) -> None:
        if self.draining:
            self._count = (self._count + self.credit) & p.SERIAL
            self.credit = 0
            self._answer_flow()

    def released(self) -> None:
        self.credit = self.draining = 0
        if self._unfinished:
            self._unfinished = False
            self._windows.abort()
            self.session.go_on()

    def _finished(self) -> None:
        self._unfinished = False
        self.finished()
        self._answer_flow()

    def _answer_flow(self) -> None:
        """It follows the transfers that it counts."""
        if self._owes_flow and self.attached and not self._unfinished and not (self.draining and self.credit):
            self._owes_flow, self.draining = False, 0
            fields = p.link_flow(self.handle, self._count, self.credit, self.available, self._drain_flag)
            self._windows.send_flow(fields)
