import resource
import sqlite3
from contextlib import closing

import pytest

from meshbroker.store.interface import Batch, Changes, CommitError, StoreError
from meshbroker.store.sqlite import FILE_NAME, SqliteStore


def folder_bytes(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_a_damaged_batch_is_reported_and_kept_aside_while_its_neighbours_stay_readable(tmp_path):
    with closing(SqliteStore(tmp_path)) as store:
        store.commit(Changes(batches=[Batch(1, 0, 4, [b"good"]), Batch(1, 5, 9, [b"precious"])]))
    path = tmp_path / FILE_NAME
    path.write_bytes(path.read_bytes().replace(b"precious", b"precioux"))
    with closing(SqliteStore(tmp_path)) as store:
        contents = store.read(1)
        assert (contents.payloads, contents.damaged) == ([b"good"], [(5, 9)])
        store.commit(Changes(dropped_pages=[1]))
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT payload FROM damaged").fetchall() == [(b"precioux",)]


@pytest.mark.parametrize("count", [1, 128], ids=["payload files", "rows"])
def test_tidying_gives_space_back_to_the_file_system(tmp_path, count):
    payload = bytes((1 << 20) // count)
    with closing(SqliteStore(tmp_path)) as store:
        for page in range(60):
            store.commit(Changes(batches=[Batch(page, n, n, [payload]) for n in range(count)]))
        assert folder_bytes(tmp_path) > 60 << 20
        store.commit(Changes(dropped_pages=list(range(1, 60))))
        while store.tidy():
            pass
        assert folder_bytes(tmp_path) < 20 << 20
        assert store.read(0).payloads == [payload] * count


@pytest.mark.parametrize("kind", ["states", "definitions"])
def test_the_log_stays_small_whatever_the_commits_change(tmp_path, kind):
    store = SqliteStore(tmp_path)
    for turn in range(40):
        changes = Changes()
        for number in range(1, 201):
            if kind == "states":
                changes.states.append((number, bytes([turn]) * 5000))
            else:
                changes.definitions[number.to_bytes(4)] = bytes([turn]) * 5000
        store.commit(changes)
        assert folder_bytes(tmp_path) < 16 << 20
    store.close()


def test_a_file_that_is_no_store_is_refused_and_left_alone(tmp_path):
    (tmp_path / FILE_NAME).write_text("my notes, " * 100)
    with pytest.raises(StoreError, match="not a database"):
        SqliteStore(tmp_path)
    assert (tmp_path / FILE_NAME).read_text() == "my notes, " * 100


def test_a_store_keeps_a_reserve_and_spends_it_when_a_commit_finds_no_room(tmp_path):
    reserve = tmp_path / "reserve"
    with closing(SqliteStore(tmp_path)) as store:
        for page in range(20):
            store.commit(Changes(batches=[Batch(page, 0, 0, [bytes(1 << 20)])]))
            assert reserve.stat().st_size >= 1 << 20
        assert reserve.stat().st_blocks * 512 >= 8 << 20
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10 << 20, before[1]))
        try:
            with pytest.raises(CommitError):
                store.commit(Changes(batches=[Batch(20, 0, 0, [bytes(11 << 20)])]))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
        assert not reserve.exists()
