"""Moves bytes between one socket and its endpoint."""

import os
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

import trio

from meshbroker.config.os_errors import in_words
from meshbroker.log import log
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
        if self._writable and self._unsent is None and (parts := self._output()):
            self._send(self._socket, parts)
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

    def _output(self) -> list[bytes]:
        return self.endpoint.outbox.take_parts()

    def _input(self, data: bytes) -> None:
        self.endpoint.receive(data)

    async def _read(self, sock: socket.socket) -> None:
        endpoint = self.endpoint
        buffer = self._host.read_buffer
        bulk = False
        size = 0
        while True:
            if not endpoint.reading and not endpoint.finished:
                await self._reader.park()
            await trio.lowlevel.wait_readable(sock)
            most_bytes = endpoint.handler.read_bytes(BULK_READ_BYTES if bulk else READ_BYTES)
            try:
                if bulk and size >= READ_BYTES:  # it is likely to fill much of a block of its own
                    data = sock.recv(most_bytes)
                else:
                    data = bytes(buffer[: sock.recv_into(buffer, most_bytes)])
            except BlockingIOError:
                continue
            except OSError as error:
                self.reason = in_words(error)
                return
            size = len(data)
            if not size:
                return
            if not endpoint.finished:
                frames = endpoint.frames
                self._host.turn(self._receive, data)
                bulk = endpoint.reading and size >= _BULK_FRAME_BYTES * (endpoint.frames - frames)
            del data  # or each idle connection would hold its last read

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
            self._reader.unpark()
            self.scope.deadline = min(self.scope.deadline, trio.current_time() + LINGER_S)
            return
        if sent and not self.endpoint.reading:
            self.endpoint.heard()  # its heartbeats are not being read, but it is reading
        for at, part in enumerate(parts):
            if sent < len(part):
                self._unsent = [memoryview(part)[sent:], *parts[at + 1 :]]
                self._writer.unpark()
                return
            sent -= len(part)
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
