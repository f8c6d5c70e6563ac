"""One node, from its start to its stop. With PostgreSQL, a process may run several in turn."""

import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass

import trio

from meshbroker.config.addresses import Address
from meshbroker.config.errors import ConfigError
from meshbroker.config.settings import Settings
from meshbroker.log import log
from meshbroker.runtime import systemd
from meshbroker.runtime.controls import Controls
from meshbroker.runtime.driver import open_driver
from meshbroker.runtime.http.server import serve_http
from meshbroker.runtime.net.certificates import Contexts
from meshbroker.runtime.net.listeners import accept_forever, listen
from meshbroker.store.interface import Snapshot, Store
from meshbroker.store.lease import Lease

SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


@dataclass
class Process:
    """What outlasts a node."""

    settings: Settings
    contexts: Contexts
    http: socket.socket | None
    signals: AsyncIterator[int]
    stopping: bool = False

    async def obey(self, status: str, reload: Callable[[], Awaitable[object]]) -> None:
        """Returns when the process is to stop."""
        systemd.ready(status)
        while await anext(self.signals) == signal.SIGHUP:
            systemd.reloading()
            try:
                await reload()
            except ConfigError:
                systemd.ready(f"{status}, but the last SIGHUP found a bad file; see the log")
            else:
                systemd.ready(status)
        self.stopping = True
        systemd.stopping()


def describe(listeners: dict[str, Address]) -> str:
    return " and ".join(f"{at} (TLS)" if table == "tls" else str(at) for table, at in listeners.items())


def listen_amqp(settings: Settings, stack: ExitStack) -> dict[str, socket.socket]:
    return {
        table: stack.enter_context(listen(settings, f"{table}.listen", address))
        for table, address in settings.listeners.items()
    }


async def serve_node(
    process: Process,
    store: Store,
    listeners: dict[str, socket.socket],
    snapshot: Snapshot | None = None,
    lease: Lease | None = None,
) -> None:
    node, http = process.settings.node, process.http
    addresses = {table: Address(*listener.getsockname()[:2]) for table, listener in listeners.items()}
    async with open_driver(process.settings, store, process.contexts, snapshot, lease) as driver:
        controls = Controls(driver)

        try:
            async with trio.open_nursery() as serving:
                for table, listener in listeners.items():
                    accept = driver.accept_tls if table == "tls" else driver.accept
                    serving.start_soon(accept_forever, listener, accept)
                if http is not None:
                    await serving.start(serve_http, driver, controls, http, addresses)
                log.info("node %s is ready on %s", node.name, describe(addresses))
                await process.obey("serving", controls.reload)
                serving.cancel_scope.cancel()
        finally:
            process.settings, process.contexts = driver.node.catalog.now.file, driver.contexts
        for listener in filter(None, [*listeners.values(), http]):
            listener.close()
        log.info("node %s is stopping", node.name)
