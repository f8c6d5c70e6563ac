"""A client's end of an AMQP 0-9-1 connection with one channel."""

from functools import cache

from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.amqp091.frames import FRAME_MAX, PROTOCOL_HEADER
from tests.simulation.frames import HEADER, METHOD, Header, Splitter, content_frames, method_frame

_ABLE = {"capabilities": {"consumer_cancel_notify": True, "connection.blocked": True}}


@cache
def _opening(vhost):
    start = m.ConnectionStartOk(properties=_ABLE, mechanism="PLAIN", response=b"\0guest\0guest")
    tune = m.ConnectionTuneOk(channel_max=1, frame_max=FRAME_MAX, heartbeat=0)
    frames = [method_frame(0, each) for each in (start, tune, m.ConnectionOpen(vhost=vhost))]
    return b"".join([PROTOCOL_HEADER, *frames, method_frame(1, m.ChannelOpen())])


class Amqp091:
    keeps_what_is_rolled_back = True

    def __init__(self, client, socket):
        self._client = client
        self._socket = socket
        self._splitter = Splitter()
        self._method = self._header = None
        self._body = b""
        socket.send(_opening(client.world.plan.vhost_of(client.region)) + method_frame(1, client.mode))

    @property
    def within_a_delivery(self):
        return self._header is not None and len(self._body) < self._header.size

    def send(self, method):
        channel = 0 if isinstance(method, m.ConnectionClose | m.ConnectionCloseOk) else 1
        self._socket.send(method_frame(channel, method))

    def publish(self, method, sent, reply_to="", headers=None, apart=False):
        frames = [method_frame(1, method), content_frames(1, sent, reply_to, headers)]
        for data in frames if apart else [b"".join(frames)]:
            self._socket.send(data)

    def received(self, data):
        for kind, payload in self._splitter.split(data):
            if kind == METHOD:
                self._method = m.decode(payload)
                self._client.hear(self._method)
            elif kind == HEADER:
                self._header = Header(payload)
                self._body = b""
            else:
                self._body += payload
                if len(self._body) >= self._header.size:
                    self._client.take(self._method, self._header, self._body)
