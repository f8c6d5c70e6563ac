"""One connection to PostgreSQL. It is never made again: a lock lasts only as long as its session."""

import logging
import os
import selectors
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from meshbroker.store.interface import CommitError, SessionLost, StoreError
from meshbroker.store.lease import PROVE_EVERY_S, SILENCE_S, Lease, now
from meshbroker.store.postgres.tls import Connection, connect

_OLDEST_SERVER = 14  # for idle_session_timeout
_SILENCE_MS = round(SILENCE_S * 1000)
_DEFAULTS = {
    "application_name": "meshbroker",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": str(_SILENCE_MS),
}
_SETTINGS = f"""
SET synchronous_commit = on;
SET idle_session_timeout = {_SILENCE_MS};
SET idle_in_transaction_session_timeout = {_SILENCE_MS};
SET statement_timeout = 0;
SET lock_timeout = 0;
SET default_transaction_isolation = 'read committed';
"""

# It warns of the errors that follow from one that it raises.
logging.getLogger("psycopg").setLevel(logging.ERROR)


class Database:
    """Where the store is. Its text has no password."""

    def __init__(self, url: str, password: str | None = None) -> None:
        try:
            given = {key: str(value) for key, value in conninfo_to_dict(url).items()}
            if not all(port.isdecimal() for port in given.get("port", "").split(",") if port):
                raise ValueError
        except (psycopg.Error, ValueError):  # libpq's message quotes the URL
            raise StoreError(
                "node.store is not a URL that PostgreSQL reads; check its port, its parameters' names and "
                "its percent-encoding"
            ) from None
        # A replica would grant the lock too.
        self._parameters: dict[str, Any] = _DEFAULTS | given | {"target_session_attrs": "read-write"}
        self._parameters["client_encoding"] = "UTF8"  # or an SQL_ASCII database's text would come as bytes
        if password is not None:
            self._parameters["password"] = password

    def __str__(self) -> str:
        name, host = self._parameters.get("dbname"), self._parameters.get("host")
        return "the database" + (f" {name!r}" if name else "") + (f" at {host}" if host else "")

    def connect(self) -> Connection:
        try:
            return connect({"autocommit": True, "prepare_threshold": 1} | self._parameters)
        except psycopg.Error as error:
            raise SessionLost(f"cannot connect to {self}: {_in_words(error)}") from None


class Session:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.lease = Lease(self._sever)
        self.helper: Session | None = None  # a second session, which ends with this one
        self._db = database.connect()
        self._socket = socket.socket(fileno=os.dup(self._db.fileno()))
        self._in_use = threading.Lock()
        self._ended = threading.Event()
        try:
            if self._db.info.server_version < _OLDEST_SERVER * 10_000:
                raise StoreError(f"{database} must be on PostgreSQL {_OLDEST_SERVER} or later")
            with self.use() as db:
                db.execute(_SETTINGS)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def use(self) -> Iterator[Connection]:
        """The block must make a round trip, which renews the lease."""
        with self._in_use:
            asked_at = now()
            try:
                try:
                    yield self._db
                except psycopg.errors.DiskFull as error:
                    self._db.rollback()
                    self.lease.renew(asked_at)
                    raise CommitError(f"cannot write to {self.database}: {_in_words(error)}") from None
            except psycopg.Error as error:
                passing = (psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction)
                if self._db.closed or isinstance(error, passing):
                    raise SessionLost(self.lease.end(f"lost {self.database}: {_in_words(error)}")) from None
                raise StoreError(f"{self.database}: {_in_words(error)}") from None
            self.lease.renew(asked_at)

    def catch_up(self, pipeline: psycopg.Pipeline) -> None:
        """Within `use`: wait until the server has done all that was sent. That round trip is a proof too."""
        asked_at = now()
        pipeline.sync()
        self.lease.renew(asked_at)

    def flush(self) -> None:
        """Within `use`: wait until the socket has taken all that libpq holds."""
        while self._db.pgconn.flush():
            with selectors.DefaultSelector() as selector:
                selector.register(self._socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
                selector.select()
            self._db.pgconn.consume_input()

    def keep_proving(self) -> None:
        threading.Thread(target=self._prove, name="lease", daemon=True).start()

    def close(self) -> None:
        self.lease.end("the store is closed")
        with self._in_use:
            self._db.close()
            self._socket.close()

    def _prove(self) -> None:
        try:
            while not self._ended.wait(max(0.0, self.lease.proved_at + PROVE_EVERY_S - now())):
                if now() >= self.lease.proved_at + PROVE_EVERY_S:
                    with self.use() as db:
                        db.execute("SELECT 1")
        except (StoreError, CommitError) as error:
            self.lease.end(str(error))

    def _sever(self) -> None:
        """Frees any thread that waits for the server."""
        self._ended.set()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        if (helper := self.helper) is not None:
            helper.lease.end("the store is closed")


def _in_words(error: psycopg.Error) -> str:
    return error.diag.message_primary or " ".join(str(error).partition("\n")[0].split())
