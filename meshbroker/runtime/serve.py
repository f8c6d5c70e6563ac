"""A node's life as a process."""

import gc
import logging
import signal
import socket
from contextlib import closing

import trio

from meshbroker.config.settings import Address, Settings
from meshbroker.runtime import logs
from meshbroker.runtime.driver import open_driver
from meshbroker.runtime.listeners import accept_forever, listen
from meshbroker.store.interface import Store, StoreError
from meshbroker.store.sqlite import SqliteStore

log = logging.getLogger("meshbroker")


def check(settings: Settings) -> None:
    """Raise ConfigError for what would keep the node from starting."""
    listen(settings, "amqp.listen", settings.amqp.listen).close()


def run(settings: Settings) -> int:
    """Serve until SIGTERM or SIGINT. Returns the exit status."""
    logs.set_up()
    # Messages form no garbage cycles, and collecting while many are queued would only cost time.
    gc.set_threshold(100_000, 20, 100)
    try:
        with (
            closing(SqliteStore(settings.node.data_dir)) as store,
            listen(settings, "amqp.listen", settings.amqp.listen) as listener,
        ):
            trio.run(_serve, settings, store, listener)
    except StoreError as error:
        log.error("%s", error)
        return 1
    return 0


async def _serve(settings: Settings, store: Store, listener: socket.socket) -> None:
    name = settings.node.name
    for key in settings.without_effect:
        log.warning("%s has no effect yet", key)
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with open_driver(settings, store) as driver:
            async with trio.open_nursery() as accepting:
                accepting.start_soon(accept_forever, listener, driver.accept)
                log.info("node %s is ready on %s", name, Address(*listener.getsockname()[:2]))
                await anext(signals)
                accepting.cancel_scope.cancel()
            listener.close()
            log.info("node %s is stopping", name)
    log.info("node %s has stopped", name)
