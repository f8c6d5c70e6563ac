"""A process whose store is in PostgreSQL: a standby, then the leader, and a standby again if it must."""

from contextlib import ExitStack, suppress

import trio

from meshbroker.config.errors import ConfigError
from meshbroker.log import log
from meshbroker.runtime.controls import prepare_reload
from meshbroker.runtime.driver import plain_errors
from meshbroker.runtime.failover.election import Election, off_thread
from meshbroker.runtime.http.server import serve_standby_http
from meshbroker.runtime.process import Process, listen_amqp, serve_node
from meshbroker.store.interface import CommitError, SessionLost, Snapshot, StoreError
from meshbroker.store.postgres.session import Database
from meshbroker.store.postgres.store import PostgresStore
from meshbroker.store.sqlite import FILE_NAME

_RESIGN_S = 2.0


async def serve_in_group(process: Process, database: Database) -> None:
    while not process.stopping:
        with ExitStack() as stack:
            if won := await _stand_by(process, database, stack):
                await _lead(process, *won, stack)


async def _stand_by(
    process: Process, database: Database, stack: ExitStack
) -> tuple[PostgresStore, Snapshot] | None:
    election = Election(database, process.settings.node.name)
    won = None
    reloading = trio.Lock()

    async def reload() -> None:
        async with reloading:
            await _reload(process)

    async def obey() -> None:
        await process.obey("standby", reload)
        nursery.cancel_scope.cancel()

    with plain_errors():
        async with trio.open_nursery() as nursery:
            if process.http is not None:
                await nursery.start(
                    serve_standby_http,
                    *(process.settings, process.http, lambda: process.contexts, lambda: election.reason),
                )
            nursery.start_soon(obey)
            won = await election.win(stack)
            async with reloading:
                nursery.cancel_scope.cancel()
    return None if process.stopping else won


async def _reload(process: Process) -> None:
    try:
        process.settings, process.contexts, changes = await off_thread(
            lambda: prepare_reload(process.settings, process.contexts)
        )
    except ConfigError as error:
        log.error("reload refused, and nothing has changed: %s", error)
        raise
    log.info("reloaded %s: %s", process.settings.source, "; ".join(changes) or "no changes")


async def _lead(process: Process, store: PostgresStore, snapshot: Snapshot, stack: ExitStack) -> None:
    node = process.settings.node
    embedded = node.data_dir / FILE_NAME
    if not snapshot.definitions and embedded.exists():
        log.warning("%s is not used, as node.store is set; see `meshbroker store copy`", embedded)
    try:
        await serve_node(process, store, listen_amqp(process.settings, stack), snapshot, store.lease)
    except SessionLost as error:
        log.warning("node %s no longer leads: %s", node.name, error)
        return
    # Without this, the next leader only waits longer.
    with trio.move_on_after(_RESIGN_S), suppress(StoreError, CommitError):
        await off_thread(lambda: store.lock.set_leased(False))
