"""A connection that this node dials: the client's side of the handshake, heartbeats and closing."""

from typing import Final

from meshbroker.amqp091.client.channel import MOST_CHANNELS, Channels
from meshbroker.amqp091.peers import LINK_CAPABILITY
from meshbroker.broker.base.clock import Timer
from meshbroker.broker.broker import Broker
from meshbroker.config.settings import Url
from meshbroker.version import VERSION
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.endpoint import Endpoint
from meshbroker.wire.outbox import FRAME_MAX, FRAME_METHOD, FRAME_MIN, PROTOCOL_HEADER
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import to_bytes
from meshbroker.wire.values.tables import Table

HEARTBEAT_S: Final = 5
_BULK_BYTES: Final = 512
_STREAM_S: Final = 2.0
_CLOSE_WAIT_S: Final = 2.0
_UNSENT_LIMIT_BYTES: Final = 1 << 30
_CAPABILITIES: Final = (
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    LINK_CAPABILITY,
)


class Caller:
    """Whoever has an outbound connection."""

    def purpose(self) -> str:
        """For the name that the server shows."""
        return "link"

    def greeted(self, server: Table) -> str | None:
        """Look at the server's properties before any password is sent. Return why not to go on."""
        raise NotImplementedError

    def credentials(self, url: Url) -> tuple[str, bytes]:
        """A login mechanism and its response."""
        return ("EXTERNAL", b"") if url.external else ("PLAIN", to_bytes(f"\0{url.user}\0{url.password}"))

    def opened(self, connection: "Outbound") -> None:
        raise NotImplementedError

    def handle(self, method: m.Method) -> None:
        """A method on channel 0."""
        raise NotImplementedError

    def ended(self, reason: str, goodbye: bool) -> None:
        """Called once. With `goodbye`, what is sent from this call still reaches the server."""
        raise NotImplementedError


class Outbound(Endpoint):
    """The server has `patience_s` for its first word, and then the usual time for the handshake."""

    def __init__(
        self, caller: Caller, url: Url, broker: Broker, patience_s: float, attention: list[Endpoint]
    ) -> None:
        super().__init__(attention)
        self.url = url
        self.busy_at = 0.0  # when more arrived than heartbeats and small talk
        self.streamed_at = 0.0  # when that had last gone on for a while
        self._busy_since = 0.0
        self._clock = broker.clock
        self.channels = Channels(self.outbox, broker.clock, broker.settings.limits.max_message_bytes)
        self._caller = caller
        self._name = f"{caller.purpose()} from {broker.name}"
        self._open = False
        self._closing = False
        self._greeted = False
        self._handshake_s: float = broker.settings.limits.handshake_s
        self._timer = Timer(broker.clock, self._tick)
        self._timer.after(patience_s)
        self.outbox.raw(PROTOCOL_HEADER)

    def receive(self, data: bytes) -> None:
        if len(data) >= _BULK_BYTES:
            self._note_bulk()
        try:
            self.split_frames(data)
        except AmqpError as error:
            if self._greeted:
                self.close(error)
            self._end("it does not speak AMQP 0-9-1")

    def on_frame(self, kind: int, channel: int, data: bytes, start: int, stop: int) -> None:
        if channel in self.channels.by_number:
            if not self._closing:
                self.channels.by_number[channel].on_frame(kind, data, start, stop)
            return
        if kind != FRAME_METHOD or channel:
            raise AmqpError(Code.UNEXPECTED_FRAME, f"unexpected frame on channel {channel}")
        method = m.decode(data[start:stop])
        if isinstance(method, m.ConnectionClose):
            self._hang_up(f"it closed the connection: {method.text}", True)
            self.outbox.method(0, m.ConnectionCloseOk())
            self._end("")
        elif self._closing:
            if isinstance(method, m.ConnectionCloseOk):
                self._end("")
        elif self._open:
            self._caller.handle(method)
        else:
            self._handshake(method)

    def hand_over(self, caller: Caller) -> None:
        self._caller = caller

    def lost(self, reason: str) -> None:
        self._end(reason)
        self.outbox.abandon()

    def close(self, error: AmqpError) -> None:
        if not self._greeted:
            self._end(str(error))
        elif not self._closing:
            self._hang_up(str(error), True)
            self.outbox.method(0, m.ConnectionClose(code=error.code, text=error.reply_text))
            self._timer.after(_CLOSE_WAIT_S)

    def _note_bulk(self) -> None:
        now = self._clock.now
        if now > self.busy_at + _STREAM_S:
            self._busy_since = now
        elif now > self._busy_since + _STREAM_S:
            self.streamed_at = now
        self.busy_at = now

    def _handshake(self, method: m.Method) -> None:
        if isinstance(method, m.ConnectionStart):
            self._greeted = True
            self._timer.after(self._handshake_s)
            objection = self._caller.greeted(method.properties)
            if objection is not None:
                self._hang_up(objection, False)
                self.outbox.method(0, m.ConnectionClose(code=Code.REPLY_SUCCESS, text="wrong node"))
                self._end("")
                return
            properties: Table = {
                "product": "meshbroker",
                "version": VERSION,
                "connection_name": self._name,
                "capabilities": dict.fromkeys(_CAPABILITIES, True),
            }
            mechanism, response = self._caller.credentials(self.url)
            self.outbox.method(
                0, m.ConnectionStartOk(properties=properties, mechanism=mechanism, response=response)
            )
        elif isinstance(method, m.ConnectionTune) and self._greeted:
            frame_max = self.outbox.frame_max = max(FRAME_MIN, min(method.frame_max or FRAME_MAX, FRAME_MAX))
            self.channels.limit = method.channel_max or MOST_CHANNELS
            tuned = m.ConnectionTuneOk(
                channel_max=method.channel_max, frame_max=frame_max, heartbeat=HEARTBEAT_S
            )
            self.outbox.method(0, tuned)
            self.outbox.method(0, m.ConnectionOpen(vhost=self.url.vhost))
        elif isinstance(method, m.ConnectionOpenOk) and self._greeted:
            self._open = True
            self._timer.after(HEARTBEAT_S / 2)
            self._caller.opened(self)
        else:
            raise AmqpError(Code.COMMAND_INVALID, f"unexpected {method.NAME} in the handshake")

    def _tick(self) -> None:
        if self._closing or not self._open:
            self._end("no answer")
        elif self.outbox.unsent_bytes > _UNSENT_LIMIT_BYTES:
            self._end("it does not read what this node sends")
        elif self.pulse():
            self._timer.after(HEARTBEAT_S / 2)
        else:
            self._end(f"silent for {2 * HEARTBEAT_S} s")

    def _hang_up(self, reason: str, goodbye: bool) -> None:
        if not self._closing:
            self._closing = True
            self._caller.ended(reason, goodbye)

    def _end(self, reason: str) -> None:
        self._hang_up(reason, False)
        self._timer.cancel()
        self.finish()
