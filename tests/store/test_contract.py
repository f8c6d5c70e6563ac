"""What every store does, the tests' own included."""

from contextlib import closing, nullcontext

import pytest

from meshbroker.store.interface import Batch, Changes, Snapshot
from meshbroker.store.sqlite import SqliteStore
from tests.support.memory_store import MemoryStore


@pytest.fixture(params=["sqlite", "memory"])
def opened(request, tmp_path):
    """Each call opens the same store anew."""
    memory = MemoryStore()
    return lambda: closing(SqliteStore(tmp_path)) if request.param == "sqlite" else nullcontext(memory)


def test_a_new_store_is_empty(opened):
    with opened() as store:
        assert store.load() == Snapshot()
        assert store.read(1).payloads == []


def test_definitions_are_set_replaced_and_deleted(opened):
    with opened() as store:
        store.commit(Changes({b"a": b"1", b"b": b"2", b"c": b""}))
        store.commit(Changes({b"a": None, b"b": b"3", b"never": None}))
    with opened() as store:
        assert store.load().definitions == {b"b": b"3", b"c": b""}


def test_a_page_has_all_its_batches_and_its_latest_state(opened):
    with opened() as store:
        store.commit(Changes(batches=[Batch(9, 0, 1, [b"a", b"b"])], states=[(9, b"old")]))
        batches = [Batch(9, 2, 2, [b"c"]), Batch(8, 0, 0, [b"other"])]
        store.commit(Changes(batches=batches, states=[(9, b"new"), (8, b"x")]))
    with opened() as store:
        assert store.load().states == [(8, b"x"), (9, b"new")]
        assert store.read(9).payloads == [b"ab", b"c"]


def test_a_page_is_dropped_before_the_same_commit_writes_it_again(opened):
    with opened() as store:
        batches = [Batch(page, 0, 0, [b"old"]) for page in (1, 2, 3)]
        store.commit(Changes(batches=batches, states=[(page, b"old") for page in (1, 2, 3)]))
        store.commit(Changes({}, [1, 2], [Batch(2, 0, 0, [b"new"])], [(2, b"new")]))
        assert [store.read(page).payloads for page in (1, 2, 3)] == [[], [b"new"], [b"old"]]
        assert store.load().states == [(2, b"new"), (3, b"old")]
