"""A client that sends any method and writes down all that comes back, in a form that can be compared."""

import socket
from collections import defaultdict

from pika import frame
from pika.spec import Basic, Channel, Connection

from tests.support.ports import HOST
from tests.support.raw import FRAME_MAX, PROTOCOL_HEADER
from tests.support.waiting import TIMEOUT_S

_CLIENT = {"capabilities": {"consumer_cancel_notify": True, "basic.nack": True}}


def describe(thing):
    """The fields of a method or of properties, but for those at their defaults."""
    defaults = vars(type(thing)())
    fields = {key: value for key, value in vars(thing).items() if value != defaults.get(key)}
    shown = ", ".join(f"{key}={_sorted(value)!r}" for key, value in fields.items() if key[0] != "_")
    return f"{thing.NAME}({shown})"


def _sorted(value):
    if isinstance(value, dict):
        return {key: _sorted(value[key]) for key in sorted(value)}
    return [_sorted(item) for item in value] if isinstance(value, list) else value


class Client:
    """`heard` has a list of (method, properties, body) for each channel and stream.

    A broker may interleave a channel's streams as it likes, but the order within each is fixed.
    """

    def __init__(self, port):
        self.heard = defaultdict(list)
        self.channels = set()
        self.is_open = True
        self._awaited = set()
        self._replies = {}
        self._published = {}  # how many, for each channel in confirm mode
        self._unconfirmed = defaultdict(set)
        self._socket = socket.create_connection((HOST, port), TIMEOUT_S)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = self._socket.makefile("rb")
        self._socket.sendall(PROTOCOL_HEADER)
        self._read_frame()
        self.call({0: Connection.StartOk(_CLIENT, "PLAIN", "\0guest\0guest")})
        self.send(0, Connection.TuneOk(2047, FRAME_MAX, 0))
        self.call({0: Connection.Open("/")})

    def close(self):
        self.is_open = False
        self.channels.clear()
        self._awaited.clear()
        self._unconfirmed.clear()
        self._input.close()
        self._socket.close()

    def open_channels(self, channels):
        self.call({channel: Channel.Open() for channel in channels if channel not in self.channels})

    def send(self, channel, method, properties=None, body=b""):
        frames = [frame.Method(channel, method)]
        if properties is not None:
            frames.append(frame.Header(channel, len(body), properties))
            if body:
                frames.append(frame.Body(channel, body))
            if channel in self._published:
                self._published[channel] += 1
                self._unconfirmed[channel].add(self._published[channel])
        self._socket.sendall(b"".join(each.marshal() for each in frames))

    def count_confirms(self, channel):
        self._published.setdefault(channel, 0)

    def call(self, requests):
        """Send a request on each channel. Returns the reply of each, or the close that came instead."""
        self._replies = {}
        self._awaited = set(requests)
        self._socket.sendall(b"".join(frame.Method(*request).marshal() for request in requests.items()))
        while self._awaited:
            self._receive()
        return self._replies

    def wait_confirms(self):
        while any(self._unconfirmed.values()):
            self._receive()

    def _receive(self):
        received = self._read_frame()
        channel, method = received.channel_number, received.method
        content = (None, b"")
        if isinstance(method, Basic.Deliver | Basic.GetOk | Basic.Return):
            content = self._read_content()
        match method:
            case Basic.Deliver():
                self.heard[channel, "deliveries"].append((method, *content))
            case Basic.Cancel():
                self.heard[channel, f"end of {method.consumer_tag}"].append((method, *content))
            case Basic.Return():
                self.heard[channel, "outcomes"].append((method, *content))
            case Basic.Ack() | Basic.Nack():
                self._confirmed(channel, method)
            case Connection.Close() | Connection.CloseOk():
                if isinstance(method, Connection.Close):
                    self.send(0, Connection.CloseOk())
                self._replies |= dict.fromkeys(self._awaited, (method, *content))
                self.close()
            case _:
                assert channel in self._awaited, f"nobody asked for {describe(method)} on channel {channel}"
                self._awaited.remove(channel)
                self._replies[channel] = (method, *content)
                self._track_channel(channel, method)

    def _track_channel(self, channel, method):
        if isinstance(method, Channel.OpenOk):
            self.channels.add(channel)
        if isinstance(method, Channel.Close):
            self.send(channel, Channel.CloseOk())
        if isinstance(method, Channel.Close | Channel.CloseOk):
            self.channels.remove(channel)
            self._published.pop(channel, None)
            self._unconfirmed.pop(channel, None)

    def _confirmed(self, channel, method):
        """Whether confirms come singly or together is up to the broker."""
        waiting, last = self._unconfirmed[channel], method.delivery_tag
        for tag in sorted(tag for tag in waiting if tag <= last) if method.multiple else [last]:
            waiting.discard(tag)
            self.heard[channel, "outcomes"].append((type(method)(tag), None, b""))

    def _read_content(self):
        header = self._read_frame()
        body = b""
        while len(body) < header.body_size:
            body += self._read_frame().fragment
        return header.properties, body

    def _read_frame(self):
        start = self._input.read(7)
        assert start, "the broker dropped the connection"
        return frame.decode_frame(start + self._input.read(int.from_bytes(start[3:]) + 1))[1]
