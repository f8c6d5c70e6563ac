import tracemalloc
from contextlib import closing
from types import SimpleNamespace

import pytest

from meshbroker.store.copying import copy
from meshbroker.store.interface import Batch, Changes, StoreError
from meshbroker.store.sqlite import SqliteStore
from tests.support.postgres import locked_store


@pytest.fixture(params=["to postgres", "to sqlite"])
def stores(request, tmp_path, database):
    with closing(SqliteStore(tmp_path)) as local, locked_store(database) as remote:
        source, target = (local, remote) if request.param == "to postgres" else (remote, local)
        source.commit(Changes({b"key": b"value"}, [], [Batch(1, 0, 0, [b"body"])], [(1, b"state")]))
        yield source, target


def test_a_copy_holds_few_rows_in_memory(stores):
    source, target = stores
    source.commit(Changes(batches=[Batch(page, 0, 0, [bytes(100_000)]) for page in range(2, 102)]))
    tracemalloc.start()
    try:
        assert copy(source, target).rows == 103
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
    assert target.load() == source.load()
    assert target.read(101).payloads == [bytes(100_000)]


def test_a_copy_that_reads_back_wrong_starts_no_node_and_can_be_made_again(stores):
    source, target = stores

    def lose_batches(rows):
        target.replace(lambda table: [row for row in rows(table) if table != "batches"])

    with pytest.raises(StoreError, match="does not hold what was written"):
        copy(source, SimpleNamespace(rows=target.rows, commit=target.commit, replace=lose_batches))
    with pytest.raises(StoreError, match="interrupted"):
        target.load()
    copy(source, target)
    assert target.load() == source.load() and target.read(1).payloads == [b"body"]
    with pytest.raises(StoreError, match="already holds data"):
        copy(source, target)


def test_an_interrupted_copy_is_not_taken_for_a_store(tmp_path, database):
    with closing(SqliteStore(tmp_path)) as source:
        source.commit(Changes({b"key": b"value"}))

        def rows(table):
            yield from source.rows(table)
            if table == "batches":
                raise KeyboardInterrupt

        with locked_store(database) as target, pytest.raises(KeyboardInterrupt):
            copy(SimpleNamespace(rows=rows), target)
    with locked_store(database) as target, pytest.raises(StoreError, match="interrupted"):
        target.load()
