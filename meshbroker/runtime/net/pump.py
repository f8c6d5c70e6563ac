"""Moves bytes between one socket and its endpoint."""

import os
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from selectors import EVENT_READ, EVENT_WRITE
from typing import Any, Protocol

import trio

from meshbroker.config.os_errors import in_words
from meshbroker.log import log
from meshbroker.runtime.net.poller import Poller
from meshbroker.wire.endpoint import Endpoint

# A turn's work goes by frames, so a peer that sends large ones is read in larger pieces.
READ_BYTES = 256 << 10
BULK_READ_BYTES = 2 << 20
_BULK_FRAME_BYTES = 2 << 10
LINGER_S = 1.0
_MOST_PARTS = os.sysconf("SC_IOV_MAX")

_Parts = Sequence[bytes | memoryview]


class Host(Protocol):
    """What the pumps of one node share."""

    poller: Poller
    read_buffer: memoryview

    def turn(self, step: Callable[..., object], *arguments: Any) -> None: ...


class Pump:
    """Writes at once while the socket takes it, which saves a task switch on every message."""

    def __init__(self, host: Host, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.scope = trio.CancelScope()  # covers the socket's whole life, dialling included
        self._host = host
        self._socket: socket.socket | None = None
        self._unsent: _Parts | None = None
        self._events = 0  # those that the poller watches for
        self._bulk = False
        self._read_bytes = 0  # at the last read
        self._writable = True
        self.reason = "closed by the other end"

    def attend(self) -> None:
        """The endpoint has bytes to write, has finished, or may be read again."""
        endpoint = self.endpoint
        if self._socket is None:
            if endpoint.finished:
                self.scope.cancel()
            return
        if self._writable and self._unsent is None and (parts := self._output()):
            self._send(self._socket, parts)
        if endpoint.finished:
            self._linger(self._socket)
        if not self._events & EVENT_READ and (endpoint.reading or endpoint.finished):
            self._watch(self._socket, self._events | EVENT_READ)

    async def run(self, sock: socket.socket) -> None:
        """Until `scope` is cancelled, as it is when the socket is done with. The caller closes that."""
        sock.setblocking(False)
        with suppress(OSError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._socket = sock
        try:
            self._host.turn(self.endpoint.ask_attention)
            await trio.sleep_forever()
        finally:
            self._watch(sock, 0)
            self._socket = None

    def _output(self) -> list[bytes]:
        return self.endpoint.outbox.take_parts()

    def _input(self, data: bytes) -> None:
        self.endpoint.receive(data)

    def _watch(self, sock: socket.socket, events: int) -> None:
        if events != self._events:
            self._events = events
            self._host.poller.watch(sock.fileno(), events, partial(self._on_ready, sock))

    def _on_ready(self, sock: socket.socket, events: int) -> None:
        if events & EVENT_WRITE and self._unsent is not None:
            self._host.turn(self._send, sock, self._unsent)
        if events & EVENT_READ:
            self._read(sock)

    def _read(self, sock: socket.socket) -> None:
        endpoint, buffer = self.endpoint, self._host.read_buffer
        most_bytes = endpoint.handler.read_bytes(BULK_READ_BYTES if self._bulk else READ_BYTES)
        try:
            if self._bulk and self._read_bytes >= READ_BYTES:  # likely to fill much of a block of its own
                data = sock.recv(most_bytes)
            else:
                data = bytes(buffer[: sock.recv_into(buffer, most_bytes)])
        except BlockingIOError:
            return
        except OSError as error:
            self.reason = in_words(error)
            data = b""
        self._read_bytes = len(data)
        if not data:
            self.scope.cancel()
        elif not endpoint.finished:
            frames = endpoint.frames
            self._host.turn(self._receive, data)
            reading = endpoint.reading
            self._bulk = reading and len(data) >= _BULK_FRAME_BYTES * (endpoint.frames - frames)
            if not reading and not endpoint.finished:
                self._watch(sock, self._events & ~EVENT_READ)

    def _receive(self, data: bytes) -> None:
        try:
            self._input(data)
        except Exception:
            log.exception("internal error on a connection")
            self.endpoint.lost("internal error")

    def _send(self, sock: socket.socket, parts: _Parts) -> None:
        try:
            sent = sock.send(parts[0]) if len(parts) == 1 else sock.sendmsg(parts[:_MOST_PARTS])
        except BlockingIOError:
            sent = 0
        except OSError as error:
            # The reader goes on: what the peer sent before it went may hold acks and publishes.
            self.reason = in_words(error)
            self._unsent = None
            self._writable = False
            self._watch(sock, EVENT_READ)
            self.scope.deadline = min(self.scope.deadline, trio.current_time() + LINGER_S)
            return
        if sent and not self.endpoint.reading:
            self.endpoint.heard()  # its heartbeats are not being read, but it is reading
        for at, part in enumerate(parts):
            if sent < len(part):
                self._unsent = [memoryview(part)[sent:], *parts[at + 1 :]]
                self._watch(sock, self._events | EVENT_WRITE)
                return
            sent -= len(part)
        if self._unsent is not None:
            self._unsent = None
            self._watch(sock, self._events & ~EVENT_WRITE)
            self.endpoint.ask_attention()
        self.endpoint.written()

    def _linger(self, sock: socket.socket) -> None:
        """Closing with input unread would reset the connection, and could cost the peer our last words."""
        self.scope.deadline = min(self.scope.deadline, trio.current_time() + LINGER_S)
        if self._unsent is None and self._writable and not self.endpoint.outbox.streaming:
            self._writable = False
            with suppress(OSError):
                sock.shutdown(socket.SHUT_WR)
