"""When a store of format 1 is marked as a newer one, and what a process of format 1 meets afterwards."""

import sqlite3
from contextlib import closing

import psycopg
import pytest

from meshbroker.runtime.salvage import salvage
from meshbroker.store import copying
from meshbroker.store.formats import FORMAT
from meshbroker.store.interface import Changes
from meshbroker.store.postgres.session import Database
from meshbroker.store.postgres.store import PostgresStore
from meshbroker.store.sqlite import FILE_NAME, SqliteStore
from tests.e2e.store.test_stored_formats import DUMPS
from tests.support.postgres import locked_store, sql

REFUSAL = rf"node home has format {FORMAT}, newer than format 1 .*; upgrade meshbroker"


def format_of(file):
    with closing(sqlite3.connect(file)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


@pytest.fixture
def old_file(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as db:
        db.executescript((DUMPS / "1.sql").read_text())
    return tmp_path / FILE_NAME


@pytest.fixture
def old_database(database):
    sql(database, (DUMPS / "1-mesh.postgres.sql").read_text())
    return database


def start_as_format_1(database, name):
    """What such a process asks at its start, and for `store copy`. Returns its node's id."""
    assert sql(database, "SELECT FROM pg_tables WHERE schemaname = 'meshbroker' AND tablename = 'format'")
    assert sql(database, "SELECT version FROM meshbroker.format") == [(1,)]
    found = sql(database, f"SELECT id FROM meshbroker.nodes WHERE name = '{name}'")
    return (found or sql(database, f"INSERT INTO meshbroker.nodes (name) VALUES ('{name}') RETURNING id"))[0][
        0
    ]


def lead_as_format_1(database, node):
    """What it does between taking the lock and serving."""
    assert sql(database, f"UPDATE meshbroker.nodes SET leased = true WHERE id = {node} RETURNING id")


def test_a_sound_store_of_an_earlier_format_is_salvaged_as_it_is(old_file, tmp_path_factory):
    target = tmp_path_factory.mktemp("salvaged")
    report = salvage(old_file.parent, target, "/")
    assert (report.copied.total() > 0, report.lost.total(), report.notes) == (True, 0, [])
    with closing(SqliteStore(old_file.parent)) as old, closing(SqliteStore(target)) as new:
        assert (new.load(), list(new.rows("batches"))) == (old.load(), list(old.rows("batches")))


def test_an_embedded_store_is_marked_by_its_first_write_and_so_are_its_backups(old_file):
    with closing(SqliteStore(old_file.parent)) as store:
        before = store.load()
    assert format_of(old_file) == 1
    with closing(SqliteStore(old_file.parent)) as store:
        store.commit(Changes({b"new": b""}))
        store.backup(old_file.with_name("backup"), lambda: None)
        assert store.load().definitions == before.definitions | {b"new": b""}
    assert format_of(old_file) == format_of(old_file.with_name("backup")) == FORMAT


def test_a_standby_marks_nothing(old_database):
    with locked_store(old_database, "home") as leader:
        leader.load()
        with closing(PostgresStore(Database(old_database), "home")) as standby:
            assert not standby.lock.take()
    lead_as_format_1(old_database, start_as_format_1(old_database, "home"))


def test_a_marked_node_is_closed_to_format_1_and_the_others_in_its_database_are_not(old_database):
    waiting = {name: start_as_format_1(old_database, name) for name in ("home", "far")}
    with locked_store(old_database, "home") as store:
        store.commit(Changes({b"new": b""}))
        store.lock.set_leased(False)
    with pytest.raises(psycopg.errors.RaiseException, match=REFUSAL):
        start_as_format_1(old_database, "home")
    with pytest.raises(psycopg.errors.RaiseException, match=REFUSAL):
        lead_as_format_1(old_database, waiting["home"])
    assert start_as_format_1(old_database, "far") == waiting["far"]
    for name in ("far", "hom", "home-2"):
        lead_as_format_1(old_database, start_as_format_1(old_database, name))


def test_a_copy_marks_its_target_and_not_its_source(old_file, database):
    with closing(SqliteStore(old_file.parent)) as source, locked_store(database, "home") as target:
        copying.copy(source, target)
        target.backup(old_file.with_name("backup"), lambda: None)
    assert (format_of(old_file), format_of(old_file.with_name("backup"))) == (1, FORMAT)
    with pytest.raises(psycopg.errors.RaiseException, match=REFUSAL):
        start_as_format_1(database, "home")
    lead_as_format_1(database, start_as_format_1(database, "other"))
