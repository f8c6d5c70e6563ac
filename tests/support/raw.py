"""An AMQP client that sends exactly what it is told to, well formed or not."""

import select
import socket
import struct

import pamqp.frame
from pamqp.commands import Basic, Channel, Connection

from tests.support.ports import HOST
from tests.support.waiting import TIMEOUT_S

PROTOCOL_HEADER = b"AMQP\x00\x00\x09\x01"
METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
FRAME_MAX = 131072
FRAME_OVERHEAD = 8
NO_PROPERTIES = b"\x00\x00"
PERSISTENT_PROPERTIES = b"\x10\x00\x02"


def frame(kind, payload, channel=1):
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + b"\xce"


def method(command, channel=1):
    return pamqp.frame.marshal(command, channel)


def content_header(body_size, properties=NO_PROPERTIES, channel=1):
    return frame(HEADER, struct.pack(">HHQ", 60, 0, body_size) + properties, channel)


def sized(data):
    """A table, an array or a long string: its length, then its bytes."""
    return struct.pack(">I", len(data)) + data


# Headers and a timestamp that decoding and encoding again would change: a double, an integer wider than
# it need be, bytes that are no UTF-8, and milliseconds in place of seconds.
DELICATE_PROPERTIES = (
    b"\x20\x40"
    + sized(
        b"\x01zd" + struct.pack(">d", 0.1) + b"\x01yl" + struct.pack(">q", 1) + b"\x01xS" + sized(b"\xff")
    )
    + struct.pack(">Q", 1_700_000_000_123)
)


class RawClient:
    def __init__(self, port):
        self._socket = socket.create_connection((HOST, port), TIMEOUT_S)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def close(self):
        """Drop the socket with no AMQP goodbye."""
        self._socket.close()

    def send(self, data):
        self._socket.sendall(data)

    def log_in(self, user="guest", password="guest", capabilities=()):
        """Send the protocol header and the login, and return the answer to that."""
        self.send(PROTOCOL_HEADER)
        self.expect(Connection.Start)
        properties = {"capabilities": dict.fromkeys(["authentication_failure_close", *capabilities], True)}
        self.send(method(Connection.StartOk(properties, "PLAIN", f"\0{user}\0{password}"), 0))
        return self.receive()

    def open(self, *, heartbeat=0, frame_max=FRAME_MAX, channel_max=2047, capabilities=()):
        """Do the whole handshake and open channel 1."""
        assert isinstance(self.log_in(capabilities=capabilities), Connection.Tune)
        self.send(method(Connection.TuneOk(channel_max, frame_max, heartbeat), 0))
        self.call(Connection.Open("/"), Connection.OpenOk, channel=0)
        self.call(Channel.Open(), Channel.OpenOk)
        return self

    def call(self, command, reply_type, channel=1):
        self.send(method(command, channel))
        return self.expect(reply_type)

    def publish(self, queue, body, properties=NO_PROPERTIES, *, piece=4000, **fields):
        pieces = [frame(BODY, body[start : start + piece]) for start in range(0, len(body), piece)]
        publish = method(Basic.Publish(routing_key=queue, **fields))
        self.send(b"".join([publish, content_header(len(body), properties), *pieces]))

    def receive(self):
        return pamqp.frame.unmarshal(self._read_frame())[2]

    def expect(self, reply_type):
        reply = self.receive()
        assert isinstance(reply, reply_type), getattr(reply, "reply_text", reply)
        return reply

    def receive_content(self):
        """Return a message's undecoded properties and the payloads of its body frames."""
        header = self._read_frame()[7:-1]
        (size,) = struct.unpack_from(">Q", header, 4)
        pieces = []
        while sum(map(len, pieces)) < size:
            pieces.append(self._read_frame()[7:-1])
        return header[12:], pieces

    def receive_message(self, kind=Basic.Deliver):
        """Return the next message's method and body."""
        return self.expect(kind), b"".join(self.receive_content()[1])

    def is_silent(self):
        """Whether there is nothing to read, not even the end of the connection."""
        return not select.select([self._socket], [], [], 0)[0]

    def skip_to(self, marker):
        """Discard all that arrives, much faster than parsing it, until these bytes have come."""
        data = b""
        while marker not in data:
            chunk = self._read_some(65536)
            assert chunk, "the node dropped the connection"
            data = data[-len(marker) :] + chunk

    def read_to_end(self):
        """Wait for the node to drop the connection, and return what it still sent."""
        data = b""
        while chunk := self._read_some(65536):
            data += chunk
        return data

    def _read_frame(self):
        start = self._read(7)
        return start + self._read(int.from_bytes(start[3:]) + 1)

    def _read(self, size):
        data = b""
        while len(data) < size:
            chunk = self._read_some(size - len(data))
            assert chunk, "the node dropped the connection"
            data += chunk
        return data

    def _read_some(self, size):
        try:
            return self._socket.recv(size)
        except ConnectionResetError:
            return b""
