"""The HTTP listener, and the file by which commands find it."""

import json
import logging
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import trio

from meshbroker.config.errors import ConfigError
from meshbroker.config.settings import Address, Settings
from meshbroker.runtime.controls import Controls
from meshbroker.runtime.driver import Driver
from meshbroker.runtime.listeners import accept_forever, listen
from meshbroker.runtime.pump import in_words

log = logging.getLogger("meshbroker")

FILE_NAME = "http.json"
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
    task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Counts as started once the file is written. Runs until it is cancelled."""
    # Here, so that a node without HTTP does not pay for them.
    from meshbroker.manage.app import build_app
    from meshbroker.manage.backend import Backend
    from meshbroker.manage.logins import TOKEN_ONLY
    from meshbroker.manage.operations import remove_unfinished_backups
    from meshbroker.runtime.http_connections import HttpConnections

    settings = driver.node.broker.settings
    remove_unfinished_backups(settings.node.data_dir)
    backend = Backend(driver.node, driver.turn, controls, secrets.token_urlsafe(32))
    tls = settings.http.certificate_file is not None
    url = local_url = _url(sock, tls)
    with ExitStack() as stack:
        async with trio.open_nursery() as nursery:
            connections = HttpConnections(build_app(backend), nursery)

            def accept(client: socket.socket, peer: Address) -> None:
                connections.accept(client, peer, driver.contexts.http if tls else None, {})

            nursery.start_soon(backend.keep_house)
            nursery.start_soon(accept_forever, sock, accept)
            if tls:  # the certificate need not name this machine, nor be trusted on it
                local = stack.enter_context(listen(settings, "http.listen", _ANY_FREE_PORT))
                local_url = _url(local, False)
                for_token = partial(connections.accept, context=None, state={TOKEN_ONLY: True})
                nursery.start_soon(accept_forever, local, for_token)
            stack.enter_context(_announced(settings.node.data_dir / FILE_NAME, local_url, backend.token))
            log.info("the console and the HTTP API are at %s/", url)
            task_status.started()


def _url(sock: socket.socket, tls: bool) -> str:
    host, port = sock.getsockname()[:2]
    return f"{'https' if tls else 'http'}://{Address(_LOOPBACK_OF.get(host, host), port)}"


@contextmanager
def _announced(path: Path, url: str, token: str) -> Iterator[None]:
    partial_path = path.with_suffix(".new")
    try:
        partial_path.unlink(missing_ok=True)
        with open(partial_path, "x", encoding="utf-8", opener=partial(os.open, mode=0o600)) as file:
            json.dump({"url": url, "token": token}, file)
        partial_path.replace(path)
    except OSError as error:  # a node on a full disk must still start, so that its queues can be drained
        log.warning("cannot write %s: %s; commands need --url to find this node", path, in_words(error))
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()
