"""Large payloads, in their files beside the SQLite file."""

import errno
import os
import random
import resource
import shutil
import sqlite3
import zlib
from contextlib import ExitStack, closing, suppress
from unittest.mock import Mock

import pytest

from meshbroker.store import payload_space
from meshbroker.store.interface import BackupError, Batch, Changes, CommitError, Contents, StoreError
from meshbroker.store.payloads import payload_files
from meshbroker.store.reserve import owed_bytes
from meshbroker.store.rows import batch_ids
from meshbroker.store.sqlite import FILE_NAME, SqliteStore
from meshbroker.store.sqlite_file import SPARE_BYTES, write_file
from tests.support.disk import overwrite, root_of

SIZE_BYTES = 256 << 10
NOISE = random.Random(0).randbytes(SIZE_BYTES + 1000)


def payload(page):
    return NOISE[page : page + SIZE_BYTES]


def written(pages):
    """Some have a few large parts, and some many small ones."""
    batches = []
    for page in pages:
        data, step = payload(page), 100_000 if page % 2 else 1000
        batches.append(Batch(page, 0, 3, [data[at : at + step] for at in range(0, SIZE_BYTES, step)]))
    return Changes(batches=batches, states=[(page, b"state") for page in pages])


def whole(store, pages):
    return [page for page in pages if store.read(page) == Contents([payload(page)])]


def files(folder):
    return sorted(payload_files(folder / FILE_NAME).values())


def file_bytes(folder):
    return sum(path.stat().st_size for path in files(folder))


def tidy(store):
    while store.tidy():
        pass


def test_large_payloads_are_written_once_and_privately_and_small_commits_touch_no_file(tmp_path):
    with closing(SqliteStore(tmp_path)) as store:
        store.commit(written([1]))
        assert not files(tmp_path)
        changes = written(range(2, 42))
        changes.batches.append(Batch(2, 4, 4, [b"small"]))
        store.commit(changes)
        assert store.read(2).payloads == [payload(2), b"small"]
    assert [(each.stat().st_size, each.stat().st_mode & 0o77) for each in files(tmp_path)] == [(10 << 20, 0)]
    assert (tmp_path / FILE_NAME).stat().st_size < 2 * SIZE_BYTES


@pytest.mark.parametrize("restarts", [False, True])
def test_payloads_that_stay_hold_little_room_and_few_descriptors(tmp_path, restarts):
    kept, descriptors = list(range(0, 240, 10)), len(os.listdir("/dev/fd"))
    store = SqliteStore(tmp_path)
    for first in kept:
        store.commit(written(range(first, first + 10)))
    store.commit(Changes(dropped_pages=[page for page in range(240) if page not in kept]))
    if restarts:
        store.close()
        store = SqliteStore(tmp_path)
    with closing(store):
        assert whole(store, range(240)) == kept
        assert len(os.listdir("/dev/fd")) <= descriptors + 5
        tidy(store)
        assert file_bytes(tmp_path) <= len(kept) * SIZE_BYTES + SPARE_BYTES
        assert whole(store, range(240)) == kept
        store.commit(Changes(dropped_pages=kept))
        tidy(store)
        assert not files(tmp_path)


def test_a_refused_commit_takes_its_payloads_back_and_frees_nothing(tmp_path):
    with closing(SqliteStore(tmp_path)) as store:
        store.commit(written([1, 2]))
        changes = written([3, 4])
        changes.dropped_pages, changes.definitions = [1, 2], {b"too large": bytes(3 << 20)}
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, before[1]))
        try:
            with pytest.raises(CommitError):
                store.commit(changes)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
        tidy(store)
        assert (whole(store, range(5)), file_bytes(tmp_path)) == ([1, 2], 2 * SIZE_BYTES)
        store.commit(changes)
        assert whole(store, range(5)) == [3, 4]


