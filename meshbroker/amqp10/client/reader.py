"""Takes messages from one queue of another broker, on a receiving link."""

from typing import Final

from meshbroker.amqp10.arrivals import Arrivals
from meshbroker.amqp10.client.dialect import Dialect
from meshbroker.amqp10.client.forwarding import without_spent_annotations
from meshbroker.amqp10.client.session import Link, Listener, Session, Sessions
from meshbroker.amqp10.messages.heading import Heading
from meshbroker.broker.base.clock import Chore
from meshbroker.broker.base.message import ACK, Message, oversize, ttl_s_of
from meshbroker.dialing.reader import Reader, Receipt, Recipient, returns_of
from meshbroker.dialing.standoff import UNCOUNTED, Standoff
from meshbroker.dialing.tally import Tally, is_about
from meshbroker.wire.amqp10 import performatives as p
from meshbroker.wire.amqp10.errors import ILLEGAL_STATE, MESSAGE_SIZE_EXCEEDED, Fault
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values import envelope, typed
from meshbroker.wire.values.descriptors import Composite
from meshbroker.wire.values.errors import AmqpError
from meshbroker.wire.values.scalars import to_text

_AVAILABLE: Final = 7  # a field of a flow
_OUTCOMES: Final = [f"amqp:{name}:list" for name in ("accepted", "rejected", "released", "modified")]
_MOST_FLAWED: Final = 20_000
_MOST_UNSETTLED: Final = 100_000  # far more than it is ever given credit for


class _Delivery(Receipt):
    def __init__(self, hold: "_Hold", delivery_id: int, key: str, redelivered: bool, returns: int) -> None:
        super().__init__(key, redelivered, returns)
        self._hold = hold
        self._id = delivery_id

    def settle(self, outcome: int) -> None:
        self._hold.settle(self._id, outcome == ACK)


class _Hold:
    """One session's deliveries, until the server has been told their outcomes."""

    def __init__(self, session: Session, reader: Reader) -> None:
        self.session = session
        self.tally = Tally()
        self.ids: set[int] = set()  # flawed ones too
        self._reader = reader
        self._accepted: list[int] = []
        self._released: list[int] = []
        self._at_end_of_turn = Chore(reader.clock.last, self.send_accepted)

    def add(self, delivery_id: int) -> None:
        if delivery_id in self.ids or len(self.ids) >= _MOST_UNSETTLED:
            raise Fault(ILLEGAL_STATE, f"delivery {delivery_id} has come twice, or with no credit")
        self.ids.add(delivery_id)

    def settle(self, delivery_id: int, used: bool) -> None:
        if not self.session.open:
            return
        self.tally.remove(used)
        if used:
            self._accepted.append(delivery_id)
            self._at_end_of_turn.schedule()
        else:
            self._released.append(delivery_id)
            self._reader.pace_timer.by(self._reader.clock.now)

    def send_accepted(self) -> None:
        ids, self._accepted = self._accepted, []
        self._reader.standoff.length -= len(ids)
        self._send(ids, p.ACCEPTED)

    def send_released(self) -> None:
        ids, self._released = self._released, []
        self._send(ids, p.RELEASED)

    def release_all(self) -> None:
        self.send_accepted()
        self._released = list(self.ids)
        self.send_released()

    def _send(self, ids: list[int], state: bytes) -> None:
        """One frame for each run."""
        ids.sort()
        self.ids.difference_update(ids)
        first = 0
        for at, last in enumerate(ids):
            if at + 1 == len(ids) or ids[at + 1] != last + 1:
                self.session.send(p.disposition(True, ids[first], last, True, state))
                first = at + 1


