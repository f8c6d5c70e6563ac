"""A store that is taken, too new, full, slow or failing."""

import resource
import sqlite3
from contextlib import closing

import pytest
from pamqp.commands import Basic, Confirm, Connection, Queue

from tests.support import raw
from tests.support.clients import bodies
from tests.support.syncs import LINUX_ONLY
from tests.support.waiting import stays_true


@pytest.fixture
def shimmed_node(mesh, syncs):
    return syncs.control(mesh.node("solo")).start()


def confirming_client(node):
    client = node.raw().open()
    client.call(Queue.Declare(queue="orders", durable=True), Queue.DeclareOk)
    client.call(Confirm.Select(), Confirm.SelectOk)
    return client


def publish(client, body=b"hello"):
    client.publish("orders", body, raw.PERSISTENT_PROPERTIES)


def declare(client):
    client.send(raw.method(Queue.Declare(queue="another", durable=True)))


def client_awaiting_a_sync(node, syncs, request):
    client = confirming_client(node)
    syncs.hold.touch()
    request(client)
    syncs.wait_held()
    return client


def refusal(node):
    """Run a node that must refuse to start, and return its one message."""
    node.launch()
    assert node.wait_exit() == 1
    (message,) = node.log.splitlines()
    return message


def test_a_second_process_on_the_same_data_folder_is_refused(mesh):
    first = mesh.node("first")
    first.add_queue("orders")
    first.start()
    second = mesh.node("second")
    second.config["node"] = {"name": first.name, "data_dir": str(first.data_dir)}
    assert "in use by another process" in refusal(second)
    first.publish("orders", [b"undisturbed"])
    assert bodies(first.drain("orders")) == [b"undisturbed"]


def test_a_store_of_a_newer_format_is_refused_and_left_alone(mesh):
    node = mesh.node("solo").start()
    node.stop()
    path = node.data_dir / "store.sqlite3"
    with closing(sqlite3.connect(path)) as store:
        (version,) = store.execute("PRAGMA user_version").fetchone()
        store.execute(f"PRAGMA user_version = {version + 1}")
    before = path.read_bytes()
    assert version >= 1
    assert "newer" in refusal(node)
    assert path.read_bytes() == before


@LINUX_ONLY
def test_a_commit_without_room_confirms_nothing_until_there_is_room(mesh):
    node = mesh.node("solo").start()
    client = confirming_client(node)
    body = bytes(range(256)) * 4096
    soft, hard = resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (len(body) // 2, hard))
    publish(client, body)
    assert stays_true(client.is_silent, 1.5)  # Outlasts a retry.
    node.raw().open()
    resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (soft, hard))
    client.expect(Basic.Ack)
    node.kill()
    assert bodies(node.start().drain("orders")) == [body]


@LINUX_ONLY
@pytest.mark.parametrize(("request_", "reply"), [(publish, Basic.Ack), (declare, Queue.DeclareOk)])
def test_a_promise_of_durability_waits_for_the_sync(shimmed_node, syncs, request_, reply):
    client = client_awaiting_a_sync(shimmed_node, syncs, request_)
    shimmed_node.raw().open()  # Other clients are served meanwhile.
    assert stays_true(client.is_silent, 0.2)
    syncs.hold.unlink()
    client.expect(reply)


@LINUX_ONLY
def test_a_failed_sync_confirms_nothing_and_stops_the_node(shimmed_node, syncs):
    client = confirming_client(shimmed_node)
    publish(client, b"confirmed")
    client.expect(Basic.Ack)
    syncs.fail.touch()
    publish(client, b"doubtful")
    assert shimmed_node.wait_exit() > 0
    assert Basic.Ack.index.to_bytes(4) not in client.read_to_end()
    syncs.fail.unlink()
    assert bodies(shimmed_node.start().drain("orders"))[0] == b"confirmed"


@LINUX_ONLY
def test_a_stopping_node_confirms_what_it_stores_before_it_closes(shimmed_node, syncs):
    client = client_awaiting_a_sync(shimmed_node, syncs, publish)
    shimmed_node.begin_stop()
    syncs.hold.unlink()
    client.expect(Basic.Ack)
    client.expect(Connection.Close)


@LINUX_ONLY
def test_a_stopping_node_closes_without_a_confirm_if_the_sync_hangs(shimmed_node, syncs):
    client = client_awaiting_a_sync(shimmed_node, syncs, publish)
    shimmed_node.process.terminate()
    client.expect(Connection.Close)
    syncs.hold.unlink()
    assert shimmed_node.wait_exit() == 0
