"""HTTP connections: Hypercorn speaks the protocol, within this node's bounds on their number and time."""

import logging
import math
import socket
import ssl
from typing import Any, cast

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ASGIFramework, ConnectionState
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from meshbroker.config.settings import Address

log = logging.getLogger("meshbroker")

MOST_CONNECTIONS = 256
_IDLE_S = 10.0  # for a TLS handshake, or for the head of the next request
_WRITE_S = 60.0
_LOG_EVERY_S = 10.0


class _Server(TCPServer):
    async def _read_data(self) -> None:
        await super()._read_data()
        await (
            self.context.terminated.set()
        )  # or it keeps its place for the idle time after the client has gone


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
                app = ASGIWrapper(self._with_write_limit(nursery.cancel_scope))
                await _Server(app, self._config, WorkerContext(None), ConnectionState(state), stream).run()
                nursery.cancel_scope.cancel()
        except Exception as error:
            log.debug("lost an HTTP connection", exc_info=error)  # the application logs its own faults
        finally:
            self._open -= 1

    def _with_write_limit(self, connection: trio.CancelScope) -> ASGIFramework:
        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            async def write(message: Message) -> None:
                connection.deadline = trio.current_time() + _WRITE_S
                await send(message)
                connection.deadline = math.inf

            await self._app(scope, receive, write)

        return cast(ASGIFramework, app)


async def _close_when_cancelled(sock: trio.socket.SocketType) -> None:
    """Hypercorn shields its writes, so only this ends one to a client that does not read."""
    try:
        await trio.sleep_forever()
    finally:
        sock.close()  # unlike `with`, this wakes the writer