@pytest.mark.parametrize("call", ["sync_data", "sync"])
def test_a_failed_sync_is_fatal_even_for_lack_of_room_and_leaves_no_leak(tmp_path, monkeypatch, call):
    with closing(SqliteStore(tmp_path)) as store, pytest.raises(StoreError, match="it failed"):
        monkeypatch.setattr(payload_space, call, Mock(side_effect=OSError(errno.ENOSPC, "it failed")))
        store.commit(written([1, 2]))
    assert files(tmp_path)
    with closing(SqliteStore(tmp_path)) as store:
        tidy(store)
        assert (store.load().states, files(tmp_path)) == ([], [])


@pytest.mark.parametrize("free", [0, 1])
def test_a_store_works_while_clients_have_taken_the_descriptors(tmp_path, free):
    """With one that is free, a new file can be opened, but its folder cannot be synced."""
    with closing(SqliteStore(tmp_path)) as store:
        store.commit(written([1, 2]))
    with closing(SqliteStore(tmp_path)) as store, ExitStack() as stack:
        before, taken = resource.getrlimit(resource.RLIMIT_NOFILE), []
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, before)
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, before[1]))
        with suppress(OSError):
            while True:
                taken.append(stack.enter_context(open(os.devnull, "rb")))
        for file in taken[:free]:
            file.close()
        assert (whole(store, [1, 2]), owed_bytes(tmp_path / FILE_NAME)) == ([1, 2], 0)
        store.commit(written([3, 4]))
        assert whole(store, range(5)) == [1, 2, 3, 4]


def test_a_backup_that_cannot_read_a_payload_fails_alone(tmp_path, monkeypatch):
    with closing(SqliteStore(tmp_path / "data")) as store:
        store.commit(written([1, 2]))
        with monkeypatch.context() as patch, pytest.raises(BackupError, match="too many"):
            patch.setattr(os, "open", Mock(side_effect=OSError(errno.EMFILE, "too many")))
            store.backup(tmp_path / "copy", lambda: None)
        assert whole(store, [1, 2]) == [1, 2]


def test_a_failed_read_is_fatal_and_drops_nothing(tmp_path, monkeypatch):
    with closing(SqliteStore(tmp_path)) as store:
        store.commit(written([1, 2]))
        with monkeypatch.context() as patch, pytest.raises(StoreError, match="it failed"):
            patch.setattr(os, "pread", Mock(side_effect=OSError(errno.EIO, "it failed")))
            store.read(1)
        assert whole(store, [1, 2]) == [1, 2]


@pytest.mark.parametrize(
    ("spoil", "lost"),
    [
        (lambda path: overwrite(path, SIZE_BYTES), [2]),
        (lambda path: os.truncate(path, 2 * SIZE_BYTES - 1), [2, 3]),
        (os.unlink, [1, 2, 3]),
    ],
)
def test_what_a_file_has_lost_is_set_aside_and_the_rest_is_served(tmp_path, spoil, lost):
    with closing(SqliteStore(tmp_path)) as store:
        store.commit(written([1, 2, 3]))
    with closing(SqliteStore(tmp_path)) as store:
        spoil(*files(tmp_path))
        store.commit(written([4, 5, 6]))
        assert [page for page in range(7) if store.read(page).damaged == [(0, 3)]] == lost
        tidy(store)
        assert whole(store, range(7)) == [page for page in range(1, 7) if page not in lost]
        assert len(list(store.rows("damaged"))) == len(lost)


def test_a_store_without_its_payload_files_is_refused_until_they_are_back(tmp_path):
    with closing(SqliteStore(tmp_path)) as store:
        store.commit(written([1, 2]))
    [path] = files(tmp_path)
    path.rename(tmp_path / "elsewhere")
    with pytest.raises(StoreError, match=f"{path} is missing"):
        SqliteStore(tmp_path)
    (tmp_path / "elsewhere").rename(path)
    with closing(SqliteStore(tmp_path)) as store:
        assert whole(store, [1, 2]) == [1, 2]


