"""A node's life as a process."""

import gc
import logging
import signal
import socket
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, closing
from random import SystemRandom

import trio

from meshbroker.config.errors import ConfigError
from meshbroker.config.settings import Address, Settings
from meshbroker.exchanges.installed import Installed
from meshbroker.node import Node
from meshbroker.runtime import logs, systemd
from meshbroker.runtime.admission import raise_file_limit
from meshbroker.runtime.certificates import Contexts
from meshbroker.runtime.controls import Controls
from meshbroker.runtime.data_folder import make_private, watch_free_disk
from meshbroker.runtime.driver import open_driver
from meshbroker.runtime.http import listen_http, serve_http
from meshbroker.runtime.listeners import accept_forever, listen
from meshbroker.store.interface import Snapshot, Store, StoreError
from meshbroker.store.sqlite import SqliteStore

log = logging.getLogger("meshbroker")


def check(settings: Settings) -> None:
    """Raise ConfigError for what would keep the node from starting."""
    Contexts(settings)
    with ExitStack() as stack:
        _listen(settings, stack)
        if settings.http.enabled and settings.http.listen is not None:
            listen_http(settings).close()
    Node(settings, Snapshot(), time.time(), SystemRandom(), Installed(settings).find)


def run(settings: Settings) -> int:
    """Serve until SIGTERM or SIGINT, and reload at SIGHUP. Returns the exit status."""
    logs.set_up()
    raise_file_limit()
    # Messages are freed by reference counts, and collecting often while many are queued only costs time.
    gc.set_threshold(50_000, 10, 10)
    contexts = Contexts(settings)
    try:
        with ExitStack() as stack:
            store = stack.enter_context(closing(SqliteStore(settings.node.data_dir)))
            make_private(settings.node.data_dir)
            listeners = _listen(settings, stack)
            http = stack.enter_context(listen_http(settings)) if settings.http.enabled else None
            trio.run(_serve, settings, store, contexts, listeners, http)
    except StoreError as error:
        log.error("%s", error)
        return 1
    return 0


def describe(listeners: dict[str, Address]) -> str:
    return " and ".join(f"{at} (TLS)" if table == "tls" else str(at) for table, at in listeners.items())


def _listen(settings: Settings, stack: ExitStack) -> dict[str, socket.socket]:
    return {
        table: stack.enter_context(listen(settings, f"{table}.listen", address))
        for table, address in settings.listeners.items()
    }


async def _serve(
    settings: Settings,
    store: Store,
    contexts: Contexts,
    listeners: dict[str, socket.socket],
    http: socket.socket | None,
) -> None:
    name = settings.node.name
    addresses = {table: Address(*listener.getsockname()[:2]) for table, listener in listeners.items()}
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async with open_driver(settings, store, contexts) as driver:
            controls = Controls(driver)
            async with trio.open_nursery() as serving:
                await serving.start(watch_free_disk, driver, settings.node.data_dir)
                for table, listener in listeners.items():
                    accept = driver.accept_tls if table == "tls" else driver.accept
                    serving.start_soon(accept_forever, listener, accept)
                if http is not None:
                    await serving.start(serve_http, driver, controls, http)
                log.info("node %s is ready on %s", name, describe(addresses))
                await _obey(signals, controls)
                serving.cancel_scope.cancel()
            for listener in filter(None, [*listeners.values(), http]):
                listener.close()
            log.info("node %s is stopping", name)
    log.info("node %s has stopped", name)


async def _obey(signals: AsyncIterator[int], controls: Controls) -> None:
    """Returns when the node is to stop."""
    systemd.ready("serving")
    while await anext(signals) == signal.SIGHUP:
        systemd.reloading()
        try:
            await controls.reload()
        except ConfigError:
            systemd.ready("serving, but the last SIGHUP found a bad file; see the log")
        else:
            systemd.ready("serving")
    systemd.stopping()
