"""A node's life as a process."""

from contextlib import ExitStack, closing

import trio

from meshbroker.config.settings import Settings
from meshbroker.log import log
from meshbroker.runtime import logs
from meshbroker.runtime.controls import rehearse
from meshbroker.runtime.data_folder import create, make_private
from meshbroker.runtime.databases import database_of
from meshbroker.runtime.garbage import start_collecting
from meshbroker.runtime.http.server import listen_http
from meshbroker.runtime.net.admission import raise_file_limit
from meshbroker.runtime.net.certificates import Contexts
from meshbroker.runtime.net.validity import log_dates, require_valid
from meshbroker.runtime.process import SIGNALS, Process, describe, listen_amqp, serve_node
from meshbroker.store.interface import StoreError
from meshbroker.store.sqlite import SqliteStore

__all__ = ["check", "describe", "run"]


def check(settings: Settings, ports: bool = True) -> None:
    """Raise ConfigError for what would keep the node from starting, or its peers from trusting it."""
    require_valid(Contexts(settings).files, settings.source)
    _try_start(settings, ports)


def _try_start(settings: Settings, ports: bool = True) -> None:
    if settings.node.store is not None:
        database_of(settings)
    if ports:
        with ExitStack() as stack:
            listen_amqp(settings, stack)
            if settings.http.enabled and settings.http.listen is not None:
                listen_http(settings).close()
    rehearse(settings)


def run(settings: Settings) -> int:
    """Serve until SIGTERM or SIGINT, and reload at SIGHUP. Returns the exit status."""
    logs.set_up(settings)
    raise_file_limit()
    contexts = Contexts(settings)
    log_dates(contexts.files)
    try:
        trio.run(_serve, settings, contexts)
    except StoreError as error:
        log.error("%s", error)
        return 1
    log.info("node %s has stopped", settings.node.name)
    return 0


async def _serve(settings: Settings, contexts: Contexts) -> None:
    start_collecting()
    with ExitStack() as stack:
        if settings.node.store is None:
            store = stack.enter_context(closing(SqliteStore(settings.node.data_dir)))
            make_private(settings.node.data_dir)
            listeners = listen_amqp(settings, stack)
            await serve_node(_process(settings, contexts, stack), store, listeners)
        else:
            _try_start(settings)  # a mistake must show now, and not when this process is needed
            database = database_of(settings)

            from meshbroker.runtime.failover.roles import serve_in_group

            create(settings.node.data_dir)
            make_private(settings.node.data_dir)
            await serve_in_group(_process(settings, contexts, stack), database)


def _process(settings: Settings, contexts: Contexts, stack: ExitStack) -> Process:
    http = stack.enter_context(listen_http(settings)) if settings.http.enabled else None
    return Process(settings, contexts, http, stack.enter_context(trio.open_signal_receiver(*SIGNALS)))