@pytest.mark.parametrize("pragmas", [None, "user_version = 2", "journal_mode = WAL; PRAGMA user_version = 1"])
def test_payload_files_without_their_store_are_refused_and_kept(tmp_path, pragmas):
    """In its place is nothing, a backup, or a store of format 1."""
    path = tmp_path / FILE_NAME
    with closing(SqliteStore(tmp_path)) as store:
        store.commit(written([1, 2]))
    path.rename(tmp_path / "elsewhere")
    if pragmas:
        write_file(path, lambda table: [])
        with closing(sqlite3.connect(path)) as db:
            db.executescript(f"PRAGMA {pragmas}")
    for _ in range(2):
        with pytest.raises(StoreError, match="its payload files are still there"):
            SqliteStore(tmp_path)
    (tmp_path / "elsewhere").replace(path)
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA journal_mode = DELETE")  # as a crash just after mending leaves it
    with closing(SqliteStore(tmp_path)) as store:
        assert whole(store, [1, 2]) == [1, 2]


def test_an_extent_of_format_2_is_read(tmp_path):
    """The formats' dumps have taken their payloads in, so they have none."""
    extent = bytes.fromhex("0000000000000007 0000000000000002 00000009 cbf43926")
    rows = {"batches": [(batch_ids(1)[0], 0, ~zlib.crc32(extent), extent)]}
    write_file(tmp_path / FILE_NAME, lambda table: rows.get(table, []))
    (tmp_path / "store.sqlite3-payloads-7").write_bytes(b"..123456789..")
    with closing(SqliteStore(tmp_path)) as store:
        assert store.read(1) == Contents([b"123456789"])


def test_housekeeping_sets_damage_aside_and_goes_on(tmp_path):
    with closing(SqliteStore(tmp_path)) as store:
        store.commit(written(range(40)))
        store.commit(Changes(dropped_pages=list(range(37))))
        overwrite(*files(tmp_path), 38 * SIZE_BYTES)
        tidy(store)
        assert (whole(store, range(40)), len(list(store.rows("damaged")))) == ([37, 39], 1)
        assert file_bytes(tmp_path) == 2 * SIZE_BYTES


def test_mending_keeps_the_files_that_readable_rows_name(tmp_path):
    with closing(SqliteStore(tmp_path)) as store:
        store.commit(written([1, 2]))
        store.commit(Changes(batches=[Batch(page, 0, 0, [bytes(3000)]) for page in range(10, 30)]))
    overwrite(tmp_path / FILE_NAME, root_of(tmp_path / FILE_NAME, "batches"))
    with closing(SqliteStore(tmp_path)) as store:
        tidy(store)
        assert (whole(store, [1, 2]), len(list(tmp_path.glob("*.damaged-*")))) == ([1, 2], 1)
        store.commit(Changes(dropped_pages=[1, 2]))
        tidy(store)
        assert not files(tmp_path)


def test_a_backup_is_one_file_with_what_was_dropped_while_it_was_made(tmp_path, monkeypatch):
    monkeypatch.setattr(payload_space, "FILE_BYTES", 1)
    (tmp_path / "copy").mkdir()
    live = list(range(20))

    def replace_the_last_four():
        changes = written(range(live[-1] + 1, live[-1] + 5))
        changes.dropped_pages = live[-4:]
        live[-4:] = [batch.page for batch in changes.batches]
        store.commit(changes)

    with closing(SqliteStore(tmp_path / "data")) as store:
        for first in live[::4]:
            store.commit(written(range(first, first + 4)))
        store.backup(tmp_path / "copy" / FILE_NAME, replace_the_last_four)
    shutil.rmtree(tmp_path / "data")
    assert os.listdir(tmp_path / "copy") == [FILE_NAME]
    with closing(SqliteStore(tmp_path / "copy")) as copy:
        pages = [page for page, _ in copy.load().states]
        assert (len(whole(copy, pages)), pages[-1] < live[-4]) == (20, True)
