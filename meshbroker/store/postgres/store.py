"""The store in PostgreSQL. Every write goes through the session that holds the node's lock."""

import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from meshbroker.store.interface import (
    BackupError,
    Changes,
    CommitError,
    Contents,
    SessionLost,
    Snapshot,
    StoreError,
)
from meshbroker.store.postgres.lock import Lock
from meshbroker.store.postgres.schema import mark_format, prepare
from meshbroker.store.postgres.session import Database, Session
from meshbroker.store.rows import TABLES, Row, Rows, batch_ids, batch_row, snapshot_of, verified
from meshbroker.store.sqlite_file import write_file

COMMIT_STEP_BYTES = 2 << 20
_BACKUP_STEP_BYTES = 1 << 20
_ROW_BYTES = 1 << 10  # what a row counts for in a step, beyond its size
_BLOBS = ("key", "value", "state", "payload")

_UNDEFINE = "DELETE FROM meshbroker.definitions WHERE node = %s AND digest = sha256(%b)"
_DEFINE = """
INSERT INTO meshbroker.definitions VALUES (%s, %b, %b)
ON CONFLICT (node, digest) DO UPDATE SET value = excluded.value
"""
_DROP_STATES = "DELETE FROM meshbroker.pages WHERE node = %s AND id = ANY(%b::bigint[])"
_DROP_BATCHES = "DELETE FROM meshbroker.batches WHERE node = %s AND id BETWEEN %s AND %s"
_ADD_BATCH = "INSERT INTO meshbroker.batches VALUES (%s, %s::bigint, %s::bigint, %s::bigint, %b)"
_SET_STATE = """
INSERT INTO meshbroker.pages VALUES (%s, %s::bigint, %s::bigint, %b)
ON CONFLICT (node, id) DO UPDATE SET checksum = excluded.checksum, state = excluded.state
"""
_READ = """
SELECT id, last, checksum, payload FROM meshbroker.batches WHERE node = %s AND id BETWEEN %s AND %s
ORDER BY id
"""
_KEEP_ASIDE = f"WITH bad AS ({_DROP_BATCHES} RETURNING *) INSERT INTO meshbroker.damaged SELECT * FROM bad"


class PostgresStore:
    """Take `lock` before anything else. Whatever loses the connection raises SessionLost."""

    def __init__(self, database: Database, name: str) -> None:
        self._session = Session(database)
        try:
            self._node = prepare(self._session, name)
        except BaseException:
            self._session.close()
            raise
        self.lock = Lock(self._session, self._node)
        self.lease = self._session.lease
        self._marked = False

    def load(self) -> Snapshot:
        definitions, pages = self._fetch("definitions"), sorted(self._fetch("pages"))
        snapshot = snapshot_of(definitions, pages, self._session.database)
        for page in snapshot.damaged:
            with self._session.use() as db, db.transaction():
                db.execute(_KEEP_ASIDE, (self._node, *batch_ids(page)))
                db.execute(_DROP_STATES, (self._node, [page]))
        return snapshot

    def commit(self, changes: Changes) -> None:
        """One transaction, sent in steps. Each renews the lease, so a large one only takes longer."""
        self._mark_format()
        node, definitions = self._node, changes.definitions.items()
        step_bytes = 0

        def send(statement: str, rows: Iterable[tuple[object, ...]]) -> None:
            nonlocal step_bytes
            step = []
            for row in rows:
                step.append((node, *row))
                step_bytes += _ROW_BYTES + sum(len(each) for each in row if isinstance(each, bytes))
                if step_bytes >= COMMIT_STEP_BYTES:
                    cursor.executemany(statement, step)
                    self._session.catch_up(pipeline)
                    step, step_bytes = [], 0
            if step:
                cursor.executemany(statement, step)

        with self._session.use() as db, db.pipeline() as pipeline, db.cursor() as cursor:
            cursor.execute("BEGIN")
            send(_UNDEFINE, ((key,) for key, value in definitions if value is None))
            send(_DEFINE, (item for item in definitions if item[1] is not None))
            if changes.dropped_pages:
                cursor.execute(_DROP_STATES, (node, changes.dropped_pages))
            send(_DROP_BATCHES, map(batch_ids, changes.dropped_pages))
            send(_ADD_BATCH, map(batch_row, changes.batches))
            send(_SET_STATE, ((page, zlib.crc32(state), state) for page, state in changes.states))
            cursor.execute("COMMIT")

    def read(self, page: int) -> Contents:
        def keep_aside(batch: int) -> None:
            with suppress(CommitError), self._session.use() as db:
                db.execute(_KEEP_ASIDE, (self._node, batch, batch))

        with self._session.use() as db:
            rows = db.execute(_READ, (self._node, *batch_ids(page)), binary=True).fetchall()
        return verified(page, rows, keep_aside)

    def read_all(self, pages: list[int]) -> dict[int, Contents]:
        return {page: self.read(page) for page in pages}

    def tidy(self) -> bool:
        """Autovacuum does it."""
        return False

    def backup(self, path: Path, between_steps: Callable[[], None]) -> None:
        """Reads one snapshot on a second connection, so that the first can go on committing."""

        def rows(table: str) -> Iterator[Row]:
            step_bytes = 0
            for row in streams[table]:
                yield row
                step_bytes += _ROW_BYTES + len(row[-1])
                if step_bytes >= _BACKUP_STEP_BYTES:
                    step_bytes = 0
                    between_steps()

        def read(table: str) -> Generator[Row, None, None]:
            try:
                yield from _rows(reader, self._node, table)
            except (StoreError, CommitError) as error:
                raise BackupError(str(error)) from None

        try:
            reader = self._session.helper = Session(self._session.database)
        except SessionLost as error:
            raise BackupError(str(error)) from None
        streams = {table: read(table) for table in TABLES}
        try:
            try:
                with reader.use() as db:
                    db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            except StoreError as error:
                raise BackupError(str(error)) from None
            write_file(path, rows)
        finally:
            for stream in streams.values():
                stream.close()
            reader.close()

    def rows(self, table: str) -> Generator[Row, None, None]:
        return _rows(self._session, self._node, table)

    def replace(self, rows: Rows) -> None:
        self._mark_format()
        with self._session.use() as db, db.transaction(), db.cursor() as cursor:
            for table, columns in TABLES.items():
                cursor.execute(f"DELETE FROM meshbroker.{table} WHERE node = %s", [self._node])
                statement = f"COPY meshbroker.{table} (node, {', '.join(columns)}) FROM STDIN (FORMAT binary)"
                with cursor.copy(statement) as copy:
                    copy.set_types(["int4", *("bytea" if each in _BLOBS else "int8" for each in columns)])
                    for row in rows(table):
                        copy.write_row((self._node, *row))
                        # On Linux psycopg lets libpq buffer without bound for a server that is slower.
                        self._session.flush()

    def close(self) -> None:
        self._session.close()

    def _mark_format(self) -> None:
        if not self._marked:
            mark_format(self._session, self._node)
            self._marked = True

    def _fetch(self, table: str) -> list[Row]:
        """At once: to a standby, a backend that waits on a slow reader looks stuck."""
        with self._session.use() as db:
            cursor = db.execute(_select(table), [self._node], binary=True)
        return cursor.fetchall()


def _rows(session: Session, node: int, table: str) -> Generator[Row, None, None]:
    with session.use() as db, closing(db.cursor(binary=True)) as cursor:
        yield from cursor.stream(_select(table), [node])


def _select(table: str) -> str:
    return f"SELECT {', '.join(TABLES[table])} FROM meshbroker.{table} WHERE node = %s"
