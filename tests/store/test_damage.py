"""Whichever block of the file is damaged, the store serves the rest or names the way out."""

import errno
import itertools
import os
import random
import shutil
import sqlite3
from contextlib import closing
from unittest.mock import Mock

import pytest

from meshbroker.store import mending
from meshbroker.store.interface import Batch, Changes, CommitError, StoreDamaged, StoreError
from meshbroker.store.remains import log_of, reading
from meshbroker.store.rows import TABLES
from meshbroker.store.sqlite import FILE_NAME, SqliteStore
from meshbroker.store.sqlite_file import SqliteFile
from tests.support.disk import BLOCK_BYTES, overwrite, root_of

PAGES = range(1, 13)
SIZES = [30_000, 3000, 900, 2500]


def payloads(page):
    return [random.Random(page * 10 + slot).randbytes(size) for slot, size in enumerate(SIZES)]


def written(pages):
    batches = [Batch(page, n, n, [each]) for page in pages for n, each in enumerate(payloads(page))]
    return Changes({b"key": b"value"}, [], batches, [(page, b"state") for page in pages])


@pytest.fixture
def path(tmp_path):
    """A store with free blocks too."""
    with closing(SqliteStore(tmp_path / "sound")) as store:
        store.commit(written([*PAGES, 20]))
        store.commit(Changes(dropped_pages=[20]))
    return tmp_path / "sound" / FILE_NAME


@pytest.fixture
def no_room(monkeypatch):
    monkeypatch.setattr(mending, "free_bytes", lambda folder: 0)
    return monkeypatch.undo


def spoil_a_long_batch(path, page):
    at = path.read_bytes().index(payloads(page)[0][10_000:10_020])
    overwrite(path, at - at % BLOCK_BYTES)


def spoil_the_tree(path, page):
    """A short batch lies in one of its leaves."""
    at = path.read_bytes().index(payloads(page)[2])
    overwrite(path, at - at % BLOCK_BYTES)


def lost_in(store, pages):
    lost, together = 0, store.read_all(list(pages))
    for page in pages:
        found, whole = together[page].payloads, payloads(page)
        assert found == store.read(page).payloads
        assert found == [each for each in whole if each in found]
        lost += len(whole) - len(found)
    return lost


@pytest.mark.parametrize("damage", ["zeros", "zeros across two blocks", "noise"])
def test_damage_to_any_block_costs_only_the_batches_in_it(path, tmp_path, damage):
    fatal = {0, root_of(path, "definitions"), root_of(path, "pages")}
    shift = BLOCK_BYTES // 2 if "across" in damage else 0
    for at in range(0, path.stat().st_size - shift, BLOCK_BYTES):
        folder = tmp_path / "case"
        folder.mkdir()
        shutil.copy(path, folder)
        data = random.Random(at).randbytes(BLOCK_BYTES) if damage == "noise" else bytes(BLOCK_BYTES)
        overwrite(folder / FILE_NAME, at + shift, data)
        if at in fatal or (shift and at + BLOCK_BYTES in fatal):
            with pytest.raises(StoreDamaged, match="store salvage"), closing(SqliteStore(folder)) as store:
                store.load()
        else:
            with closing(SqliteStore(folder)) as store:
                assert len(store.load().states) == len(PAGES)
                lost = lost_in(store, PAGES)
                assert lost <= 6, at
                store.commit(written([30]))
                assert lost_in(store, PAGES) == lost
                store.commit(Changes(dropped_pages=list(PAGES)))
            with closing(SqliteStore(folder)) as store:
                assert (store.load().states, lost_in(store, [30])) == ([(30, b"state")], 0)
        shutil.rmtree(folder)


@pytest.mark.parametrize("size_bytes", [0, 50, BLOCK_BYTES, 20 * BLOCK_BYTES])
def test_a_file_that_is_cut_short_is_refused_and_left_alone(path, size_bytes):
    os.truncate(path, size_bytes)
    with pytest.raises(StoreDamaged, match="store salvage"):
        SqliteStore(path.parent)
    assert path.stat().st_size == size_bytes


