"""AMQP frames, for the simulator's clients and its trace."""

import struct

from meshbroker.federation.protocol.compression import expanded
from meshbroker.federation.protocol.methods import Compressed
from meshbroker.wire.amqp091.methods import decode
from meshbroker.wire.values import properties as props

METHOD, HEADER, BODY = 1, 2, 3
_HEAD = struct.Struct(">BHI")
_BODY_BYTES = 100_000


def frame(kind, channel, payload):
    return _HEAD.pack(kind, channel, len(payload)) + payload + b"\xce"


HEARTBEAT = frame(8, 0, b"")


def method_frame(channel, method):
    return frame(METHOD, channel, method.encode())


def content_frames(channel, sent, reply_to, headers):
    texts = {props.REPLY_TO: reply_to, props.EXPIRATION: "" if sent.ttl_ms is None else str(sent.ttl_ms)}
    texts = {flag: text.encode() for flag, text in texts.items() if text}
    flags = props.DELIVERY_MODE + props.PRIORITY + sum(texts)
    properties = struct.pack(">HBB", flags, 1 + sent.persistent, sent.priority)
    properties += b"".join(bytes([len(text)]) + text for text in texts.values())
    if headers:
        properties = props.with_headers(properties, headers)
    body = sent.body
    frames = [frame(HEADER, channel, struct.pack(">HHQ", 60, 0, len(body)) + properties)]
    frames += [frame(BODY, channel, body[at : at + _BODY_BYTES]) for at in range(0, len(body), _BODY_BYTES)]
    return b"".join(frames)


class Header:
    bare = None

    def __init__(self, payload):
        raw = payload[12:]
        self.size = int.from_bytes(payload[4:12])
        self.persistent = props.check(raw) == 2
        self.reply_to = props.text(raw, props.REPLY_TO)
        self.headers = props.split_headers(raw)
        self.values = props.headers(raw)
        self.deaths = self.values.get("x-death", [])  # the last first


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


def expanding(tap):
    """For what a home sends over a link, so that `tap` hears what is compressed too."""
    splitter = Splitter()

    def hear(data):
        for kind, payload in splitter.split(data):
            is_compressed = kind == METHOD and int.from_bytes(payload[:4]) == Compressed.ID
            tap(expanded(decode(payload)).encode() if is_compressed else payload)

    return hear
