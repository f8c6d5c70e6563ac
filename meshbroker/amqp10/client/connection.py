"""A connection that this node dials: the client's side of SASL, of opening and of closing."""

from collections.abc import Callable
from typing import Final

from meshbroker.amqp10.client.dialect import Dialect
from meshbroker.amqp10.client.refusals import refusal_in
from meshbroker.amqp10.client.remote import LinkRemote
from meshbroker.amqp10.client.session import Sessions
from meshbroker.broker.base.clock import Timer
from meshbroker.broker.context import Context
from meshbroker.dialing.connection import DialledConnection
from meshbroker.dialing.dials import Caller, Dialled, Ending
from meshbroker.dialing.remote import Remote
from meshbroker.version import VERSION
from meshbroker.wire.amqp10 import frames
from meshbroker.wire.amqp10 import performatives as p
from meshbroker.wire.amqp10.errors import ILLEGAL_STATE, INVALID_FIELD, Fault
from meshbroker.wire.amqp10.frames import AMQP_HEADER, HEARTBEAT, SASL_HEADER, FrameReader, FrameWriter
from meshbroker.wire.endpoint import HEARTBEAT_S
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values import typed
from meshbroker.wire.values.descriptors import Composite
from meshbroker.wire.values.errors import AmqpError, Code, shortened
from meshbroker.wire.values.tables import Table

_CLOSE_FOLLOWS: Final = "amqp:connection-establishment-failed"
_WRONG_LOGIN: Final = 1  # a SASL outcome
_LEAST_KEEP_ALIVE_S: Final = 0.02


