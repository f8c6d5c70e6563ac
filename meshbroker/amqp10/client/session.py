"""The client's side of a session. It serves one reader or writer, and ends with any of its links."""

from typing import Final

from meshbroker.amqp10.client.refusals import refusal_in
from meshbroker.amqp10.windows import WINDOW, Windows
from meshbroker.broker.context import Context
from meshbroker.wire.amqp10 import performatives as p
from meshbroker.wire.amqp10.errors import ILLEGAL_STATE, UNATTACHED_HANDLE, Fault
from meshbroker.wire.amqp10.frames import FrameWriter
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values.descriptors import Composite
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.typed import boolean

MOST_LINKS: Final = 128
_MOST_SESSIONS: Final = 16  # all but one wait for the server to agree that they have ended


class Link:
    def __init__(self, request: p.Attach) -> None:
        self.request = request
        self.attached = False  # at both ends
        self.leaving = False
        self.count = 0  # of deliveries
        self.credit = 0
        self.most_bytes = 0  # of a message, if the server has a limit


class Listener:
    """Whoever has a session."""

    def attached(self, link: Link) -> None:
        raise NotImplementedError

    def on_flow(self, link: Link, flow: p.Flow, fields: Composite) -> None:
        raise NotImplementedError

    def on_transfer(self, transfer: Composite, stop: int) -> None:
        raise Fault(ILLEGAL_STATE, "a transfer has come from a link's receiver")

    def on_disposition(self, fields: Composite) -> None:
        """Of the server as a receiver."""

    def go_on(self) -> None:
        """There may be room for another link, or another delivery."""

    def refused(self, error: AmqpError) -> None:
        """The server has ended the session. A lost connection is for its caller to pass on."""
        raise NotImplementedError


class Sessions:
    """Those of one connection."""

    def __init__(self, writer: FrameWriter, context: Context) -> None:
        self.writer = writer
        self.context = context
        self.round_trip_s = 0.0
        self.by_channel: dict[int, Session] = {}
        self._by_their_channel: dict[int, Session] = {}

    def add(self, session: "Session") -> int:
        channel = min(set(range(len(self.by_channel) + 1)) - set(self.by_channel))
        self.by_channel[channel] = session
        return channel

    def on_frame(self, their_channel: int, fields: Composite, stop: int) -> None:
        session = self._by_their_channel.get(their_channel)
        if session is None and fields.kind == d.BEGIN:
            self._on_begin(their_channel, fields)
            return
        if session is None or not d.ATTACH <= fields.kind <= d.END:
            raise Fault(ILLEGAL_STATE, f"unexpected frame on channel {their_channel}")
        if fields.kind == d.END:
            del self._by_their_channel[their_channel], self.by_channel[session.channel]
        session.on_frame(fields, stop)

    def _on_begin(self, their_channel: int, fields: Composite) -> None:
        session = self.by_channel.get(fields.number(0))
        if session is None or session.begun:
            raise Fault(ILLEGAL_STATE, "a begin answers none of this node's")
        if len(self.by_channel) > _MOST_SESSIONS:
            raise AmqpError(Code.RESOURCE_ERROR, "it does not answer the end of a session")
        self._by_their_channel[their_channel] = session
        session.on_begin(fields)


