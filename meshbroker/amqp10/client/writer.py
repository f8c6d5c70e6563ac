"""Sends to one queue or exchange of another broker, and tells what became of each message."""

from collections import deque
from collections.abc import Callable
from typing import Final

from meshbroker.amqp10.client.dialect import Dialect
from meshbroker.amqp10.client.forwarding import forwarded
from meshbroker.amqp10.client.refusals import refusal_in
from meshbroker.amqp10.client.session import Link, Listener, Session, Sessions
from meshbroker.amqp10.messages.sections import Sections
from meshbroker.amqp10.windows import Unfinished, transfer_prefix
from meshbroker.broker.base.clock import NEVER, Timer
from meshbroker.broker.base.message import Message
from meshbroker.broker.routing.exchange import REFUSED, UNROUTABLE
from meshbroker.config.addresses import Url
from meshbroker.dialing.dials import RETRY_S
from meshbroker.dialing.writer import LOST, UNFIT, Author, Writer
from meshbroker.wire.amqp10 import performatives as p
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values import typed
from meshbroker.wire.values.descriptors import Composite
from meshbroker.wire.values.errors import AmqpError, Code

_NO_CREDIT: Final = "the other broker gives no credit, as when it is short of memory or disk"
_NO_KEYS: Final = "its addresses have no routing key; remove the route's routing_key"


class _Outlet:
    """A link, for one key."""

    def __init__(self, link: Link, channel: int) -> None:
        self.link = link
        self.prefix = transfer_prefix(channel, link.request.handle)
        self.users = 0


class _Publish:
    def __init__(self, message: Message, key: str, done: Callable[[int, str], None]) -> None:
        self.message = message
        self.key = key
        self.done = done
        self.outlet: _Outlet | None = None


