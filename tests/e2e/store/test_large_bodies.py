"""Bodies that are kept in pieces, through real stores and processes."""

import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from random import Random

import pytest
from pamqp.commands import Basic
from pika.exceptions import AMQPConnectionError

from meshbroker.broker.storage.bodies import FIRST_PIECE, PIECE_BYTES
from meshbroker.store.payloads import payload_files, take_in
from meshbroker.store.rows import batch_ids
from meshbroker.store.sqlite import FILE_NAME
from tests.e2e.cli.helpers import command, config_file
from tests.e2e.store.test_damage import assert_names_salvage, start_on_salvaged
from tests.support import raw
from tests.support.clients import bodies
from tests.support.disk import BLOCK_BYTES, overwrite, root_of
from tests.support.postgres import sql
from tests.support.waiting import wait_until

MIB = 1 << 20
LARGE = [Random(number).randbytes(size) for number, size in enumerate([300_000, 3 * MIB, 2 * PIECE_BYTES])]
SENT = [b"first", *LARGE, b"last"]
QUEUES = ["one", "other"]


@pytest.fixture
def node(mesh):
    return mesh.node("solo")


@pytest.fixture(params=["embedded", "postgres"])
def any_node(request, node):
    if request.param == "postgres":
        node.config["node"]["store"] = request.getfixturevalue("database")
    return node


def share(node, queues=QUEUES, sent=SENT):
    for queue in queues:
        node.bind(node.declare(queue), "amq.fanout")
    node.publish("", sent, exchange="amq.fanout")
    return node


def places(node, queue):
    """Where in SENT each of its messages is, or None for one that is not whole."""
    return [SENT.index(body) if body in SENT else None for body in bodies(node.drain(queue))]


def query(node, statement):
    """A running node locks its file, so this reads a copy."""
    if database := node.config["node"].get("store"):
        return sql(database, statement.replace("FROM ", "FROM meshbroker."))
    with tempfile.TemporaryDirectory() as folder:
        for path in node.data_dir.glob(f"{FILE_NAME}*"):
            shutil.copy(path, folder)
        with closing(sqlite3.connect(Path(folder, FILE_NAME))) as db:
            take_in(db, Path(folder, FILE_NAME), lambda: None)
            return db.execute(statement).fetchall()


def piece_bytes(node):
    sizes = query(node, f"SELECT length(payload) FROM batches WHERE id >= {batch_ids(FIRST_PIECE)[0]}")
    return sum(size for (size,) in sizes)


def zero_a_block_of(node, body):
    for path in payload_files(node.data_dir / FILE_NAME).values():
        if (at := path.read_bytes().find(body[200_000:200_016])) >= 0:
            overwrite(path, at - at % BLOCK_BYTES)


def test_a_backup_restores_large_bodies(mesh, any_node):
    share(any_node.serve_http().start())
    restored = mesh.node("restored")
    restored.data_dir.mkdir()
    subprocess.run(command(any_node, "backup", restored.data_dir / FILE_NAME), check=True, timeout=60)
    assert piece_bytes(restored) == sum(map(len, LARGE))
    restored.start()
    assert [places(restored, queue) for queue in QUEUES] == [[0, 1, 2, 3, 4]] * 2


def test_large_bodies_are_copied_to_postgresql_and_back(node, database):
    def copy(to):
        program = [sys.executable, "-m", "meshbroker"]
        subprocess.run([*program, "store", "copy", file, "--to", to], check=True, timeout=60)

    share(node.start()).stop()
    file = config_file(node).with_name("copy.toml")
    file.write_text(f'[node]\nname = "solo"\ndata_dir = "data"\nstore = "{database}"')
    copy("postgresql")
    node.config["node"]["store"] = database
    assert places(node.start(), "one") == [0, 1, 2, 3, 4]
    node.publish("one", [LARGE[0]])
    node.stop()
    shutil.rmtree(node.data_dir)
    copy("embedded")
    del node.config["node"]["store"]
    node.start()
    assert [places(node, queue) for queue in QUEUES] == [[1], [0, 1, 2, 3, 4]]


