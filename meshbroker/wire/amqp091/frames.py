"""AMQP 0-9-1's frames, on their way out of an endpoint and into it."""

import struct
from collections.abc import Callable
from typing import Final

from meshbroker.wire.amqp091.methods import Method
from meshbroker.wire.body import Body, LargeBody
from meshbroker.wire.endpoint import Endpoint
from meshbroker.wire.framing import Framing
from meshbroker.wire.outbox import Stream
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import u16, u32

PROTOCOL_HEADER: Final = b"AMQP\x00\x00\x09\x01"
FRAME_METHOD: Final = 1
FRAME_HEADER: Final = 2
FRAME_BODY: Final = 3
FRAME_HEARTBEAT: Final = 8
FRAME_END: Final = 0xCE
FRAME_OVERHEAD: Final = 8
FRAME_MIN: Final = 4096
FRAME_MAX: Final = 131072
BASIC_CLASS: Final = 60
CONTENT_HEADER_BYTES: Final = 12  # class, weight and body size
HEARTBEAT: Final = b"\x08\0\0\0\0\0\0\xce"

_HEAD_BYTES: Final = 7
_END: Final = b"\xce"
_FRAME: Final = struct.Struct(">BHI").pack
_END_AND_FRAME: Final = struct.Struct(">BBHI").pack
_END_AND_HEADER: Final = struct.Struct(">BBHIHHQ").pack
_DELIVER: Final = struct.Struct(">BHIHH").pack
_TAG: Final = struct.Struct(">Q?").pack
_ACK: Final = struct.Struct(">BHIHHQ?B").pack


class _BodyFrames(Stream):
    def __init__(self, channel: int, body: LargeBody, step_bytes: int) -> None:
        super().__init__(body.size_bytes)
        self._channel = channel
        self._body = body
        self._step_bytes = step_bytes

    def make(self, parts: list[bytes], most_bytes: int, wake: Callable[[], None]) -> int:
        body = self._body
        data = body.read(body.size_bytes - self.left_bytes, min(most_bytes, self._step_bytes), wake)
        if not data:
            return 0
        parts += [_FRAME(FRAME_BODY, self._channel, len(data)), data, _END]
        self.left_bytes -= len(data)
        return len(data) + FRAME_OVERHEAD


class FrameWriter:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.outbox = endpoint.outbox
        self.frame_max = FRAME_MAX  # in both directions

    def method(self, channel: int, method: Method) -> None:
        """Send a reply or a request."""
        self.outbox.reply_bytes += self.push(channel, method)

    def push(self, channel: int, method: Method) -> int:
        """Send a method whose sender stops by itself while the outbox is full. Returns its size."""
        payload = method.encode()
        self.outbox.raw(_FRAME(FRAME_METHOD, channel, len(payload)) + payload + _END)
        return len(payload) + FRAME_OVERHEAD

    def ack(self, channel: int, tag: int, multiple: bool = False) -> None:
        """As `method` with a basic.ack, but quicker."""
        frame = _ACK(FRAME_METHOD, channel, 13, BASIC_CLASS, 80, tag, multiple, FRAME_END)
        self.outbox.raw(frame)
        self.outbox.reply_bytes += len(frame)

    def content(self, channel: int, method: Method, properties: bytes, body: Body) -> None:
        before = self.outbox.unsent_bytes
        payload = method.encode()
        self.outbox.raw(_FRAME(FRAME_METHOD, channel, len(payload)) + payload)
        self._content(channel, properties, body)
        self.outbox.reply_bytes += self.outbox.unsent_bytes - before
        self.outbox.count()

    def deliver(
        self,
        channel: int,
        consumer_tag: bytes,
        tag: int,
        redelivered: bool,
        address: bytes,
        properties: bytes,
        body: Body,
    ) -> None:
        """basic.deliver, from parts that are encoded already."""
        size = 13 + len(consumer_tag) + len(address)
        parts = self.outbox.open()
        parts.append(_DELIVER(FRAME_METHOD, channel, size, BASIC_CLASS, 60))
        parts.append(consumer_tag)
        parts.append(_TAG(tag, redelivered))
        parts.append(address)
        self.outbox.unsent_bytes += size + 7
        self._content(channel, properties, body)

    def _content(self, channel: int, properties: bytes, body: Body) -> None:
        """Follows a method frame that lacks only its end byte."""
        parts = self.outbox.open()
        size = len(body)
        parts.append(
            _END_AND_HEADER(FRAME_END, FRAME_HEADER, channel, 12 + len(properties), BASIC_CLASS, 0, size)
        )
        parts.append(properties)
        self.outbox.unsent_bytes += 21 + len(properties)
        step = self.frame_max - FRAME_OVERHEAD
        if isinstance(body, LargeBody):
            parts.append(_END)
            self.outbox.stream(_BodyFrames(channel, body, step))
            return
        self.outbox.unsent_bytes += size
        at = 0
        while at < size:
            piece = body if size <= step else body[at : at + step]
            parts.append(_END_AND_FRAME(FRAME_END, FRAME_BODY, channel, len(piece)))
            parts.append(piece)
            self.outbox.unsent_bytes += FRAME_OVERHEAD
            at += step
        parts.append(_END)


class FrameReader(Framing):
    def __init__(self, writer: FrameWriter) -> None:
        super().__init__(writer.endpoint)
        self._writer = writer

    def take(self, data: bytes, at: int) -> int:
        if len(data) - at < _HEAD_BYTES:
            return self.keep(data, at, _HEAD_BYTES)
        kind, channel, size, most = data[at], u16(data, at + 1), u32(data, at + 3), self._writer.frame_max
        if kind not in (FRAME_METHOD, FRAME_HEADER, FRAME_BODY, FRAME_HEARTBEAT):
            raise AmqpError(Code.FRAME_ERROR, f"unknown frame type {kind}")
        # Like RabbitMQ, forgive clients that leave the frame's own 8 bytes out of frame_max.
        if size > most:
            raise AmqpError(Code.FRAME_ERROR, f"a frame of {size} bytes is over frame_max, {most}")
        stop = at + _HEAD_BYTES + size
        if stop >= len(data):
            return self.keep(data, at, stop + 1 - at)
        if data[stop] != FRAME_END:
            raise AmqpError(Code.FRAME_ERROR, "a frame does not end with 0xCE")
        if kind == FRAME_HEARTBEAT and channel:
            raise AmqpError(Code.UNEXPECTED_FRAME, f"a heartbeat on channel {channel}")
        self.endpoint.frames += 1
        self.kind, self.channel, self.heartbeat = kind, channel, kind == FRAME_HEARTBEAT
        self.data, self.start, self.stop = data, at + _HEAD_BYTES, stop
        return stop + 1
