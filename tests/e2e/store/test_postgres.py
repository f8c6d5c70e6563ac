from contextlib import closing
from itertools import pairwise

import psycopg
import pytest

from meshbroker.store import lease
from meshbroker.store.formats import FORMAT
from meshbroker.store.interface import Batch, Changes, CommitError, SessionLost, Snapshot, StoreError
from meshbroker.store.postgres import lock as postgres_lock
from meshbroker.store.postgres.schema import LOCK_CLASS
from meshbroker.store.postgres.session import Database
from meshbroker.store.postgres.store import COMMIT_STEP_BYTES, PostgresStore
from meshbroker.store.rows import batch_ids
from tests.support.postgres import locked_store, sql
from tests.support.proxy import Proxy
from tests.support.waiting import stays_true, wait_until


def two_pages():
    batches = [Batch(1, 0, 1, [b"a"]), Batch(1, 2, 4, [b"b"]), Batch(2, 0, 0, [b"c"])]
    return Changes({b"key": b"value"}, [], batches, [(1, b"one"), (2, b"two")])


def test_nodes_in_one_database_have_their_own_locks_and_rows(database):
    with locked_store(database, "a") as a, locked_store(database, "b") as b:
        a.commit(two_pages())
        assert b.load() == Snapshot() and b.read(1).payloads == []
        b.commit(Changes({b"key": None}, [1, 2]))
        assert a.load() == Snapshot({b"key": b"value"}, [(1, b"one"), (2, b"two")])
        assert a.read(1).payloads == [b"a", b"b"]
        with closing(PostgresStore(Database(database), "a")) as second:
            assert not second.lock.take()


def test_what_fails_its_checksum_is_kept_aside(database):
    with locked_store(database) as store:
        store.commit(two_pages())
        sql(database, "UPDATE meshbroker.batches SET payload = 'x' WHERE payload = 'b'")
        sql(database, "UPDATE meshbroker.pages SET state = 'x' WHERE id = 2")
        contents = store.read(1)
        assert (contents.payloads, contents.damaged) == ([b"a"], [(2, 4)])
        assert store.load().damaged == [2]
        assert store.load().damaged == store.read(1).damaged == store.read(2).payloads == []
    assert sql(database, "SELECT payload FROM meshbroker.damaged ORDER BY 1") == [(b"c",), (b"x",)]


@pytest.mark.parametrize(
    "change", [f"format SET version = {FORMAT + 1}", f"nodes SET name = 'node/{FORMAT + 1}'"]
)
def test_a_newer_format_is_refused_at_a_start_and_at_a_takeover(database, change):
    with closing(PostgresStore(Database(database), "node")) as standby:
        sql(database, f"UPDATE meshbroker.{change}")
        for step in (standby.lock.take, lambda: PostgresStore(Database(database), "node")):
            with pytest.raises(StoreError, match=rf"format {FORMAT + 1}.*upgrade"):
                step()


def test_a_commit_that_finds_no_room_changes_nothing_and_keeps_the_lock(database):
    with locked_store(database) as store:
        sql(
            database,
            "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';"
            "CREATE TRIGGER no_room BEFORE INSERT ON meshbroker.batches EXECUTE FUNCTION no_room()",
        )
        for _ in range(3):
            with pytest.raises(CommitError):
                store.commit(two_pages())
        assert store.load() == Snapshot()
        sql(database, "DROP FUNCTION no_room CASCADE")
        store.commit(two_pages())
        store.lease.check()
        assert store.read(2).payloads == [b"c"]


def large_commit():
    pages = range(1, 101)
    return Changes(
        {}, [], [Batch(page, 0, 0, [bytes(256 << 10)]) for page in pages], [(p, b"s") for p in pages]
    )


def test_a_large_commit_renews_the_lease_as_it_goes(postgres, database, monkeypatch):
    with closing(Proxy(postgres.port)) as proxy:
        with locked_store(database.replace(f":{postgres.port}/", f":{proxy.port}/")) as store:
            renew, sent = store.lease.renew, [0]
            monkeypatch.setattr(store.lease, "renew", lambda at: (sent.append(len(proxy.traffic)), renew(at)))
            began = lease.now()
            store.commit(large_commit())
            assert store.lease.proved_at > began
        assert sent[-1] > 25 << 20
        assert max(after - before for before, after in pairwise(sent)) < COMMIT_STEP_BYTES + (300 << 10)


def test_a_large_commit_that_fails_in_a_late_step_changes_nothing(database):
    with locked_store(database) as store:
        sql(
            database,
            "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';"
            "CREATE TRIGGER no_room BEFORE INSERT ON meshbroker.batches FOR EACH ROW "
            f"WHEN (NEW.id = {batch_ids(60)[0]}) EXECUTE FUNCTION no_room()",
        )
        with pytest.raises(CommitError):
            store.commit(large_commit())
        assert sql(database, "SELECT count(*) FROM meshbroker.batches") == [(0,)]
        sql(database, "DROP FUNCTION no_room CASCADE")
        store.commit(large_commit())
        assert len(store.load().states) == 100


def test_an_older_proof_does_not_shorten_the_lease():
    held = lease.Lease(lambda: None)
    held.renew(lease.now())
    held.renew(lease.now() - 2 * lease.SILENCE_S)
    held.check()


def test_a_store_whose_session_ended_writes_nothing_more(database):
    with locked_store(database) as store:
        others = "usename = current_user AND pid <> pg_backend_pid()"
        sql(database, f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}")
        for action in (lambda: store.commit(two_pages()), store.lease.check, lambda: store.read(1)):
            with pytest.raises(SessionLost):
                action()
    with locked_store(database) as store:
        assert store.load() == Snapshot()


@pytest.mark.parametrize("stuck", [True, False], ids=["mid-protocol", "working"])
def test_only_a_holder_that_waits_for_its_client_is_evicted(database, monkeypatch, stuck):
    monkeypatch.setattr(postgres_lock, "_EVICT", postgres_lock._EVICT.replace("10.0 s", "0.1 s"))
    with (
        closing(PostgresStore(Database(database), "node")) as standby,
        closing(psycopg.connect(database, autocommit=True)) as holder,
    ):
        holder.execute(f"SELECT pg_advisory_lock({LOCK_CLASS}, 1)")
        holder.pgconn.enter_pipeline_mode()
        holder.pgconn.send_query_params(b"SELECT 1" if stuck else b"SELECT pg_sleep(5)", None)
        holder.pgconn.send_flush_request()
        holder.pgconn.flush()
        assert not standby.lock.take()
        if stuck:
            wait_until(standby.lock.evict_stuck_holder, "the eviction")
            wait_until(standby.lock.take, "the lock")
        else:
            assert stays_true(lambda: not standby.lock.evict_stuck_holder())


def test_a_database_with_no_encoding_will_do(postgres):
    """It is what initdb makes in the C locale."""
    sql(postgres.url(), "CREATE DATABASE plain ENCODING 'SQL_ASCII' TEMPLATE template0")
    with locked_store(postgres.url("plain"), "zürich") as store:
        store.commit(Changes({b"key": b"value"}))
        assert store.load().definitions == {b"key": b"value"}