def test_the_pieces_of_an_upload_that_a_crash_cut_short_go_at_the_next_start(any_node):
    node = any_node
    node.config["limits"] = {"memory_bytes": 16 * MIB}  # so that pieces are written before the end
    node.start().publish(node.declare("one"), [LARGE[0]])
    client = node.raw().open()
    client.send(raw.method(Basic.Publish(routing_key="one")))
    client.send(raw.content_header(16 * MIB, raw.PERSISTENT_PROPERTIES))
    client.send(raw.frame(raw.BODY, bytes(PIECE_BYTES)) * 100)
    if "store" in node.config["node"]:
        wait_until(lambda: piece_bytes(node) > 2 * MIB, "pieces in the store")
    else:
        wait_until(lambda: node.disk_bytes() > 6 * MIB, "pieces in the store")
    node.declare("committed")
    node.kill()
    assert piece_bytes(node) > len(LARGE[0])
    node.start().stop()
    assert piece_bytes(node) == len(LARGE[0])
    assert len(query(node, f"SELECT id FROM pages WHERE id >= {FIRST_PIECE}")) == 3
    assert places(node.start(), "one") == [1]


def test_a_body_for_a_hundred_queues_is_stored_once_until_the_last_ack(any_node):
    node, body = any_node, Random(0).randbytes(16 * MIB)
    queues = [f"queue-{number}" for number in range(100)]
    share(node.start(), queues, [body]).kill()
    assert piece_bytes(node) == len(body)

    def take_from(queues):
        client = node.start().raw().open()
        for queue in queues:
            client.send(raw.method(Basic.Get(queue=queue)))
            got, content = client.receive_message(Basic.GetOk)
            is_whole = content == body
            assert is_whole
            client.send(raw.method(Basic.Ack(got.delivery_tag)))
        client.call(Basic.Qos(), Basic.QosOk)
        client.close()

    take_from(queues[:-1])
    node.stop()
    assert piece_bytes(node) == len(body)
    take_from(queues[-1:])
    if "store" in node.config["node"]:
        wait_until(lambda: not piece_bytes(node), "the pieces to go")
    else:
        wait_until(lambda: node.disk_bytes() < 9 * MIB, "the store to shrink")
    node.stop()
    assert query(node, "SELECT id FROM batches") == query(node, "SELECT id FROM pages") == []


def test_a_damaged_piece_costs_only_its_message_and_the_log_says_so(node):
    share(node.start()).stop()
    zero_a_block_of(node, LARGE[1])
    channel = node.start().channel()
    with pytest.raises(AMQPConnectionError):
        for _ in SENT:
            channel.basic_get("one")
    assert [places(node, queue) for queue in QUEUES] == [[0, 1, 3, 4]] * 2
    node.stop()
    lost = re.findall(rf"queue '(\w+)'.*: lost a message of {len(LARGE[1])} bytes to damage", node.log)
    assert (lost, piece_bytes(node)) == (QUEUES, 0)


def test_salvage_counts_a_lost_piece_as_a_lost_message_and_no_consumer_meets_it(node):
    share(node.start()).stop()
    zero_a_block_of(node, LARGE[1])
    report = start_on_salvaged(node)
    for queue in QUEUES:
        assert f"queue {queue!r} in vhost '/': 4 copied, 1 lost" in report
        assert (node.ready_count(queue), places(node, queue)) == (4, [0, 1, 3, 4])
    node.stop()
    assert piece_bytes(node) == 0


def test_salvage_keeps_the_large_bodies_of_pages_whose_state_is_lost(node):
    share(node.start()).stop()
    overwrite(node.data_dir / FILE_NAME, root_of(node.data_dir / FILE_NAME, "pages"))
    assert_names_salvage(node)
    (queue,) = re.findall(r"the new queue '(.*?)'", start_on_salvaged(node))
    assert places(node, queue) == [0, 1, 2, 3, 4] * 2
    node.stop()
    assert piece_bytes(node) == 0