class LinkWriter(Writer):
    """Each key has a link of its own, as an address inside a message would change the bare message.

    Messages leave in their order, whichever links they take.
    """

    def __init__(
        self,
        sessions: Sessions,
        dialect: Dialect,
        url: Url,
        exchange: str,
        key: str | None,
        author: Author,
        on_blocked: Callable[[str], None],
    ) -> None:
        self._dialect = dialect
        self._url = url
        self._exchange = exchange
        self._by_key = key is None and dialect.has_paths
        self._author = author
        self._on_blocked = on_blocked
        self._clock = sessions.context.clock
        self._sections = Sections(addressed=False)
        self._session = Session(sessions, _Listener(self))
        self._outlets: dict[str, _Outlet] = {}  # the one that was used last comes last
        self._linkless: deque[_Publish] = deque()
        self._unsent: deque[_Publish] = deque()  # these come before those
        self._sent: dict[int, _Publish] = {}
        self._size_bytes = 0
        self._blocked = False
        self._starved = Timer(self._clock, self._report_starved)
        self._unusable = Timer(self._clock, self._report_unusable)
        self._first_key = key or ""
        self._first: _Outlet | None = None  # it shows that the destination is there, and stays
        if exchange and key and not dialect.has_paths:
            self._unusable.after(0)
        else:
            self._first = self._attach(self._first_key)
            self._first.users = 1

    @property
    def unconfirmed(self) -> int:
        return len(self._linkless) + len(self._unsent) + len(self._sent)

    @property
    def unconfirmed_bytes(self) -> int:
        return self._size_bytes

    def room(self, most: int) -> int:
        credit = 0 if self._first is None else self._first.link.credit
        return max(min(most, credit - len(self._linkless) - len(self._unsent)), 0)

    def publish(self, message: Message, key: str, done: Callable[[int, str], None]) -> None:
        publish = _Publish(forwarded(message, self._url), key if self._by_key else self._first_key, done)
        self._size_bytes += publish.message.size_bytes
        self._linkless.append(publish)
        self._send_all()

    def close(self) -> None:
        self._session.close()
        self._starved.cancel()
        self._unusable.cancel()
        self._set_blocked(False)
        lost = [*self._sent.values(), *self._unsent, *self._linkless]
        self._sent, self._unsent, self._linkless = {}, deque(), deque()
        for publish in lost:
            self._resolve(publish, LOST, "")

    # The session

    def attached(self) -> None:
        self._author.ready()
        self._watch_credit()

    def on_flow(self, link: Link, flow: p.Flow) -> None:
        if flow.credit >= 0:
            link.credit = max(flow.credit - p.distance(max(flow.delivery_count, 0), link.count), 0)
        self._send_all()
        if flow.drain:
            link.count, link.credit = (link.count + link.credit) & p.SERIAL, 0
        if flow.drain or flow.echo:
            self._session.send_flow(link, drain=flow.drain)

    def on_disposition(self, fields: Composite) -> None:
        first = p.required(fields, p.DISPOSITION_FIRST, "first")
        last = fields.number(p.DISPOSITION_LAST, first) & p.SERIAL
        settled, state = fields.flag(p.DISPOSITION_SETTLED), fields.inner(p.DISPOSITION_STATE)
        if not settled:
            if state is None or state.kind == d.RECEIVED:
                return
            self._session.send(p.disposition(False, first, last, True, typed.NULL))
        result, reason = self._result_of(state)
        for delivery_id in self._sent_among(first, last):
            self._resolve(self._sent.pop(delivery_id), result, reason)
        self._send_all()

    def go_on(self) -> None:
        self._send_all()
        if self.room(1):
            self._author.ready()

    def refused(self, error: AmqpError) -> None:
        self.close()
        self._author.refused(error.code, error.reason)

    def _send_all(self) -> None:
        while self._linkless and (outlet := self._outlet_for(self._linkless[0].key)) is not None:
            outlet.users += 1
            self._linkless[0].outlet = outlet
            self._unsent.append(self._linkless.popleft())
        while self._unsent and self._session.windows.has_room:
            outlet = self._unsent[0].outlet
            if outlet is None or not outlet.link.credit:
                break
            self._send(self._unsent.popleft(), outlet)
        self._watch_credit()

    def _send(self, publish: _Publish, outlet: _Outlet) -> None:
        link, windows, body = outlet.link, self._session.windows, publish.message.body
        lead, inserts = self._sections.lead(publish.message, True, 0), self._sections.inserts
        if 0 < link.most_bytes < len(lead) + len(body) + sum([len(data) for _, data in inserts]):
            self._resolve(publish, UNFIT, f"it is larger than its max-message-size, {link.most_bytes}")
            return
        link.credit -= 1
        link.count = (link.count + 1) & p.SERIAL
        self._sent[windows.next_id] = publish
        if inserts or not windows.send_whole(outlet.prefix, False, lead, body):
            windows.send(Unfinished(outlet.prefix, False, lead, body, inserts, lambda: None))

    def _outlet_for(self, key: str) -> _Outlet | None:
        """None, while another has to go first."""
        session, outlet = self._session, self._outlets.pop(key, None)
        if outlet is not None:
            self._outlets[key] = outlet
            return outlet
        if len(self._outlets) >= session.most_links // 2:  # early, so that a handle is free when it is needed
            idle = next((name for name, each in self._outlets.items() if not each.users), None)
            if idle is not None:
                session.detach(self._outlets.pop(idle).link)
        return self._attach(key) if len(session.links) < session.most_links else None

    def _attach(self, key: str) -> _Outlet:
        target = self._dialect.terminus(d.TARGET, self._exchange, key)
        link = self._session.attach("route", False, p.Terminus(d.SOURCE), target)
        outlet = self._outlets[key] = _Outlet(link, self._session.channel)
        return outlet

    def _sent_among(self, first: int, last: int) -> list[int]:
        span = p.distance(first, last)
        if span >= len(self._sent):
            return [each for each in self._sent if (each - first) & p.SERIAL <= span]
        ids = [each & p.SERIAL for each in range(first, first + span + 1)]
        return [each for each in ids if each in self._sent]

    def _result_of(self, state: Composite | None) -> tuple[int, str]:
        if state is not None and state.kind == d.ACCEPTED:
            return 0, ""
        if state is not None and state.kind == d.RELEASED and self._dialect.has_paths:
            return UNROUTABLE, ""
        if state is None or state.kind != d.REJECTED or not state.has(0):
            return REFUSED, ""
        error = refusal_in(state, 0)
        return UNFIT if error.code == Code.PRECONDITION_FAILED else REFUSED, error.reason

    def _resolve(self, publish: _Publish, result: int, reason: str) -> None:
        self._size_bytes -= publish.message.size_bytes
        if publish.outlet is not None:
            publish.outlet.users -= 1
        publish.done(result, reason)

    def _watch_credit(self) -> None:
        """Nothing else says that the server blocks publishers."""
        outlet = self._unsent[0].outlet if self._unsent else self._first
        if outlet is None or outlet.link.credit:
            self._starved.cancel()
            self._set_blocked(False)
        elif self._starved.at == NEVER and not self._blocked:
            self._starved.after(2 * RETRY_S)

    def _report_starved(self) -> None:
        self._set_blocked(True)

    def _set_blocked(self, blocked: bool) -> None:
        if blocked != self._blocked:
            self._blocked = blocked
            self._on_blocked(_NO_CREDIT if blocked else "")

    def _report_unusable(self) -> None:
        self.refused(AmqpError(Code.NOT_IMPLEMENTED, _NO_KEYS))


class _Listener(Listener):
    def __init__(self, writer: LinkWriter) -> None:
        self._writer = writer

    def attached(self, link: Link) -> None:
        self._writer.attached()

    def on_flow(self, link: Link, flow: p.Flow, fields: Composite) -> None:
        self._writer.on_flow(link, flow)

    def on_disposition(self, fields: Composite) -> None:
        self._writer.on_disposition(fields)

    def go_on(self) -> None:
        self._writer.go_on()

    def refused(self, error: AmqpError) -> None:
        self._writer.refused(error)
