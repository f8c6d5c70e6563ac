"""A client's connection: its life, its heartbeat, and the way to its sessions."""

from collections.abc import Callable
from functools import partial
from typing import Final

from meshbroker.amqp10.server import opening
from meshbroker.amqp10.server.attaching import link_for
from meshbroker.amqp10.server.coordinator import LinkTransaction
from meshbroker.amqp10.server.management import Replies
from meshbroker.amqp10.server.receiving import Blocking
from meshbroker.amqp10.server.registry import SOLE_CONNECTION, Registry
from meshbroker.amqp10.server.sasl import Sasl
from meshbroker.amqp10.server.session import Session
from meshbroker.broker.base.clock import Timer
from meshbroker.log import log
from meshbroker.operations.actor import Actor
from meshbroker.operations.clients import Client, ClientChannel, Clients
from meshbroker.operations.framed import CLOSE_WAIT_S, FramedClient
from meshbroker.wire.amqp10 import frames
from meshbroker.wire.amqp10 import performatives as p
from meshbroker.wire.amqp10.errors import ILLEGAL_STATE, INVALID_FIELD, Fault
from meshbroker.wire.amqp10.frames import AMQP_HEADER, HEARTBEAT, SASL_HEADER, FrameReader, FrameWriter
from meshbroker.wire.endpoint import Accepted
from meshbroker.wire.memory import Holding
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values.descriptors import Composite
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.tables import Table

_PULSE_S: Final = opening.IDLE_LIMIT_S / 4
_LEAST_IDLE_MS: Final = 100


def protocols(clients: Clients) -> dict[bytes, Callable[[int, Accepted], Client]]:
    registry = Registry()
    return {each: partial(Connection, clients, registry, each) for each in (SASL_HEADER, AMQP_HEADER)}


