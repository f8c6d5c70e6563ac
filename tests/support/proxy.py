"""A TCP proxy that plays a slow or broken network."""

import math
import queue
import re
import select
import socket
import struct
import threading
import time
from contextlib import suppress

from meshbroker.federation.protocol.compression import expanded
from meshbroker.federation.protocol.methods import Compressed
from meshbroker.wire.amqp091.methods import decode
from tests.support.ports import HOST

TICK_S = 0.05
HEARTBEAT = b"\x08\x00\x00\x00\x00\x00\x00\xce"


class Proxy:
    """Forwards to a loopback port, `delay_s` late in each direction."""

    def __init__(self, target_port, delay_s=0):
        self.bytes_per_s = math.inf  # for the connections that start from now on
        self.new_editor = lambda: bytes  # makes what rewrites one connection's requests, likewise
        self._target_port = target_port
        self._delay_s = delay_s
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self._routes = []
        self._closing = False
        self._is_cut = False
        self._accepting = threading.Lock()
        self._thread = _spawn(self._accept)

    @property
    def connection_count(self):
        """How many it has ever forwarded."""
        return len(self._routes)

    @property
    def traffic(self):
        """All that either side has sent but heartbeats, one connection and direction after another."""
        chunks = [chunk for route in self._routes for sent in route.sent for chunk in sent]
        return _expanded(b"".join(chunk for chunk in chunks if chunk != HEARTBEAT))

    def reset(self):
        """End each present connection with a TCP reset."""
        for route in list(self._routes):
            route.reset()

    def reset_clients(self):
        """Reset only the dialling side. The target hears nothing, and believes in its connections."""
        for route in list(self._routes):
            route.reset(both_ends=False)

    def cut(self):
        """Reset the present connections, and drop new ones until `heal`."""
        with self._accepting:
            self._is_cut = True
        self.reset()

    def heal(self):
        self._is_cut = False

    def black_hole(self):
        """Swallow all that the present connections send, their ends too. New connections work."""
        for route in self._routes:
            route.swallowing = True

    def swallow_requests(self):
        """A black hole in one direction only: from the clients of the present connections."""
        for route in self._routes:
            route.swallowing_requests = True

    def hold_replies(self):
        """Keep back what the target sends on the present connections."""
        for route in self._routes:
            route.replies_flow.clear()

    def release_replies(self):
        for route in self._routes:
            route.replies_flow.set()

    def close(self):
        self._closing = True
        self._thread.join()
        self._listener.close()
        self.reset()

    def _accept(self):
        while not self._closing:
            if select.select([self._listener], [], [], TICK_S)[0]:
                client, _ = self._listener.accept()
                with self._accepting, suppress(OSError):
                    if not self._is_cut:
                        server = socket.create_connection((HOST, self._target_port))
                        edit = self.new_editor()
                        self._routes.append(_Route(client, server, self._delay_s, self.bytes_per_s, edit))
                        continue
                client.close()


class _Route:
    """One client's connection: a reader and a writer for each direction."""

    def __init__(self, client, server, delay_s, bytes_per_s, edit):
        self._edit = edit
        self._bytes_per_s = bytes_per_s
        self.swallowing = self.swallowing_requests = False
        self.sent = ([], [])  # by the client, and by the server
        self.replies_flow = threading.Event()
        self.replies_flow.set()
        self._sockets = (client, server)
        self._ended = False
        for source, sink in ((client, server), (server, client)):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            in_transit = queue.SimpleQueue()
            _spawn(self._read, source, in_transit, delay_s, self.sent[source is server])
            _spawn(self._write, sink, in_transit, sink is client)

    def reset(self, both_ends=True):
        self._ended = self.swallowing = True
        self.replies_flow.set()
        for end in self._sockets if both_ends else self._sockets[:1]:
            with suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                end.shutdown(socket.SHUT_RD)  # Wakes its reader, and sends nothing.
            end.close()

    def _read(self, source, in_transit, delay_s, sent):
        with suppress(OSError):
            while not self._ended and (data := source.recv(65536)):
                sent.append(data)
                in_transit.put((time.monotonic() + delay_s, data))
        in_transit.put((0, b""))

    def _write(self, sink, in_transit, is_reply):
        free_at = 0  # by the clock, or each sleep's overrun would slow a sender of small pieces
        with suppress(OSError):
            for due, data in iter(in_transit.get, (0, b"")):
                free_at = max(free_at, due) + len(data) / self._bytes_per_s
                time.sleep(max(0, free_at - time.monotonic()))
                if is_reply:
                    self.replies_flow.wait()
                if not self.swallowing and (is_reply or not self.swallowing_requests):
                    sink.sendall(data if is_reply else self._edit(data))
            if not self.swallowing:
                sink.shutdown(socket.SHUT_WR)


def _spawn(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _expanded(traffic):
    """With a link's compressed frames written out, so that a test can look for a message."""
    parts, at = [], 0
    for head in re.finditer(b"\x01\0\0(....)" + re.escape(Compressed.ID.to_bytes(4)), traffic, re.DOTALL):
        stop = head.end(1) + int.from_bytes(head[1])
        if traffic[stop : stop + 1] == b"\xce":  # or a cut has ended it early
            parts += [traffic[at : head.start()], expanded(decode(traffic[head.end(1) : stop])).encode()]
            at = stop
    return b"".join([*parts, traffic[at:]])
