"""Moves bytes between one socket and its endpoint."""

import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import trio

from meshbroker.config.os_errors import in_words
from meshbroker.log import log
from meshbroker.wire.endpoint import Endpoint

# A turn's work goes by frames, so a peer that sends large ones is read in larger pieces.
READ_BYTES = 256 << 10
BULK_READ_BYTES = 1 << 20
_BULK_FRAME_BYTES = 2 << 10
LINGER_S = 1.0


class Host(Protocol):
    """What the pumps of one node share."""

    read_buffer: memoryview

    def turn(self, step: Callable[..., object], *arguments: Any) -> None: ...


class Pump:
    """Writes at once while the socket takes it, which saves a task switch on every message."""

    def __init__(self, host: Host, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.scope = trio.CancelScope()  # covers the socket's whole life, dialling included
        self._host = host
        self._socket: socket.socket | None = None
        self._unsent: memoryview | None = None
        self._writer = trio.lowlevel.ParkingLot()
        self._reader = trio.lowlevel.ParkingLot()
        self._writable = True
        self.reason = "closed by the other end"

    def attend(self) -> None:
        """The endpoint has bytes to write, has finished, or may be read again."""
        endpoint = self.endpoint
        if self._socket is None:
            if endpoint.finished:
                self.scope.cancel()
            return
        if self._writable and self._unsent is None and (data := self._output()):
            self._send(self._socket, data)
        if endpoint.finished:
            self._linger(self._socket)
        if self._reader and (endpoint.reading or endpoint.finished):
            self._reader.unpark()

    async def run(self, sock: socket.socket) -> None:
        """Returns when the socket is done with. The caller closes it."""
        sock.setblocking(False)
        with suppress(OSError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._socket = sock
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._write, sock)
            self._host.turn(self.endpoint.ask_attention)
            await self._read(sock)
            nursery.cancel_scope.cancel()

    def _output(self) -> bytes:
        return self.endpoint.outbox.take()

    def _input(self, data: bytes) -> None:
        self.endpoint.receive(data)

    async def _read(self, sock: socket.socket) -> None:
        endpoint = self.endpoint
        buffer = self._host.read_buffer
        bulk = False
        while True:
            if not endpoint.reading and not endpoint.finished:
                await self._reader.park()
            await trio.lowlevel.wait_readable(sock)
            try:
                size = sock.recv_into(
                    buffer, endpoint.handler.read_bytes(BULK_READ_BYTES if bulk else READ_BYTES)
                )
            except BlockingIOError:
                continue
            except OSError as error:
                self.reason = in_words(error)
                return
            if not size:
                return
            if not endpoint.finished:
                frames = endpoint.frames
                self._host.turn(self._receive, bytes(buffer[:size]))
                bulk = endpoint.reading and size >= _BULK_FRAME_BYTES * (endpoint.frames - frames)

    def _receive(self, data: bytes) -> None:
        try:
            self._input(data)
        except Exception:
            log.exception("internal error on a connection")
            self.endpoint.lost("internal error")

    async def _write(self, sock: socket.socket) -> None:
        while True:
            if self._unsent is None:
                await self._writer.park()
            await trio.lowlevel.wait_writable(sock)
            if self._unsent is not None:
                self._host.turn(self._send, sock, self._unsent)

    def _send(self, sock: socket.socket, data: bytes | memoryview) -> None:
        try:
            sent = sock.send(data)
        except BlockingIOError:
            sent = 0
        except OSError as error:
            # The reader goes on: what the peer sent before it went may hold acks and publishes.
            self.reason = in_words(error)
            self._unsent = None
            self._writable = False
            self._reader.unpark()
            self.scope.deadline = min(self.scope.deadline, trio.current_time() + LINGER_S)
            return
        if sent and not self.endpoint.reading:
            self.endpoint.heard()  # its heartbeats are not being read, but it is reading
        if sent < len(data):
            self._unsent = memoryview(data)[sent:]
            self._writer.unpark()
            return
        waited = self._unsent is not None
        self._unsent = None
        self.endpoint.written()
        if waited:
            self.endpoint.ask_attention()

    def _linger(self, sock: socket.socket) -> None:
        """Closing with input unread would reset the connection, and could cost the peer our last words."""
        self.scope.deadline = min(self.scope.deadline, trio.current_time() + LINGER_S)
        if self._unsent is None and self._writable and not self.endpoint.outbox.streaming:
            self._writable = False
            with suppress(OSError):
                sock.shutdown(socket.SHUT_WR)
