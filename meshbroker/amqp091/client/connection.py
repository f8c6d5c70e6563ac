"""A connection that this node dials: the client's side of the handshake, heartbeats and closing."""

from collections.abc import Callable
from typing import Final

from meshbroker.amqp091.client.channel import MOST_CHANNELS, Channels
from meshbroker.amqp091.peers import LINK_CAPABILITY
from meshbroker.broker.base.clock import Timer
from meshbroker.broker.context import Context
from meshbroker.dialing.dials import Caller, Dialled, Ending
from meshbroker.version import VERSION
from meshbroker.wire.amqp091 import frames
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.amqp091.frames import FRAME_MAX, FRAME_MIN, FrameReader, FrameWriter
from meshbroker.wire.endpoint import HEARTBEAT_S, Handler
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.tables import Table

_CLOSE_WAIT_S: Final = 2.0
_UNSENT_LIMIT_BYTES: Final = 1 << 30
_CAPABILITIES: Final = (
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    LINK_CAPABILITY,
)


class ClientConnection(Handler):
    """The server has `patience_s` for its first word, and then the usual time for the handshake."""

    def __init__(
        self,
        context: Context,
        endpoint: Dialled,
        caller: Caller,
        patience_s: float,
        opened: Callable[["ClientConnection"], None] | None,
    ) -> None:
        self.endpoint = endpoint
        self.caller = caller
        self.on_method: Callable[[m.Method], None] | None = None  # for channel 0, once it is open
        self.writer = FrameWriter(endpoint)
        self.channels = Channels(self.writer, context)
        self._reader = FrameReader(self.writer)
        self._opened = opened
        self._name = f"{caller.purpose()} from {context.name}"
        self._open = False
        self._closing = False
        self._greeted = False
        self._handshake_s = context.limits.handshake_s
        self._timer = Timer(context.clock, self._tick)
        self._timer.after(patience_s)
        endpoint.handler = self
        endpoint.outbox.raw(frames.PROTOCOL_HEADER)

    def receive(self, data: bytes) -> None:
        frame = self._reader
        frame.feed(data)
        try:
            while frame.next():
                self._on_frame(frame.kind, frame.channel, frame.data, frame.start, frame.stop)
        except AmqpError as error:
            if self._greeted:
                self.close(error)
            self.lost("it does not speak AMQP 0-9-1")

    def _on_frame(self, kind: int, channel: int, data: bytes, start: int, stop: int) -> None:
        if channel in self.channels.by_number:
            if not self._closing:
                self.channels.by_number[channel].on_frame(kind, data, start, stop)
            return
        if kind != frames.FRAME_METHOD or channel:
            raise AmqpError(Code.UNEXPECTED_FRAME, f"unexpected frame on channel {channel}")
        method = m.decode(data[start:stop])
        if isinstance(method, m.ConnectionClose):
            self._hang_up(Ending(f"it closed the connection: {method.text}", method.code, True, method.text))
            self.writer.method(0, m.ConnectionCloseOk())
            self.lost("")
        elif self._closing:
            if isinstance(method, m.ConnectionCloseOk):
                self.lost("")
        elif not self._open:
            self._handshake(method)
        elif self.on_method is not None:
            self.on_method(method)

    def close(self, error: AmqpError) -> None:
        if not self._greeted:
            self.lost(str(error))
        elif not self._closing:
            self._hang_up(Ending(str(error), error.code, True))
            self.writer.method(0, m.ConnectionClose(code=error.code, text=error.reply_text))
            self._timer.after(_CLOSE_WAIT_S)

    def _handshake(self, method: m.Method) -> None:
        if isinstance(method, m.ConnectionStart):
            self._greeted = True
            self._timer.after(self._handshake_s)
            objection = self.caller.greeted(method.properties)
            if objection is not None:
                self._hang_up(Ending(objection))
                self.writer.method(0, m.ConnectionClose(code=Code.REPLY_SUCCESS, text="wrong node"))
                self.lost("")
                return
            properties: Table = {
                "product": "meshbroker",
                "version": VERSION,
                "connection_name": self._name,
                "capabilities": dict.fromkeys(_CAPABILITIES, True),
            }
            mechanism, response = self.caller.credentials(self.endpoint.url)
            self.writer.method(
                0, m.ConnectionStartOk(properties=properties, mechanism=mechanism, response=response)
            )
        elif isinstance(method, m.ConnectionTune) and self._greeted:
            frame_max = self.writer.frame_max = max(FRAME_MIN, min(method.frame_max or FRAME_MAX, FRAME_MAX))
            self.channels.limit = method.channel_max or MOST_CHANNELS
            tuned = m.ConnectionTuneOk(
                channel_max=method.channel_max, frame_max=frame_max, heartbeat=HEARTBEAT_S
            )
            self.writer.method(0, tuned)
            self.writer.method(0, m.ConnectionOpen(vhost=self.endpoint.url.vhost))
        elif isinstance(method, m.ConnectionOpenOk) and self._greeted:
            self._open = True
            self._timer.after(HEARTBEAT_S / 2)
            if self._opened is not None:
                self._opened(self)
        else:
            raise AmqpError(Code.COMMAND_INVALID, f"unexpected {method.NAME} in the handshake")

    def _tick(self) -> None:
        if self._closing or not self._open:
            self._give_up("no answer")
        elif self.endpoint.outbox.unsent_bytes > _UNSENT_LIMIT_BYTES:
            self.lost("it does not read what this node sends")
        elif self.endpoint.pulse(frames.HEARTBEAT):
            self._timer.after(HEARTBEAT_S / 2)
        else:
            self._give_up(f"silent for {2 * HEARTBEAT_S} s")

    def _give_up(self, reason: str) -> None:
        self.endpoint.unanswered = True
        self.lost(reason)

    def _hang_up(self, ending: Ending) -> None:
        if not self._closing:
            self._closing = True
            self.caller.ended(ending)

    def lost(self, reason: str) -> None:
        self._hang_up(Ending(reason))
        self._timer.cancel()
        self.endpoint.finish()
