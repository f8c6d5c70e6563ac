"""The HTTP listener."""

import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

import trio

from meshbroker.config.addresses import Address
from meshbroker.config.errors import ConfigError
from meshbroker.config.os_errors import in_words
from meshbroker.config.settings import Settings
from meshbroker.log import log
from meshbroker.runtime.controls import Controls
from meshbroker.runtime.driver import Driver
from meshbroker.runtime.http.contact import announced
from meshbroker.runtime.net.certificates import Contexts
from meshbroker.runtime.net.listeners import accept_forever, listen

if TYPE_CHECKING:
    from starlette.types import ASGIApp

_ANY_FREE_PORT = Address("127.0.0.1", 0)
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def listen_http(settings: Settings) -> socket.socket:
    """The default port gives way, so that a second node on a machine starts without an [http] table."""
    address = settings.http.address
    try:
        return listen(settings, "http.listen", address)
    except ConfigError as error:
        if settings.http.listen is not None or not isinstance(error.__cause__, OSError):
            raise
        log.warning(
            "cannot serve HTTP on %s: %s; using a free port; set http.listen to give this node its own",
            *(address, in_words(error.__cause__)),
        )
    return listen(settings, "http.listen", _ANY_FREE_PORT)


async def serve_http(
    driver: Driver,
    controls: Controls,
    sock: socket.socket,
    amqp: dict[str, Address],
    task_status: trio.TaskStatus[None],
) -> None:
    """Counts as started once the file is written. Runs until it is cancelled."""
    # Here, so that a node without HTTP does not pay for them.
    from meshbroker.manage.api.maintenance import remove_unfinished_backups
    from meshbroker.manage.app import build_app
    from meshbroker.manage.backend.backend import Backend

    settings = driver.node.context.settings
    remove_unfinished_backups(settings.node.data_dir)
    listeners = {"amqp/ssl" if table == "tls" else "amqp": address for table, address in amqp.items()}
    listeners["https" if settings.http.certificate_file else "http"] = Address(*sock.getsockname()[:2])
    backend = Backend(driver.node, driver.turn, controls, secrets.token_urlsafe(32), listeners)
    driver.answerer.figures.rate_of = lambda link: backend.rates.of(link)[0]
    async with _serving(build_app(backend), settings, sock, lambda: driver.contexts, backend.token):
        task_status.started()
        await backend.keep_house()


async def serve_standby_http(
    settings: Settings,
    sock: socket.socket,
    contexts: Callable[[], Contexts],
    reason: Callable[[], str],
    task_status: trio.TaskStatus[None],
) -> None:
    from meshbroker.manage.http.standby import build_standby_app

    async with _serving(build_standby_app(reason), settings, sock, contexts, None):
        task_status.started()


@asynccontextmanager
async def _serving(
    app: "ASGIApp",
    settings: Settings,
    sock: socket.socket,
    contexts: Callable[[], Contexts],
    token: str | None,
) -> AsyncIterator[None]:
    """Ends only when it is cancelled. A standby has no token."""
    from meshbroker.manage.requests.logins import TOKEN_ONLY
    from meshbroker.runtime.http.connections import HttpConnections

    tls = settings.http.certificate_file is not None
    url = local_url = _url(sock, tls)
    with ExitStack() as stack:
        async with trio.open_nursery() as nursery:
            connections = HttpConnections(app, nursery)

            def accept(client: socket.socket, peer: Address) -> None:
                connections.accept(client, peer, contexts().http if tls else None, {})

            nursery.start_soon(accept_forever, sock, accept)
            if tls:  # the certificate need not name this machine, nor be trusted on it
                local = stack.enter_context(listen(settings, "http.listen", _ANY_FREE_PORT))
                local_url = _url(local, False)
                for_token = partial(connections.accept, context=None, state={TOKEN_ONLY: True})
                nursery.start_soon(accept_forever, local, for_token)
            stack.enter_context(announced(settings.node.data_dir, local_url, token or "none", token is None))
            if token is not None:
                log.info("the console and the HTTP API are at %s/", url)
            yield


def _url(sock: socket.socket, tls: bool) -> str:
    host, port = sock.getsockname()[:2]
    return f"{'https' if tls else 'http'}://{Address(_LOOPBACK_OF.get(host, host), port)}"