class LinkReader(Reader):
    """Credit is no prefetch, so what stays unsettled holds up nothing behind it."""

    def __init__(
        self,
        sessions: Sessions,
        dialect: Dialect,
        queue_name: str,
        tag: str,
        standoff: Standoff,
        recipient: Recipient,
    ) -> None:
        super().__init__(sessions.context.clock, queue_name, standoff)
        self._sessions = sessions
        self._dialect = dialect
        self._tag = tag
        self._recipient = recipient
        self._hold: _Hold | None = None
        self._link: Link | None = None  # once it is attached
        self._arrivals = Arrivals(sessions.context)
        self._first_payload = b""  # of a delivery that may turn out flawed
        self._counting = False
        self._ending = False

    @property
    def tally(self) -> Tally:
        return Tally() if self._hold is None else self._hold.tally

    @property
    def round_trip_s(self) -> float:
        return self._sessions.round_trip_s

    @property
    def draining(self) -> bool:
        link = self._link
        return self._ending and link is not None and (link.credit > 0 or self._arrivals.in_progress)

    def look(self) -> None:
        self.look_timer.cancel()
        hold, link = self._hold, self._link
        if self._ending:
            return
        if hold is None:
            self._attach()
        elif link is not None and not self._dialect.has_paths:
            self._counted(hold, UNCOUNTED)
        elif link is not None:
            self._counting = True
            hold.session.send_flow(link, echo=True)
            self.keep_watch()  # RabbitMQ drops a request that the next flow overtakes

    def withdraw(self) -> None:
        super().withdraw()
        self.pace()

    def drain(self) -> None:
        """Only a drain has every broker say that nothing more is on its way."""
        self._ending = True
        self.look_timer.cancel()
        if self._hold is not None and self._link is not None and self._link.credit:
            self._hold.session.send_flow(self._link, drain=True)

    def release(self) -> None:
        if self._hold is not None:
            self._hold.release_all()

    def close(self) -> None:
        self._recipient.voided()
        hold, self._hold, self._link = self._hold, None, None
        if hold is not None:
            hold.send_accepted()
            hold.send_released()
            hold.session.close()
        self._arrivals.drop()
        self._first_payload = b""
        self._counting = False
        super().close()

    def pace(self) -> None:
        hold, link = self._hold, self._link
        if hold is None or link is None or not self.found:
            return
        count = min(self.allowed, max(_MOST_FLAWED + hold.tally.unsettled - len(hold.ids), 0))
        credit = hold.tally.fitting(count, self.allowed_bytes)
        if not self._ending and not is_about(link.credit, credit):
            link.credit = credit
            hold.session.send_flow(link)
        hold.send_released()  # only now, or they would come again on credit that should have gone

    # The session

    def attached(self, link: Link) -> None:
        self._link = link
        self.look()

    def on_flow(self, link: Link, flow: p.Flow, fields: Composite) -> None:
        hold = self._hold
        assert hold is not None
        if flow.delivery_count >= 0:  # a drain uses up credit
            self._advance(link, max(p.distance(link.count, flow.delivery_count), 0))
        if flow.echo:
            hold.session.send_flow(link, drain=self._ending)
        if self._ending:
            self._recipient.drained()
        elif self._counting:
            self._counting = False
            self._counted(hold, fields.number(_AVAILABLE, UNCOUNTED))

    def on_transfer(self, transfer: Composite, stop: int) -> None:
        hold, link, arrivals = self._hold, self._link, self._arrivals
        assert hold is not None and link is not None
        first = not arrivals.in_progress
        if first:
            self._advance(link, 1)
        flaw = self._add(transfer, stop)
        if first and (flaw or arrivals.in_progress):
            self._first_payload = transfer.data[transfer.stop : stop]
        if arrivals.in_progress:
            return
        message, payload, self._first_payload = arrivals.message, self._first_payload, b""
        arrivals.drop()
        if flaw:
            self._pass_over(hold, flaw, payload)
        elif message is not None:
            self._take(hold, message)
        else:
            self.pace_timer.by(self.clock.now)  # it was aborted, and used credit all the same
        if self._ending and not link.credit:
            self._recipient.drained()

    def refused(self, error: AmqpError) -> None:
        self.note_refusal(error.code)
        self._recipient.interrupted(error.code, error.reason)

    def _attach(self) -> None:
        source = self._dialect.terminus(d.SOURCE, "", self.queue_name)
        # What a cut returns may have been committed here, so it must come again as redelivered.
        source.default_outcome, source.outcomes = p.modified(True, False), _OUTCOMES
        self._hold = _Hold(Session(self._sessions, _Listener(self)), self)
        self._hold.session.attach(self._tag, True, source, p.Terminus(d.TARGET))

    def _counted(self, hold: _Hold, ready: int) -> None:
        self.note_count(ready, len(hold.ids))
        self._recipient.counted(ready)

    def _advance(self, link: Link, count: int) -> None:
        link.count = (link.count + count) & p.SERIAL
        link.credit = max(link.credit - count, 0)  # it may have been lowered while they were on their way

    def _add(self, transfer: Composite, stop: int) -> str:
        """Returns the delivery's flaw. One that is too large is read to its end, but not kept."""
        arrivals = self._arrivals
        try:
            arrivals.add(transfer, stop)
        except Fault as fault:
            if fault.condition != MESSAGE_SIZE_EXCEEDED:
                raise
            return f"it is {oversize(arrivals.size_bytes, self._sessions.context.limits.max_message_bytes)}"
        return "" if arrivals.flaw is None else f"it cannot be read: {arrivals.flaw.reason}"

    def _take(self, hold: _Hold, message: Message) -> None:
        heading = self._arrivals.reader.heading
        redelivered = self._is_repeat(heading)
        returns = returns_of(message) if redelivered and self._dialect.has_paths else 0
        message.envelope = without_spent_annotations(message.envelope)
        message.ttl_s = ttl_s_of(message.properties)
        hold.add(self._arrivals.id)
        hold.tally.add(message.size_bytes)
        self.standoff.delivered(redelivered, returns)
        delivery = _Delivery(hold, self._arrivals.id, self._key_in(heading), redelivered, returns)
        self._arrivals.reader.forget()
        self._recipient.arrived(message, delivery)

    def _pass_over(self, hold: _Hold, flaw: str, payload: bytes) -> None:
        hold.add(self._arrivals.id)
        self.note_flaw(flaw, self._returns_in(payload) if self._dialect.has_paths else 0)
        self._recipient.passed_over(flaw)

    def _is_repeat(self, heading: Heading) -> bool:
        """RabbitMQ's classic queues count no deliveries. Other brokers may never set first-acquirer."""
        return heading.delivery_count > 0 or (self._dialect.has_paths and not heading.first_acquirer)

    def _key_in(self, heading: Heading) -> str:
        key = heading.routing_key
        if key is None and heading.properties.has(envelope.SUBJECT):
            key = heading.properties.content(envelope.SUBJECT)
        return self.queue_name if key is None or len(key) > 255 else to_text(key)

    def _returns_in(self, payload: bytes) -> int:
        """From what can be read of the sections that the server puts first."""
        heading, at, stop = Heading(), 0, len(payload)
        try:
            while (kind := d.descriptor_at(payload, at, stop)) in range(d.HEADER, d.PROPERTIES):
                heading.read(kind, payload, d.value_at(payload, at, stop), stop)
                at = typed.skip(payload, at, stop)
            message = Message(b"", heading.as_properties(False), b"", False)
        except AmqpError:
            return 0
        return returns_of(message) if self._is_repeat(heading) else 0


class _Listener(Listener):
    def __init__(self, reader: LinkReader) -> None:
        self._reader = reader

    def attached(self, link: Link) -> None:
        self._reader.attached(link)

    def on_flow(self, link: Link, flow: p.Flow, fields: Composite) -> None:
        self._reader.on_flow(link, flow, fields)

    def on_transfer(self, transfer: Composite, stop: int) -> None:
        self._reader.on_transfer(transfer, stop)

    def refused(self, error: AmqpError) -> None:
        self._reader.refused(error)
