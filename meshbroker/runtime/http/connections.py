"""HTTP connections: Hypercorn speaks the protocol, within this node's bounds on their number and time."""

import math
import socket
import ssl
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any, cast

import h11
import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.events import Event
from hypercorn.protocol.h11 import H11Protocol
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ASGIFramework, ConnectionState
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from meshbroker.config.addresses import Address
from meshbroker.log import log

MOST_CONNECTIONS = 256
_IDLE_S = 10.0  # for a TLS handshake, or for the head of the next request
_WRITE_S = 60.0
_LOG_EVERY_S = 10.0


class _Http1(h11.Connection):
    def next_event(self) -> h11.Event | type[h11.NEED_DATA] | type[h11.PAUSED]:
        """Declines HTTP/2, which Java's client asks for by default: its threads would share one stream."""
        event = super().next_event()
        if isinstance(event, h11.Request) and (b"upgrade", b"h2c") in event.headers:
            headers = [each for each in event.headers if each[0] != b"upgrade"]
            return h11.Request(
                method=event.method, target=event.target, headers=headers, http_version=event.http_version
            )
        return event

    def send_with_data_passthrough(self, event: h11.Event) -> list[bytes] | None:
        """Hypercorn leaves out a status's phrase, which clients put in their errors and some compare."""
        if isinstance(event, h11.Response):
            phrase = HTTPStatus(event.status_code).phrase
            event = h11.Response(status_code=event.status_code, headers=event.headers, reason=phrase)
        return super().send_with_data_passthrough(event)


class _Server(TCPServer):
    async def _read_data(self) -> None:
        if isinstance(protocol := self.protocol.protocol, H11Protocol):
            protocol.connection = _Http1(h11.SERVER, self.config.h11_max_incomplete_size)
        await super()._read_data()
        # Or it keeps its place for the idle time after the client has gone.
        await self.context.terminated.set()

    async def protocol_send(self, event: Event) -> None:
        with suppress(trio.BusyResourceError):  # the client left mid-request, and the reader is closing
            await super().protocol_send(event)


class HttpConnections:
    """In place of Hypercorn's listener, which has no limit and ends at any connection's fault."""

    def __init__(self, app: ASGIApp, nursery: trio.Nursery) -> None:
        self._app = app
        self._nursery = nursery
        self._open = 0
        self._quiet_until = -math.inf
        config = self._config = Config()
        config.errorlog = log
        config.include_server_header = False
        config.keep_alive_timeout = config.ssl_handshake_timeout = _IDLE_S
        config.h2_max_concurrent_streams = 1
        config.max_app_queue_size = 0  # no body is read ahead of the application, which first wants a login

    def accept(
        self, sock: socket.socket, peer: Address, context: ssl.SSLContext | None, state: dict[str, Any]
    ) -> None:
        if self._open < MOST_CONNECTIONS:
            self._open += 1
            self._nursery.start_soon(self._serve, trio.socket.from_stdlib_socket(sock), context, state)
            return
        sock.close()
        if trio.current_time() >= self._quiet_until:
            self._quiet_until = trio.current_time() + _LOG_EVERY_S
            log.warning("refused an HTTP connection from %s: %d are open", peer, self._open)

    async def _serve(
        self, sock: trio.socket.SocketType, context: ssl.SSLContext | None, state: dict[str, Any]
    ) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_close_when_cancelled, sock)
                stream: Any = trio.SocketStream(sock)
                if context is not None:
                    stream = trio.SSLStream(stream, context, server_side=True, https_compatible=True)
                app = ASGIWrapper(cast(ASGIFramework, partial(self._answer, nursery)))
                await _Server(app, self._config, WorkerContext(None), ConnectionState(state), stream).run()
                nursery.cancel_scope.cancel()
        except Exception as error:
            log.debug("lost an HTTP connection", exc_info=error)  # the application logs its own faults
        finally:
            self._open -= 1

    async def _answer(self, connection: trio.Nursery, scope: Scope, receive: Receive, send: Send) -> None:
        incoming = _Incoming(connection, receive)

        async def write(message: Message) -> None:
            incoming.discard_the_rest()
            connection.cancel_scope.deadline = trio.current_time() + _WRITE_S
            await send(message)
            connection.cancel_scope.deadline = math.inf

        try:
            await self._app(scope, incoming.receive, write)
        finally:
            incoming.discard_the_rest()


class _Incoming:
    """One request's events. Hypercorn waits until each is taken, even after the answer."""

    def __init__(self, connection: trio.Nursery, receive: Receive) -> None:
        self._connection = connection
        self._receive = receive
        self._until_the_last = trio.CancelScope()
        self._discarding = False

    async def receive(self) -> Message:
        message = await self._receive()
        if message["type"].endswith(".disconnect"):
            self._until_the_last.cancel()
        return message

    def discard_the_rest(self) -> None:
        if not self._discarding:
            self._discarding = True
            self._connection.start_soon(self._discard)

    async def _discard(self) -> None:
        with self._until_the_last:
            while True:
                await self.receive()


async def _close_when_cancelled(sock: trio.socket.SocketType) -> None:
    """Hypercorn shields its writes, so only this ends one to a client that does not read."""
    try:
        await trio.sleep_forever()
    finally:
        sock.close()  # unlike `with`, this wakes the writer
