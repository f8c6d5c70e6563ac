"""Salvage of a store that a crash left in the middle of a large transaction."""

import re
import shutil
import sqlite3
from contextlib import closing

import pytest
from pamqp.commands import Basic, Tx

from meshbroker.broker.storage.definitions import read
from meshbroker.broker.storage.states import decode_state
from meshbroker.broker.transactions import STAGED_KIND
from meshbroker.store.sqlite import FILE_NAME, SqliteStore
from meshbroker.testing import Node
from tests.e2e.store.test_damage import start_on_salvaged
from tests.support import raw
from tests.support.clients import batch

QUEUE_ID = 1
SENT = [*batch("job", 6000), b"large" * 100_000]


@pytest.fixture(scope="module")
def crashes(tmp_path_factory):
    """The store as a crash would leave it just before the transaction commits, and when it is half placed."""
    folder, commit = tmp_path_factory.mktemp("crashes"), SqliteStore.commit

    def commit_and_copy(store, changes):
        kinds = [read(key, b"")["kind"] for key, value in changes.definitions.items() if value is not None]
        if STAGED_KIND in kinds:
            store.backup(folder / "uncommitted", lambda: None)
        commit(store, changes)
        places = any(decode_state(state).key == QUEUE_ID for _, state in changes.states)
        if places and not (folder / "half placed").exists():
            store.backup(folder / "half placed", lambda: None)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SqliteStore, "commit", commit_and_copy)
        with Node(config={"queues": [{"name": "jobs"}]}) as node, closing(raw.RawClient(node.port)) as client:
            client.open().call(Tx.Select(), Tx.SelectOk)
            for body in SENT:
                client.publish("jobs", body, raw.PERSISTENT_PROPERTIES)
            client.call(Tx.Commit(), Tx.CommitOk)
    return folder


def left_with(mesh, store):
    node = mesh.node("solo")
    node.data_dir.mkdir()
    node.data_dir.with_name("node.toml").write_text('[node]\nname = "solo"\ndata_dir = "data"')
    shutil.copy(store, node.data_dir / FILE_NAME)
    return node


def consumed(node, queue, count):
    client = node.raw().open()
    client.call(Basic.Consume(queue=queue, no_ack=True), Basic.ConsumeOk)
    return [client.receive_message()[1] for _ in range(count)]


@pytest.mark.parametrize("damaged", [False, True])
def test_the_node_completes_a_transaction_that_was_half_placed(mesh, crashes, damaged):
    node = left_with(mesh, crashes / "half placed")
    if damaged:
        with closing(sqlite3.connect(node.data_dir / FILE_NAME)) as db, db:
            db.execute("INSERT INTO definitions VALUES (x'01', x'02')")
    report = start_on_salvaged(node)
    unplaced, placed = map(int, re.findall(r"(\d+) copied, 0 lost", report))
    assert "committed transactions in vhost '/'" in report and "salvaged-" not in report
    assert unplaced and placed and unplaced + placed == len(SENT)
    node.wait_ready_count("jobs", len(SENT))
    assert consumed(node, "jobs", len(SENT)) == SENT


def test_a_transaction_that_never_committed_is_not_salvaged(mesh, crashes):
    node = left_with(mesh, crashes / "uncommitted")
    assert "copied 0 messages" in start_on_salvaged(node)
    assert node.ready_count("jobs") == 0


def test_what_a_transaction_had_yet_to_place_gets_a_new_queue_if_its_definition_is_lost(mesh, crashes):
    node = left_with(mesh, crashes / "half placed")
    with closing(sqlite3.connect(node.data_dir / FILE_NAME)) as db, db:
        db.execute("UPDATE definitions SET value = x'02' WHERE instr(key, ?)", (STAGED_KIND.encode(),))
    assert "'salvaged-2' holds messages of a transaction" in start_on_salvaged(node)
    got = [consumed(node, queue, node.ready_count(queue)) for queue in ("jobs", "salvaged-2")]
    assert got[0] + got[1] == SENT