class Connection(FramedClient):
    def __init__(
        self, clients: Clients, registry: Registry, greeting: bytes, client_id: int, endpoint: Accepted
    ) -> None:
        reader = FrameReader(endpoint)
        super().__init__(clients, client_id, endpoint, reader)
        self.registry = registry
        self.writer = FrameWriter(endpoint)
        self.container = ""
        self.sessions: dict[int, Session] = {}
        self.cramped: dict[Session, None] = {}  # those that may be waiting for the outbox
        self.transactions: dict[bytes, LinkTransaction] = {}
        self.replies: dict[Replies, None] = {}  # its links for the answers of management
        self.fixtures = Holding(self.context.memory)  # sessions, links and transactions
        self.blocking: Blocking = Blocking(self)
        self._frames = reader
        self._greeting = greeting
        self._expected = frames.SASL  # the kind of frame
        self._actor: Actor | None = None
        self._opened = False  # whether the node has sent its open
        self._close_asked = False  # the client has, and its sessions may have yet to catch up
        self._owed_close = b""
        self._keep_alive_s = 0.0
        self._keep_alive = Timer(self.context.clock, self._send_heartbeat)
        self._sasl: Sasl = Sasl(self, self.writer, self._logged_in)
        if greeting == SASL_HEADER:
            self._sasl.start()
        else:
            self._sasl.skip()

    @property
    def held_up(self) -> bool:
        return super().held_up or self.blocking.overrun

    def details(self) -> Table:
        return {
            "protocol": "AMQP 1-0",
            "state": "blocked" if self.blocking.links else "running",
            "container_id": self.container,
            "channels": len(self.sessions),
            "channel_max": opening.CHANNEL_MAX,
            "frame_max": min(self.writer.frame_max, frames.FRAME_MAX),
            "timeout": opening.IDLE_LIMIT_S,
            "auth_mechanism": self._sasl.login.mechanism,
        }

    def open_channels(self) -> list[ClientChannel]:
        return list(self.sessions.values())

    def review_consumers(self) -> None:
        for session in list(self.sessions.values()):
            for link in list(session.links.values()):
                session.attempt(link, link.review_access)

    def on_frame(self, kind: int, channel: int, data: bytes, start: int, stop: int) -> None:
        if kind != self._expected:
            raise AmqpError(Code.FRAME_ERROR, f"a frame of type {kind} is out of turn")
        session = self.sessions.get(channel)
        try:
            if kind == frames.PROTOCOL_HEADER:
                self._on_header(data[start:stop])
                return
            fields = Composite(data, start, stop)
            self.context.clock.steps += 1 + fields.count // 16
            if kind == frames.SASL:
                self._sasl.on_frame(fields)
            elif session is not None and d.ATTACH <= fields.kind <= d.END and not self._close_asked:
                session.on_frame(fields, start, stop)
            else:
                self._on_other_frame(channel, fields)
        except AmqpError as error:
            self.close(error)

    def written(self) -> None:
        if self.cramped:
            for session in list(self.cramped):
                session.go_on()
        if not self.outbox.full:
            self.turns.review()

    def close(self, error: AmqpError) -> None:
        if self.closing:
            return
        if error.code != Code.CONNECTION_FORCED:
            log.warning("closing the connection from %s: %s", self.endpoint.address, error.reason)
        if self._expected != frames.AMQP:
            self.end("")
            return
        if not self._opened:
            self._send_open(refuses=True)
        self._wind_up(error)

    def caught_up(self) -> None:
        """A session has worked through frames that it held."""
        self.endpoint.ask_attention()
        if self._close_asked and not self.closing and not self.held.size_bytes:
            self._wind_up(None)

    def tick(self) -> None:
        if self._owed_close:  # the store is slow or full, and closing must not hang
            self._say_close()
        elif self.closing:
            self.end("")
        elif self.vhost is None:
            super().tick()
        elif self.pulse(HEARTBEAT):
            self.timer.after(_PULSE_S)
        else:
            silence = f"nothing has come for {opening.IDLE_LIMIT_S} s"
            self.writer.send(0, p.close(AmqpError(Code.RESOURCE_ERROR, f"idle timeout: {silence}")))
            self.end(silence)

    def ended(self) -> None:
        self._release()
        self._keep_alive.cancel()
        self._owed_close = b""
        self.sessions.clear()
        self.fixtures.close()
        super().ended()

    def _logged_in(self) -> None:
        if self._greeting == AMQP_HEADER:
            self._on_header(AMQP_HEADER)
        else:
            self._expected, self._frames.expects_header = frames.PROTOCOL_HEADER, True

    def _on_header(self, header: bytes) -> None:
        self.outbox.raw(AMQP_HEADER)
        if header != AMQP_HEADER:
            raise AmqpError(Code.FRAME_ERROR, "what follows its login is not the header of AMQP 1.0")
        self._expected, self._frames.frame_max = frames.AMQP, frames.FRAME_MAX

    def _on_other_frame(self, channel: int, fields: Composite) -> None:
        """Any but one for a session that has begun."""
        kind, actor = fields.kind, self._actor
        if kind == d.CLOSE and self._opened:
            self._close_asked = True
            if self.closing and not self._owed_close:
                self.end("")
            self.caught_up()
        elif self.closing or self._close_asked:
            return
        elif actor is None and kind == d.OPEN:
            self._open(p.read_open(fields))
        elif actor is not None and kind == d.BEGIN:
            self._begin(actor, channel, fields)
        elif d.OPEN <= kind <= d.CLOSE:
            expected = "an open frame" if actor is None else f"a begin frame on channel {channel}"
            raise Fault(ILLEGAL_STATE, f"expected {expected}")
        else:
            raise AmqpError(Code.SYNTAX_ERROR, "a frame holds no performative")

    def _open(self, theirs: p.Open) -> None:
        if theirs.frame_max < frames.FRAME_MIN:
            raise Fault(INVALID_FIELD, f"max-frame-size is {theirs.frame_max}, less than {frames.FRAME_MIN}")
        if 0 < theirs.idle_ms < _LEAST_IDLE_MS:
            raise Fault(INVALID_FIELD, f"idle-time-out is {theirs.idle_ms} ms, less than {_LEAST_IDLE_MS}")
        name, login = opening.vhost_in(theirs), self._sasl.login
        self.writer.frame_max, self.properties = theirs.frame_max, opening.properties_in(theirs)
        login.confirm()
        self.permit(login.user, name)
        self.registry.enter(name, theirs.container, SOLE_CONNECTION in theirs.desired)
        vhost = self.vhost = self.clients.vhosts[name]
        self.container, self._actor = theirs.container, Actor(vhost, self.access, self.id)
        self._send_open(refuses=False)
        self.timer.after(_PULSE_S)
        if theirs.idle_ms:
            self._keep_alive_s = theirs.idle_ms / 5000  # two of these make the longest silence
            self._keep_alive.after(self._keep_alive_s)
        log.debug("%s logged in from %s", self.access.user, self.endpoint.address)

    def _send_open(self, refuses: bool) -> None:
        self._opened = True
        self.writer.send(0, opening.answer(self.clients, refuses).encode())

    def _begin(self, actor: Actor, channel: int, fields: Composite) -> None:
        if channel > opening.CHANNEL_MAX:
            raise AmqpError(Code.FRAME_ERROR, f"channel {channel} is past channel-max, {opening.CHANNEL_MAX}")
        if channel in self.sessions or fields.has(0):
            raise Fault(ILLEGAL_STATE, f"the begin frame on channel {channel} is no first one")
        self.sessions[channel] = Session(self, actor, channel, fields, link_for)

    def _send_heartbeat(self) -> None:
        self.endpoint.keep_alive(HEARTBEAT)
        self._keep_alive.after(self._keep_alive_s)

    def _wind_up(self, error: AmqpError | None) -> None:
        """What it has sent and settled is stored first, or it would send again what is about to be."""
        self.closing = True
        self._release()
        self._owed_close = p.close(error)
        self.timer.after(CLOSE_WAIT_S)
        journal = self.context.journal
        if journal.settled or not self.sessions:
            self._say_close()
        else:
            journal.when_committed(journal.ticket, self._say_close)

    def _say_close(self) -> None:
        close, self._owed_close = self._owed_close, b""
        if close:
            for session in self.sessions.values():
                session.verdicts.close()
            self.sessions.clear()
            self._keep_alive.cancel()
            self.writer.send(0, close)
            self.timer.after(CLOSE_WAIT_S)
            if self._close_asked:
                self.end("")

    def _release(self) -> None:
        self._sasl.login.applicant.waiting = False
        actor, self._actor = self._actor, None
        if actor is None:
            return
        if not actor.vhost.stopping:
            self.context.clock.run_soon()
        for session in self.sessions.values():
            session.release()
        self.blocking.release()
        self.registry.leave(actor.vhost.name, self.container)
        actor.vhost.delete_queues_of(self.id)
