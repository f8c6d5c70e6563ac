"""AMQP 1.0's frames, on their way out of an endpoint and into it."""

import struct
from typing import Final

from meshbroker.wire.endpoint import Endpoint
from meshbroker.wire.framing import Framing
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import u16, u32

AMQP_HEADER: Final = b"AMQP\x00\x01\x00\x00"
SASL_HEADER: Final = b"AMQP\x03\x01\x00\x00"
# A frame's kind.
AMQP: Final = 0
SASL: Final = 1
PROTOCOL_HEADER: Final = -1

HEAD_BYTES: Final = 8
FRAME_MIN: Final = 512
FRAME_MAX: Final = 131072
HEARTBEAT: Final = b"\0\0\0\x08\x02\0\0\0"

_FIRST_FRAME_MAX: Final = 16384
_HEAD: Final = struct.Struct(">IBBH").pack


def frame(channel: int, payload: bytes, kind: int = AMQP) -> bytes:
    return _HEAD(HEAD_BYTES + len(payload), 2, kind, channel) + payload


class FrameWriter:
    def __init__(self, endpoint: Endpoint) -> None:
        self.outbox = endpoint.outbox
        self.frame_max = FRAME_MIN  # the peer's

    def send(self, channel: int, performative: bytes, kind: int = AMQP) -> None:
        """A reply or a request."""
        self.outbox.raw(frame(channel, performative, kind))
        self.outbox.reply_bytes += HEAD_BYTES + len(performative)

    def fits(self, performative: bytes) -> bool:
        return HEAD_BYTES + len(performative) <= self.frame_max


class FrameReader(Framing):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self.frame_max = _FIRST_FRAME_MAX
        self.expects_header = False  # the next eight bytes then pass for a frame of their own kind

    def take(self, data: bytes, at: int) -> int:
        if len(data) - at < HEAD_BYTES:
            return self.keep(data, at, HEAD_BYTES)
        if self.expects_header:
            self.expects_header = self.heartbeat = False
            self.kind, self.data, self.start, self.stop = PROTOCOL_HEADER, data, at, at + HEAD_BYTES
            return self.stop
        size, offset = u32(data, at), 4 * data[at + 4]
        if size > self.frame_max:
            raise AmqpError(
                Code.FRAME_ERROR, f"a frame of {size} bytes is over max-frame-size, {self.frame_max}"
            )
        if not HEAD_BYTES <= offset <= size:
            raise AmqpError(Code.FRAME_ERROR, f"a frame of {size} bytes has its body at offset {offset}")
        if len(data) - at < size:
            return self.keep(data, at, size)
        self.endpoint.frames += 1
        self.kind, self.channel, self.heartbeat = data[at + 5], u16(data, at + 6), offset == size
        self.data, self.start, self.stop = data, at + offset, at + size
        return self.stop
