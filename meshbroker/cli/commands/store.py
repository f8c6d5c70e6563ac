"""`store copy` and `store salvage`: moving a stopped node's data to another store."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from meshbroker.broker.base.names import DELAY_PREFIX
from meshbroker.cli.options import file_argument, option
from meshbroker.cli.terminal.failures import Failure

if TYPE_CHECKING:
    from meshbroker.config.settings import Settings
    from meshbroker.store.rows import Copyable

_LOCK_TRIES = 10  # the server takes a moment to see that a process has gone
_LOCK_PAUSE_S = 0.1


class Kind(StrEnum):
    POSTGRESQL = "postgresql"
    EMBEDDED = "embedded"


@contextmanager
def stopped_database(settings: "Settings") -> Iterator["Copyable"]:
    """The node's store in PostgreSQL, with its lock held."""
    from meshbroker.runtime.databases import database_of

    database, name = database_of(settings), settings.node.name

    from meshbroker.store.postgres.store import PostgresStore

    with closing(PostgresStore(database, name)) as store:
        for _ in range(_LOCK_TRIES):
            if store.lock.take():
                break
            time.sleep(_LOCK_PAUSE_S)
        else:
            raise Failure(f"node {name} is running on {database}; stop it and its standbys")
        yield store


def copy(
    file: Annotated[Path, file_argument("The node's TOML file, with node.store set.")],
    to: Annotated[Kind, option("--to", "The store to fill, which must be empty.")],
) -> None:
    """Copy a stopped node's data between its data folder and its database."""
    from meshbroker.config.load import load
    from meshbroker.runtime.databases import database_of
    from meshbroker.store import copying
    from meshbroker.store.interface import CommitError, StoreError
    from meshbroker.store.sqlite import FILE_NAME, SqliteStore

    settings = load(file)
    node = settings.node
    if node.store is None:
        raise Failure(f"{file}: node.store is missing; a copy in either direction needs it")
    database, path = database_of(settings), node.data_dir / FILE_NAME
    if to is Kind.POSTGRESQL and not path.exists():
        raise Failure(f"there is no {path} to copy; check node.data_dir")

    try:
        with ExitStack() as stack:
            remote = stack.enter_context(stopped_database(settings))
            local = stack.enter_context(closing(SqliteStore(node.data_dir)))
            tally = copying.copy(local, remote) if to is Kind.POSTGRESQL else copying.copy(remote, local)
    except (StoreError, CommitError) as error:
        raise Failure(str(error)) from None
    target = database if to is Kind.POSTGRESQL else path
    print(f"copied {tally.rows} rows ({tally.size_bytes} bytes) to {target}, and verified them")
    if to is Kind.EMBEDDED:
        print(f"remove node.store from {file} to use them")


def salvage(
    file: Annotated[Path, file_argument("The node's TOML file.")],
    to: Annotated[
        Path | None, option("--to FOLDER", "A new or empty folder; by default DATA_DIR.salvaged.")
    ] = None,
    vhost: Annotated[str, option("--vhost NAME", "Where messages go whose queue is not known.")] = "/",
) -> None:
    """Copy what is readable of a stopped node's damaged store into a new one."""
    from meshbroker.config.load import load
    from meshbroker.runtime import salvage as salvaging
    from meshbroker.store.interface import StoreError

    node = load(file).node
    if node.store is not None:
        raise Failure(f"{file}: node.store is set, and only the embedded store can be salvaged")
    source = node.data_dir.resolve()
    target = to or source.with_name(f"{source.name}.salvaged")
    try:
        report = salvaging.salvage(source, target, vhost)
    except StoreError as error:
        raise Failure(str(error)) from None
    for (its_vhost, queue), copied in sorted(report.copied.items()):
        what = "committed transactions" if queue == salvaging.UNPLACED else f"queue {queue!r}"
        if queue.startswith(DELAY_PREFIX):
            what = f"delayed exchange {queue.removeprefix(DELAY_PREFIX)!r}"
        print(f"{what} in vhost {its_vhost!r}: {copied} copied, {report.lost[its_vhost, queue]} lost")
    for note in report.notes:
        print(note)
    print(f"copied {report.copied.total()} messages to {target}; {report.lost.total()} are lost")
    print(f"to use them, move {source} away and put {target} in its place")
