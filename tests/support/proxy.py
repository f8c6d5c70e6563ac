"""A TCP proxy that plays a slow or broken network."""

import queue
import select
import socket
import struct
import threading
import time
from contextlib import suppress

from tests.support.ports import HOST

TICK_S = 0.05


class Proxy:
    """Forwards to a loopback port, `delay_s` late in each direction."""

    def __init__(self, target_port, delay_s=0):
        self._target_port = target_port
        self._delay_s = delay_s
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self._routes = []
        self._closing = False
        self._thread = _spawn(self._accept)

    def reset(self):
        """End each present connection with a TCP reset."""
        for route in list(self._routes):
            route.reset()

    def black_hole(self):
        """Swallow all that the present connections send, their ends too. New connections work."""
        for route in self._routes:
            route.swallowing = True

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
                try:
                    server = socket.create_connection((HOST, self._target_port))
                except OSError:
                    client.close()
                else:
                    self._routes.append(_Route(client, server, self._delay_s))


class _Route:
    """One client's connection: a reader and a writer for each direction."""

    def __init__(self, client, server, delay_s):
        self.swallowing = False
        self.replies_flow = threading.Event()
        self.replies_flow.set()
        self._sockets = (client, server)
        self._ended = False
        for source, sink in ((client, server), (server, client)):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            in_transit = queue.SimpleQueue()
            _spawn(self._read, source, in_transit, delay_s)
            _spawn(self._write, sink, in_transit, sink is client)

    def reset(self):
        self._ended = self.swallowing = True
        self.replies_flow.set()
        for end in self._sockets:
            with suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                end.shutdown(socket.SHUT_RD)  # Wakes its reader, and sends nothing.
            end.close()

    def _read(self, source, in_transit, delay_s):
        with suppress(OSError):
            while not self._ended and (data := source.recv(65536)):
                in_transit.put((time.monotonic() + delay_s, data))
        in_transit.put((0, b""))

    def _write(self, sink, in_transit, is_reply):
        with suppress(OSError):
            for due, data in iter(in_transit.get, (0, b"")):
                time.sleep(max(0, due - time.monotonic()))
                if is_reply:
                    self.replies_flow.wait()
                if not self.swallowing:
                    sink.sendall(data)
            if not self.swallowing:
                sink.shutdown(socket.SHUT_WR)


def _spawn(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