class ClientConnection(DialledConnection):
    def __init__(
        self,
        context: Context,
        endpoint: Dialled,
        caller: Caller,
        patience_s: float,
        dialect: Dialect,
        opened: Callable[[Remote], None],
    ) -> None:
        super().__init__(context, endpoint, caller, patience_s, HEARTBEAT)
        self._dialect = dialect
        self._opened = opened
        self._writer = FrameWriter(endpoint)
        self._reader = FrameReader(endpoint)
        self._sessions = Sessions(self._writer, context)
        self._expected = d.SASL_MECHANISMS  # until it is open
        self._logged_in = False
        self._keep_alive_s = 0.0
        self._keep_alive = Timer(context.clock, self._send_heartbeat)
        self._reader.expects_header = True
        endpoint.outbox.raw(SASL_HEADER)

    def receive(self, data: bytes) -> None:
        frame = self._reader
        frame.feed(data)
        try:
            while frame.next():
                self._on_frame(frame.kind, frame.channel, frame.data, frame.start, frame.stop)
        except AmqpError as error:
            self.close(error)
            self.lost("")

    def written(self) -> None:
        for session in list(self._sessions.by_channel.values()):
            session.go_on()

    def say_close(self, error: AmqpError) -> None:
        if self._logged_in:
            self._writer.send(0, p.close(None if error.code == Code.CONNECTION_FORCED else error))
        else:
            self.lost("")

    def lost(self, reason: str) -> None:
        if self._logged_in and not self.open and not self.endpoint.unanswered:  # RabbitMQ does not say why
            reason += ", after the login; check that the user may use the URL's virtual host"
        super().lost(reason)

    def hang_up(self, ending: Ending) -> None:
        self._keep_alive.cancel()
        super().hang_up(ending)

    def _on_frame(self, kind: int, channel: int, data: bytes, start: int, stop: int) -> None:
        if kind == frames.PROTOCOL_HEADER:
            self._on_header(data[start:stop])
            return
        if kind != (frames.AMQP if self._logged_in else frames.SASL):
            raise AmqpError(Code.FRAME_ERROR, f"a frame of type {kind} is out of turn")
        fields = Composite(data, start, stop)
        if fields.kind == d.CLOSE:
            self._on_close(refusal_in(fields, 0))
        elif self.closing:
            return
        elif self.open:
            self._sessions.on_frame(channel, fields, stop)
        elif fields.kind != self._expected:
            raise Fault(ILLEGAL_STATE, "a frame is out of turn in the handshake")
        elif fields.kind == d.SASL_MECHANISMS:
            self._log_in(fields.texts(0))
        elif fields.kind == d.SASL_OUTCOME:
            self._on_outcome(fields.number(0))
        else:
            self._on_open(p.read_open(fields))

    def _on_header(self, header: bytes) -> None:
        if header == (AMQP_HEADER if self._logged_in else SASL_HEADER):
            self.mark_greeted()
        elif header == AMQP_HEADER:
            self.lost("it takes no login, and a route always logs in; turn on SASL there")
        else:
            self.lost("it does not speak AMQP 1.0")

    def _log_in(self, offered: list[str]) -> None:
        mechanism, response = self.caller.credentials(self.endpoint.url)
        if mechanism not in offered:
            self._turned_away(f"it offers no {mechanism} login, only {shortened(' '.join(offered))!r}")
            return
        self._expected = d.SASL_OUTCOME
        init = typed.composite(d.SASL_INIT, [typed.symbol(mechanism), typed.binary(response)])
        self._writer.send(0, init, frames.SASL)

    def _on_outcome(self, code: int) -> None:
        if code == _WRONG_LOGIN:
            self._turned_away("it refused the login; check the user and the password, or the certificate")
        elif code:
            self.lost(f"it could not check the login (SASL outcome {code})")
        else:
            self._logged_in = self._reader.expects_header = True
            self._expected, self._reader.frame_max = d.OPEN, frames.FRAME_MAX
            self.endpoint.outbox.raw(AMQP_HEADER)
            self._writer.send(0, self._our_open().encode())

    def _turned_away(self, reason: str) -> None:
        self.hang_up(Ending(reason, Code.ACCESS_REFUSED))
        self.lost("")

    def _our_open(self) -> p.Open:
        ours = p.Open(self.name[:100])  # it must fit the smallest frame
        ours.hostname = self._dialect.hostname(self.endpoint.url)
        ours.frame_max, ours.idle_ms = frames.FRAME_MAX, HEARTBEAT_S * 1000
        said = {"product": "meshbroker", "version": VERSION, "connection_name": ours.container}
        ours.properties = {name: typed.string(value) for name, value in said.items()}
        return ours

    def _on_open(self, theirs: p.Open) -> None:
        if theirs.frame_max < frames.FRAME_MIN:
            raise Fault(INVALID_FIELD, f"max-frame-size is {theirs.frame_max}, less than {frames.FRAME_MIN}")
        self._writer.frame_max = theirs.frame_max
        texts = {name: raw for name, raw in theirs.properties.items() if typed.is_text(raw[0])}
        server: Table = {name: typed.decode(raw) for name, raw in texts.items()}
        objection = self.caller.greeted(server)
        if not self._dialect.learn(self.endpoint.url, server):
            objection = "it names virtual hosts in another way, which the next try will use"
        if objection is not None:
            self.hang_up(Ending(objection))
            self._writer.send(0, p.close(None))
            self.lost("")
        elif _CLOSE_FOLLOWS not in theirs.properties:
            self.mark_open()
            if theirs.idle_ms:  # two of these make the longest silence
                self._keep_alive_s = max(theirs.idle_ms / 5000, _LEAST_KEEP_ALIVE_S)
                self._keep_alive.after(self._keep_alive_s)
            self._opened(LinkRemote(self._sessions, self._dialect, self.endpoint.url))

    def _on_close(self, error: AmqpError) -> None:
        if not self.closing:
            self.hang_up(Ending(f"it closed the connection: {error.reason}", error.code, True, error.reason))
            self._writer.send(0, p.close(None))
        self.lost("")

    def _send_heartbeat(self) -> None:
        self.endpoint.keep_alive(HEARTBEAT)
        self._keep_alive.after(self._keep_alive_s)
