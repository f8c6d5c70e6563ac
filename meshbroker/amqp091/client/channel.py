"""The client's side of an AMQP channel."""

from collections import deque
from collections.abc import Callable
from typing import Final

from meshbroker.amqp091.client.content import Content
from meshbroker.broker.base.clock import Timer
from meshbroker.broker.base.message import address_of
from meshbroker.broker.context import Context
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.amqp091.frames import FRAME_HEADER, FRAME_METHOD, FrameWriter
from meshbroker.wire.body import Body
from meshbroker.wire.values.errors import AmqpError, Code

MOST_CHANNELS: Final = 0xFFFF
_ROUND_TRIP_SAMPLES: Final = 8


def unexpected(method: m.Method) -> AmqpError:
    return AmqpError(Code.COMMAND_INVALID, f"unexpected {method.NAME}")


def round_trip() -> m.Method:
    """A request that cannot fail. It leaves running consumers as they are.

    It also stands in for a passive declare that is refused. RabbitMQ 4.2.6 and 4.3.0 allow one only with the
    configure permission, and later versions only with some permission on that very queue or exchange.
    """
    return m.BasicQos(prefetch=0)


class Listener:
    """Whoever has a channel."""

    def received(self, method: m.Method, content: Content) -> None:
        """A delivery, a get's message or a return."""
        raise unexpected(method)

    def notified(self, method: m.Method) -> None:
        """A confirm, a cancel notice or an empty get."""
        raise unexpected(method)

    def refused(self, code: int, text: str) -> None:
        """The server has closed the channel. A lost connection is for its caller to pass on."""
        raise NotImplementedError


class Channels:
    """Those of one connection."""

    def __init__(self, writer: FrameWriter, context: Context) -> None:
        self.writer = writer
        self.context = context
        self.clock = context.clock
        self.limit = MOST_CHANNELS
        self.round_trip_s = 0.0
        self.by_number: dict[int, Channel] = {}
        self._last_number = 0
        self._round_trips: deque[float] = deque(maxlen=_ROUND_TRIP_SAMPLES)

    def add(self, channel: "Channel") -> int:
        """Its number, or 0 if none is free."""
        if len(self.by_number) >= self.limit:
            return 0
        while True:
            self._last_number = self._last_number % self.limit + 1
            if self._last_number not in self.by_number:
                self.by_number[self._last_number] = channel
                return self._last_number

    def answered(self, asked_at: float) -> None:
        self._round_trips.append(self.clock.now - asked_at)
        self.round_trip_s = min(self._round_trips)


class Channel:
    """Requests go out without waiting for each other: after a refusal the server ignores the rest."""

    def __init__(self, channels: Channels, listener: Listener) -> None:
        self._channels = channels
        self._listener = listener
        self._calls: deque[tuple[float, Callable[[m.Method], None] | None]] = deque()
        self._content: tuple[m.Method, Content] | None = None
        self._number: int = channels.add(self)
        self.open: bool = self._number > 0  # once it is not, what is sent on it is dropped
        self._no_number = Timer(channels.clock, self._report_no_number)
        if self.open:
            self.call(m.ChannelOpen())
        else:
            self._no_number.after(0)

    def call(self, method: m.Method, done: Callable[[m.Method], None] | None = None) -> None:
        """`done` gets the reply, unless the channel closes first."""
        if self.open:
            self._calls.append((self._channels.clock.now, done))
            self.send(method)

    def send(self, method: m.Method) -> None:
        if self.open:
            self._channels.writer.method(self._number, method)

    def publish(self, method: m.BasicPublish, properties: bytes, body: Body) -> None:
        if self.open:
            self._channels.writer.content(self._number, method, properties, body)

    def close(self) -> None:
        """The listener hears no more."""
        self.send(m.ChannelClose(code=Code.REPLY_SUCCESS, text=""))
        self.open = False
        self._no_number.cancel()

    def on_frame(self, kind: int, data: bytes, start: int, stop: int) -> None:
        if kind == FRAME_METHOD:
            self._on_method(m.decode(data[start:stop]))
        elif self.open and self._content is not None:
            method, content = self._content
            if kind == FRAME_HEADER:
                whole = content.add_header(data, start, stop)
            else:
                whole = content.add_body(data, start, stop)
            if whole:
                self._content = None
                self._listener.received(method, content)
        elif self.open and stop > start:
            raise AmqpError(Code.UNEXPECTED_FRAME, "content that follows no delivery")

    def _on_method(self, method: m.Method) -> None:
        if isinstance(method, m.ChannelClose):
            self._channels.writer.method(self._number, m.ChannelCloseOk())
            if self.open:  # otherwise the two closes crossed, and ours is still to be answered
                self.open = False
                del self._channels.by_number[self._number]
                self._listener.refused(method.code, method.text)
        elif not self.open:
            if isinstance(method, m.ChannelCloseOk):
                del self._channels.by_number[self._number]
        elif self._content is not None:
            raise AmqpError(Code.UNEXPECTED_FRAME, f"{method.NAME} in the middle of a message")
        elif isinstance(method, m.BasicDeliver | m.BasicGetOk | m.BasicReturn):
            address = address_of(method.exchange, method.routing_key)
            self._content = (
                method,
                Content(address, self._channels.context, isinstance(method, m.BasicReturn)),
            )
        elif self._calls and method.NAME.endswith("-ok"):
            asked_at, done = self._calls.popleft()
            self._channels.answered(asked_at)
            if done is not None:
                done(method)
        else:
            self._listener.notified(method)

    def _report_no_number(self) -> None:
        self._listener.refused(Code.RESOURCE_ERROR, f"all its {self._channels.limit} channels are in use")
