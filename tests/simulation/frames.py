"""AMQP frames, for the simulator's clients and its trace."""

import struct

METHOD, HEADER, BODY = 1, 2, 3
_HEAD = struct.Struct(">BHI")
_BODY_BYTES = 100_000


def frame(kind, channel, payload):
    return _HEAD.pack(kind, channel, len(payload)) + payload + b"\xce"


HEARTBEAT = frame(8, 0, b"")


def method_frame(channel, method):
    return frame(METHOD, channel, method.encode())


def content_frames(channel, persistent, reply_to, body):
    properties = struct.pack(">HB", 0x1200 if reply_to else 0x1000, 2 if persistent else 1)
    if reply_to:
        properties += bytes([len(reply_to)]) + reply_to.encode()
    frames = [frame(HEADER, channel, struct.pack(">HHQ", 60, 0, len(body)) + properties)]
    frames += [frame(BODY, channel, body[at : at + _BODY_BYTES]) for at in range(0, len(body), _BODY_BYTES)]
    return b"".join(frames)


def read_header(payload):
    """The body's size, whether it is persistent, and reply-to."""
    return int.from_bytes(payload[4:12]), payload[14] == 2, payload[16:].decode()


class Splitter:
    def __init__(self):
        self._rest = b""

    def split(self, data):
        """The kind and payload of each frame that is now whole."""
        data = self._rest + data
        frames = []
        at = 0
        while len(data) - at >= _HEAD.size:
            kind, _, size = _HEAD.unpack_from(data, at)
            end = at + _HEAD.size + size
            if end >= len(data):
                break
            assert data[end] == 0xCE, "a frame has no end"
            frames.append((kind, data[at + _HEAD.size : end]))
            at = end + 1
        self._rest = data[at:]
        return frames