class Session:
    """Requests go out without waiting for each other. Once it is not `open`, what is sent is dropped."""

    def __init__(self, sessions: Sessions, listener: Listener) -> None:
        self.channel: int = sessions.add(self)
        self.windows = Windows(sessions.writer, self.channel)
        self.open = True
        self.begun = False
        self.links: dict[int, Link] = {}  # by handle, until both ends have detached
        self.most_links = 1
        self._sessions = sessions
        self._listener = listener
        self._by_their_handle: dict[int, Link] = {}
        self._began_at = sessions.context.clock.now
        self.send(p.begin(-1, WINDOW, MOST_LINKS - 1))

    def send(self, performative: bytes) -> None:
        if self.open:
            self._sessions.writer.send(self.channel, performative)

    def attach(self, name: str, receiver: bool, source: p.Terminus, target: p.Terminus) -> Link:
        """Its name is new each time, or a server might take it for a link to resume."""
        handle = min(set(range(len(self.links) + 1)) - set(self.links))
        request = p.Attach(f"{name}-{self._sessions.context.token()}", handle, receiver)
        request.settle_mode, request.source, request.target = p.UNSETTLED, source, target
        self.send(request.encode())
        link = self.links[handle] = Link(request)
        return link

    def detach(self, link: Link) -> None:
        link.leaving = True
        self.send(p.detach(link.request.handle, True, None))

    def send_flow(self, link: Link, drain: bool = False, echo: bool = False) -> None:
        if self.open:
            fields = p.link_flow(link.request.handle, link.count, link.credit, -1, drain)
            self.windows.send_flow([*fields, boolean(echo)])

    def go_on(self) -> None:
        if self.open:
            self.windows.go_on()
            self._listener.go_on()

    def close(self) -> None:
        """The listener hears no more."""
        self.send(p.end(None))
        self.open = False
        self.windows.abort()

    def on_begin(self, fields: Composite) -> None:
        self.begun = True
        self.windows.begun(fields)
        self.most_links = min(fields.number(4, p.SERIAL) + 1, MOST_LINKS)
        self._sessions.round_trip_s = self._sessions.context.clock.now - self._began_at

    def on_frame(self, fields: Composite, stop: int) -> None:
        if not self.open:
            return
        kind = fields.kind
        if kind == d.TRANSFER:
            self.windows.on_transfer()
            if not self._link(fields.number(p.TRANSFER_HANDLE)).attached:
                raise Fault(ILLEGAL_STATE, "a transfer has come on a link that was refused")
            self._listener.on_transfer(fields, stop)
        elif kind == d.DISPOSITION:
            if fields.flag(p.DISPOSITION_RECEIVER):
                self._listener.on_disposition(fields)
        elif kind == d.FLOW:
            self._on_flow(fields)
        elif kind == d.ATTACH:
            self._on_attach(p.read_attach(fields))
        elif kind == d.DETACH:
            self._on_detach(fields)
        else:
            self._refuse(refusal_in(fields, 0))

    def _link(self, their_handle: int) -> Link:
        link = self._by_their_handle.get(their_handle)
        if link is None:
            raise Fault(UNATTACHED_HANDLE, f"no link has the handle {their_handle}")
        return link

    def _on_flow(self, fields: Composite) -> None:
        flow = p.Flow(fields)
        self.windows.on_flow(flow)
        if flow.handle >= 0:
            link = self._link(flow.handle)
            if link.attached and not link.leaving:
                self._listener.on_flow(link, flow, fields)
        elif flow.echo:
            self.windows.send_flow([])
        self.go_on()

    def _on_attach(self, answer: p.Attach) -> None:
        link = next((each for each in self.links.values() if each.request.name == answer.name), None)
        if link is None or answer.handle in self._by_their_handle or link in self._by_their_handle.values():
            raise Fault(ILLEGAL_STATE, "an attach answers none of this node's")
        self._by_their_handle[answer.handle] = link
        receives = link.request.receiver
        if (answer.source if receives else answer.target) is None:
            return  # the detach that follows says why
        if receives and answer.settle_mode == p.SETTLED:
            self._refuse(AmqpError(Code.NOT_IMPLEMENTED, "it would not wait for messages to be accepted"))
            return
        link.attached, link.most_bytes = True, answer.most_bytes
        link.count = answer.delivery_count if receives else 0
        self._listener.attached(link)

    def _on_detach(self, fields: Composite) -> None:
        link = self._link(fields.number(0))
        del self._by_their_handle[fields.number(0)], self.links[link.request.handle]
        if link.leaving:
            self.go_on()
        else:
            self.detach(link)
            self._refuse(refusal_in(fields, 2))

    def _refuse(self, error: AmqpError) -> None:
        self.close()
        self._listener.refused(error)
