"""A connection that this node dials: the client's side of the handshake, heartbeats and closing."""

from collections.abc import Callable
from typing import Final

from meshbroker.amqp091.client.channel import MOST_CHANNELS, Channels
from meshbroker.amqp091.peers import LINK_CAPABILITY
from meshbroker.broker.context import Context
from meshbroker.dialing.connection import DialledConnection
from meshbroker.dialing.dials import Caller, Dialled, Ending
from meshbroker.version import VERSION
from meshbroker.wire.amqp091 import frames
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.amqp091.frames import FRAME_MAX, FRAME_MIN, FrameReader, FrameWriter
from meshbroker.wire.endpoint import HEARTBEAT_S
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.tables import Table

_CAPABILITIES: Final = (
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    LINK_CAPABILITY,
)


class ClientConnection(DialledConnection):
    def __init__(
        self,
        context: Context,
        endpoint: Dialled,
        caller: Caller,
        patience_s: float,
        opened: Callable[["ClientConnection"], None] | None,
    ) -> None:
        super().__init__(context, endpoint, caller, patience_s, frames.HEARTBEAT)
        self.on_method: Callable[[m.Method], None] | None = None  # for channel 0, once it is open
        self.writer = FrameWriter(endpoint)
        self.channels = Channels(self.writer, context)
        self._reader = FrameReader(self.writer)
        self._opened = opened
        endpoint.outbox.raw(frames.PROTOCOL_HEADER)

    def receive(self, data: bytes) -> None:
        frame = self._reader
        frame.feed(data)
        try:
            while frame.next():
                self._on_frame(frame.kind, frame.channel, frame.data, frame.start, frame.stop)
        except AmqpError as error:
            if self.greeted:
                self.close(error)
            self.lost("it does not speak AMQP 0-9-1")

    def _on_frame(self, kind: int, channel: int, data: bytes, start: int, stop: int) -> None:
        if channel in self.channels.by_number:
            if not self.closing:
                self.channels.by_number[channel].on_frame(kind, data, start, stop)
            return
        if kind != frames.FRAME_METHOD or channel:
            raise AmqpError(Code.UNEXPECTED_FRAME, f"unexpected frame on channel {channel}")
        method = m.decode(data[start:stop])
        if isinstance(method, m.ConnectionClose):
            self.hang_up(Ending(f"it closed the connection: {method.text}", method.code, True, method.text))
            self.writer.method(0, m.ConnectionCloseOk())
            self.lost("")
        elif self.closing:
            if isinstance(method, m.ConnectionCloseOk):
                self.lost("")
        elif not self.open:
            self._handshake(method)
        elif self.on_method is not None:
            self.on_method(method)

    def say_close(self, error: AmqpError) -> None:
        self.writer.method(0, m.ConnectionClose(code=error.code, text=error.reply_text))

    def _handshake(self, method: m.Method) -> None:
        if isinstance(method, m.ConnectionStart):
            self.mark_greeted()
            objection = self.caller.greeted(method.properties)
            if objection is not None:
                self.hang_up(Ending(objection))
                self.writer.method(0, m.ConnectionClose(code=Code.REPLY_SUCCESS, text="wrong node"))
                self.lost("")
                return
            properties: Table = {
                "product": "meshbroker",
                "version": VERSION,
                "connection_name": self.name,
                "capabilities": dict.fromkeys(_CAPABILITIES, True),
            }
            mechanism, response = self.caller.credentials(self.endpoint.url)
            self.writer.method(
                0, m.ConnectionStartOk(properties=properties, mechanism=mechanism, response=response)
            )
        elif isinstance(method, m.ConnectionTune) and self.greeted:
            frame_max = self.writer.frame_max = max(FRAME_MIN, min(method.frame_max or FRAME_MAX, FRAME_MAX))
            self.channels.limit = method.channel_max or MOST_CHANNELS
            tuned = m.ConnectionTuneOk(
                channel_max=method.channel_max, frame_max=frame_max, heartbeat=HEARTBEAT_S
            )
            self.writer.method(0, tuned)
            self.writer.method(0, m.ConnectionOpen(vhost=self.endpoint.url.vhost))
        elif isinstance(method, m.ConnectionOpenOk) and self.greeted:
            self.mark_open()
            if self._opened is not None:
                self._opened(self)
        else:
            raise AmqpError(Code.COMMAND_INVALID, f"unexpected {method.NAME} in the handshake")
