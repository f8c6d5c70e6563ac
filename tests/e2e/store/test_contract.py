"""What every store does, the tests' own included."""

from contextlib import closing, nullcontext
from random import Random

import pytest

from meshbroker.store.interface import BackupError, Batch, Changes, Snapshot
from meshbroker.store.sqlite import FILE_NAME, SqliteStore
from tests.support.memory_store import MemoryStore
from tests.support.postgres import locked_store


@pytest.fixture(params=["sqlite", "memory", "postgres"])
def opened(request, tmp_path):
    """Each call opens the same store anew."""
    if request.param == "postgres":
        database = request.getfixturevalue("database")
        return lambda: locked_store(database)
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


def test_a_definition_may_have_a_long_key(opened):
    key = Random(1).randbytes(50_000)
    with opened() as store:
        store.commit(Changes({key: b"1", key + b"x": b"2"}))
        store.commit(Changes({key: None}))
        assert store.load().definitions == {key + b"x": b"2"}


def test_a_page_has_all_its_batches_and_its_latest_state(opened):
    with opened() as store:
        store.commit(Changes(batches=[Batch(9, 0, 1, [b"a", b"b"])], states=[(9, b"old")]))
        batches = [Batch(9, 2, 2, [b"c"]), Batch(8, 0, 0, [b"other"])]
        store.commit(Changes(batches=batches, states=[(9, b"new"), (8, b"x")]))
    with opened() as store:
        assert store.load().states == [(8, b"x"), (9, b"new")]
        assert store.read(9).payloads == [b"ab", b"c"]


@pytest.mark.parametrize("pages", [[1, 2, 3], [3, 2, 1], [2, 3, 4, 5], [5, 6, 1, 2]])
def test_pages_that_are_read_together_each_get_their_own_batches(opened, pages):
    stored = {page: [bytes([page, slot]) for slot in range(page)] for page in (1, 2, 3, 5, 6)}
    batches = [Batch(page, n, n, [each]) for page in stored for n, each in enumerate(stored[page])]
    with opened() as store:
        store.commit(Changes(batches=batches))
        found = {page: contents.payloads for page, contents in store.read_all(pages).items()}
    assert found == {page: stored.get(page, []) for page in pages}


def test_a_page_is_dropped_before_the_same_commit_writes_it_again(opened):
    with opened() as store:
        batches = [Batch(page, 0, 0, [b"old"]) for page in (1, 2, 3)]
        store.commit(Changes(batches=batches, states=[(page, b"old") for page in (1, 2, 3)]))
        store.commit(Changes({}, [1, 2], [Batch(2, 0, 0, [b"new"])], [(2, b"new")]))
        assert [store.read(page).payloads for page in (1, 2, 3)] == [[], [b"new"], [b"old"]]
        assert store.load().states == [(2, b"new"), (3, b"old")]


def fill(store, pages):
    """Enough for a copy to take several steps."""
    batches = [Batch(page, 0, 0, [bytes([page]) * 200_000]) for page in pages]
    store.commit(Changes({b"kept": b"1"}, [], batches, [(page, b"state") for page in pages]))


def test_a_backup_made_during_commits_opens_as_the_store_was_after_one_of_them(opened, tmp_path):
    folder = tmp_path / "restored"
    folder.mkdir()
    moved = 0

    def move_a_page():
        nonlocal moved
        moved += 1
        batch = Batch(100 + moved, 0, 0, store.read(moved).payloads)
        store.commit(Changes({b"moved": bytes([moved])}, [moved], [batch], [(100 + moved, b"state")]))

    with opened() as store:
        fill(store, range(1, 61))
        move_a_page()
        store.backup(folder / FILE_NAME, move_a_page)
    assert moved > 1
    assert [path.name for path in folder.iterdir()] == [FILE_NAME]
    with closing(SqliteStore(folder)) as restored:
        snapshot = restored.load()
        [seen] = snapshot.definitions[b"moved"]
        pages = [*range(seen + 1, 61), *range(101, 101 + seen)]
        assert [page for page, _ in snapshot.states] == pages
        assert all(restored.read(page).payloads == [bytes([page % 100]) * 200_000] for page in pages)


def test_a_backup_that_fails_or_is_given_up_leaves_the_store_usable(opened, tmp_path):
    def give_up():
        raise KeyError

    with opened() as store:
        fill(store, range(1, 11))
        with pytest.raises(BackupError, match="missing"):
            store.backup(tmp_path / "missing" / "copy", lambda: None)
        with pytest.raises(KeyError):
            store.backup(tmp_path / "copy", give_up)
        store.commit(Changes({b"later": b"2"}))
    with opened() as store:
        assert store.load().definitions == {b"kept": b"1", b"later": b"2"}