def test_nothing_is_lost_with_a_block_that_only_leads_to_others(path):
    overwrite(path, root_of(path, "batches"))
    with closing(SqliteStore(path.parent)) as store:
        assert lost_in(store, PAGES) == 0
        store.commit(written([30]))
        assert lost_in(store, [*PAGES, 30]) == 0


@pytest.mark.parametrize("room", [True, False])
def test_a_batch_that_leads_into_another_takes_nothing_with_it(path, no_room, room):
    if room:
        no_room()
    data = path.read_bytes()
    source, target = (data.index(payloads(page)[0][10_000:10_020]) for page in (9, 5))
    overwrite(path, target - target % BLOCK_BYTES, data[source - source % BLOCK_BYTES :][:BLOCK_BYTES])
    others = [page for page in PAGES if page != 5]
    with closing(SqliteStore(path.parent)) as store:
        assert store.read(5).damaged == [(0, 0)]
        store.commit(Changes(dropped_pages=[5]))
        store.commit(written(range(30, 40)))
        assert lost_in(store, [*others, *range(30, 40)]) == 0
        no_room()
        store.tidy()
        assert (store.read(5).payloads, len(list(store.rows("damaged")))) == ([], 1)


def spoil_the_log(path, page):
    log = log_of(path)
    overwrite(log, log.read_bytes().index(payloads(page)[2]) - 7000, bytes(7000))


def test_a_fault_in_the_log_of_a_running_store_hides_no_later_commit(tmp_path):
    with closing(SqliteStore(tmp_path)) as store:
        for page in PAGES:
            store.commit(written([page]))
        spoil_the_log(tmp_path / FILE_NAME, 2)
        store._damage._batches_of = Mock(side_effect=StoreDamaged("found"))
        assert lost_in(store, PAGES[3:]) == 0


def test_a_fault_in_a_log_is_told_from_its_end(tmp_path):
    path = tmp_path / FILE_NAME
    with closing(SqliteStore(tmp_path)) as store, path.open("rb") as file:
        for page in PAGES:
            store.commit(written([page]))
        store.checkpoint()
        for page in (20, 21):  # frames from before the checkpoint follow these
            store.commit(written([page]))
        with reading(path, file.fileno()) as blocks:
            assert not blocks.log_broken
        spoil_the_log(path, 20)
        with reading(path, file.fileno()) as blocks:
            assert blocks.log_broken


def test_no_second_store_opens_while_the_file_is_replaced(path, monkeypatch):
    spoil_the_tree(path, 5)
    refusals = []

    def intrude(_):
        with pytest.raises(StoreError, match="in use") as refusal:
            SqliteStore(path.parent)
        refusals.append(refusal)

    monkeypatch.setattr(mending, "sync", intrude)
    with closing(SqliteStore(path.parent)) as store:
        store.commit(Changes(dropped_pages=[5]))
    assert len(refusals) == 3


def test_a_first_start_that_failed_beside_an_old_reserve_is_not_taken_for_damage(path, monkeypatch):
    path.unlink()
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="full"):
        patch.setattr(SqliteFile, "open", Mock(side_effect=StoreError("full")))
        SqliteStore(path.parent)
    SqliteStore(path.parent).close()


def test_a_mended_store_is_sound_and_the_damage_is_kept(path):
    spoil_a_long_batch(path, 9)
    spoil_the_tree(path, 5)
    before = path.read_bytes()
    with closing(SqliteStore(path.parent)) as store:
        store.commit(Changes(dropped_pages=[5]))
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert db.execute("SELECT length(payload) FROM damaged").fetchall() == [(SIZES[0],)]
    assert [each.read_bytes() == before for each in path.parent.glob("*.damaged-*")] == [True]


