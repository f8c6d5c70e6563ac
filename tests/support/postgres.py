"""A throwaway PostgreSQL server on a loopback port."""

import os
import pwd
import signal
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

from meshbroker.store.postgres.session import Database
from meshbroker.store.postgres.store import PostgresStore
from tests.support.ports import HOST, reserved_port
from tests.support.waiting import TIMEOUT_S, wait_until

PASSWORD = "kept-secret-7"


class Server:
    def __init__(self, programs, folder, port, frugal):
        self.port = port
        self._frugal = frugal
        self._programs = programs
        self._folder = folder
        self._process = None
        self._as = {"cwd": folder}
        (folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # it refuses to run as root
            user = pwd.getpwnam("postgres")
            self._as |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            for path in (folder, folder / "password"):
                os.chown(path, user.pw_uid, user.pw_gid)
        options = ["-Ddata", "-Uadmin", "--pwfile=password", "--auth=password", "--no-sync", "--no-locale"]
        subprocess.run([programs / "initdb", *options, "-EUTF8"], check=True, capture_output=True, **self._as)

    def start(self):
        # With synchronous_commit off, a crash loses commits unless the store turns it on for itself.
        frugal = ["shared_buffers=16MB", "synchronous_commit=off", "fsync=off"] if self._frugal else []
        settings = ["unix_socket_directories=", *frugal]
        command = [self._programs / "postgres", "-Ddata", f"-h{HOST}", f"-p{self.port}"]
        self._process = subprocess.Popen(
            [*command, *(f"-c{each}" for each in settings)], stderr=subprocess.DEVNULL, **self._as
        )
        wait_until(self._answers, "PostgreSQL to start")

    def configure(self, files, settings):
        """Write files into the data folder, change settings, and restart."""
        for name, content in files.items():
            path = self._folder / "data" / name
            path.write_bytes(content)
            path.chmod(0o600)
            os.chown(path, self._as.get("user", -1), self._as.get("group", -1))
        for name, value in settings.items():
            sql(self.url(), f"ALTER SYSTEM SET {name} = '{value}'")
        self._process.send_signal(signal.SIGINT)
        self._process.wait(TIMEOUT_S)
        self.start()

    def crash(self):
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait(TIMEOUT_S)

    def url(self, database="postgres", user="admin"):
        return f"postgresql://{user}:{PASSWORD}@{HOST}:{self.port}/{database}"

    def empty_database(self):
        """Its URL, for an owner with no other rights. One is reused, as a database is hundreds of files."""
        if not sql(self.url(), "SELECT FROM pg_database WHERE datname = 'store'"):
            sql(self.url(), f"CREATE ROLE node LOGIN PASSWORD '{PASSWORD}'")
            sql(self.url(), "CREATE DATABASE store OWNER node")
        url = self.url("store", "node")
        sql(self.url(), "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'node'")
        sql(url, "DROP SCHEMA IF EXISTS meshbroker CASCADE")
        return url

    def _answers(self):
        assert self._process.poll() is None, "PostgreSQL exited"
        with suppress(psycopg.OperationalError):
            return sql(self.url(), "SELECT 1")


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as db:
        cursor = db.execute(statement)
        return cursor.fetchall() if cursor.description is not None else None


@contextmanager
def locked_store(url, name="node"):
    with closing(PostgresStore(Database(url), name)) as store:
        wait_until(store.lock.take, "the lock")
        yield store


def programs():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))
    if not found:
        pytest.skip("needs Debian's postgresql package")
    return found[-1].parent


@contextmanager
def running_server(*, frugal=True):
    found = programs()
    # Not under pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder, reserved_port() as port:
        server = Server(found, Path(folder), port, frugal)
        try:
            server.start()
            yield server
        finally:
            server.crash()