def test_damage_that_only_housekeeping_meets_is_mended(tmp_path):
    with closing(SqliteStore(tmp_path)) as store:
        store.commit(Changes(batches=[Batch(100, n, n, [bytes(10 << 10)]) for n in range(1024)]))
        store.commit(written(PAGES))
        store.commit(Changes(dropped_pages=[100]))
    path = tmp_path / FILE_NAME
    overwrite(path, BLOCK_BYTES)  # the first pointer map
    with closing(SqliteStore(tmp_path)) as store:
        while store.tidy():
            pass
        assert (lost_in(store, PAGES), path.stat().st_size < 1 << 20) == (0, True)


def test_without_room_to_mend_commits_go_around_the_damage(path, no_room):
    spoil_the_tree(path, 5)
    with closing(SqliteStore(path.parent)) as store:
        assert lost_in(store, [5]) > 0
        store.commit(Changes(dropped_pages=[5, 11, 12]))
        store.commit(written([12]))
        assert (store.read(11).payloads, lost_in(store, [3, 10, 12])) == ([], 0)
        assert 5 not in dict(store.load().states)
        with pytest.raises(CommitError, match="mended"):
            store.commit(written([5]))
        assert not list(path.parent.glob("*.damaged-*"))
        no_room()
        store.tidy()
        assert store.read(5).payloads == []
        store.commit(written([5]))
        assert lost_in(store, [3, 5, 10, 12]) == 0


@pytest.mark.parametrize("failing", range(3))
def test_mending_that_ends_at_any_sync_leaves_a_store_with_all_that_was_readable(path, monkeypatch, failing):
    spoil_the_tree(path, 5)
    syncs = itertools.count()

    def sync(path):
        if next(syncs) == failing:
            raise OSError(errno.EIO, "it failed")

    with closing(SqliteStore(path.parent)) as store, monkeypatch.context() as patch:
        store.commit(written([30]))
        lost = lost_in(store, PAGES)
        patch.setattr(mending, "sync", sync)
        with pytest.raises(StoreError, match="it failed"):
            store.tidy()
    with closing(SqliteStore(path.parent)) as store:
        assert lost_in(store, [*PAGES, 30]) == lost


def test_mending_waits_for_a_backup_to_end(path, tmp_path):
    spoil_the_tree(path, 5)
    with closing(SqliteStore(path.parent)) as store:
        store.backup(tmp_path / "copy", lambda: store.commit(Changes(dropped_pages=[5])))
        assert not list(path.parent.glob("*.damaged-*"))
        store.tidy()
        assert list(path.parent.glob("*.damaged-*"))


def test_a_file_that_has_lost_definitions_is_not_mended_behind_the_back_of_its_node(path):
    spoil_the_tree(path, 5)
    overwrite(path, root_of(path, "definitions"))
    with closing(SqliteStore(path.parent)) as store, pytest.raises(StoreDamaged, match="store salvage"):
        store.commit(Changes(dropped_pages=[5]))
    assert sorted(each.name for each in path.parent.iterdir()) == ["reserve", FILE_NAME]


def test_a_sound_file_and_its_log_read_the_same_as_through_sqlite(tmp_path):
    chance = random.Random(1)
    sizes = [0, 1, 100, *range(2020, 2040), *range(8140, 8200), 16_380, 70_000]
    with closing(SqliteStore(tmp_path)) as store, (tmp_path / FILE_NAME).open("rb") as file:
        for turn in range(40):
            pages = range(turn * 60, turn * 60 + 60)
            changes = Changes(dropped_pages=[chance.randrange(pages.stop) for _ in range(20)])
            for page in pages:
                data = chance.randbytes(chance.choice(sizes))
                changes.definitions[b"%d" % chance.randrange(900)] = chance.choice([data, data, None])
                changes.batches.append(Batch(page << 30, page % 3, page % 300, [data]))
                changes.states.append((page, data[:300]))
            store.commit(changes)
        with reading(tmp_path / FILE_NAME, file.fileno()) as blocks:
            for table in TABLES:
                assert sorted(blocks.rows(table)) == sorted(store.rows(table))
        assert not blocks.faults
