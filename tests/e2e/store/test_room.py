"""A node makes room on its disk while it works, and starts on one that has none."""

import pytest
from pamqp.commands import Basic, Confirm, Connection

from tests.support import raw
from tests.support.clients import bodies, flagged
from tests.support.disk import Disk
from tests.support.load import bulky, flood, number_of
from tests.support.syncs import LINUX_ONLY
from tests.support.waiting import wait_until

MIB = 1 << 20
pytestmark = LINUX_ONLY


@pytest.fixture
def node(mesh):
    node = mesh.node("solo")
    node.add_queue("jobs")
    node.add_queue("bulk")
    node.config["limits"] = {"min_free_disk_bytes": 16 * MIB}
    return node


@pytest.fixture
def disk(node, disk_shim):
    return Disk(disk_shim, node)


def blocked_publisher(node):
    client = node.raw().open(capabilities=["connection.blocked"])
    client.publish("bulk", b"blocked", raw.PERSISTENT_PROPERTIES)
    assert "disk" in client.expect(Connection.Blocked).reason
    return client


def test_a_purge_clears_the_disk_alarm_while_a_worker_acks(node, disk):
    flood(node.start(), "jobs", bulky(2000, 64))
    flood(node, "bulk", bulky(48, MIB))
    worker = node.worker("jobs", work_s=0.05)
    disk.leave_free(8 * MIB)
    node.wait_log("publishers are blocked")
    publisher = blocked_publisher(node)
    node.channel().queue_purge("bulk")
    publisher.expect(Connection.Unblocked)
    assert len(worker.acked) < 2000


def test_a_purge_makes_room_on_a_full_disk_though_its_files_hold_messages_that_stay(node, disk):
    node.start()
    for body in bulky(12, MIB):
        flood(node, "jobs", [body])
        flood(node, "bulk", [bytes(4 * MIB)])
    disk.leave_free(0)
    node.wait_log("publishers are blocked")
    publisher = blocked_publisher(node)
    node.channel().queue_purge("bulk")
    publisher.expect(Connection.Unblocked)
    assert list(map(number_of, bodies(node.drain("jobs")))) == list(range(12))


@pytest.mark.parametrize("end", ["stop", "kill"])
@pytest.mark.parametrize("size_bytes", [16, 64 << 10])
def test_a_small_store_restarts_again_and_again_on_a_disk_that_is_kept_full(node, disk, end, size_bytes):
    node.start().publish("jobs", bulky(60, size_bytes))
    for _ in range(3):
        disk.leave_free(0)
        getattr(node, end)()
        disk.leave_free(0)
        node.start()
    publisher = blocked_publisher(node)
    assert list(map(number_of, node.worker("jobs").finish(60))) == list(range(60))
    disk.leave_free(100 * MIB)
    publisher.expect(Connection.Unblocked)
    node.stop()
    assert (node.start().drain("jobs"), bodies(node.drain("bulk"))) == ([], [b"blocked"])


def test_a_crash_on_a_full_disk_is_known_at_the_next_start(node, disk):
    node.start().publish("jobs", [b"job"])
    node.stop()
    disk.leave_free(0)
    client = node.start().raw().open()
    client.send(raw.method(Basic.Get(queue="jobs")))
    client.receive_message(Basic.GetOk)
    node.kill()
    disk.leave_free(0)
    assert flagged(node.start().drain("jobs")) == [b"job"]


@pytest.mark.parametrize("size_bytes", [100_000, 350_000, 530_000])
def test_a_node_that_filled_its_own_disk_restarts_and_gives_out_all_that_it_confirmed(node, disk, size_bytes):
    node.config["limits"] = {"min_free_disk_bytes": 0}
    node.start()
    disk.leave_free(6 * MIB)
    client, confirmed = node.raw().open(capabilities=["connection.blocked"]), 0
    client.call(Confirm.Select(), Confirm.SelectOk)
    for body in bulky(100, size_bytes):
        client.publish("jobs", body, raw.PERSISTENT_PROPERTIES)
        wait_until(lambda: not client.is_silent() or "cannot write" in node.log, "a confirm or a refusal")
        if client.is_silent() or not isinstance(client.receive(), Basic.Ack):
            break
        confirmed += 1
    assert MIB < confirmed * size_bytes < 6 * MIB
    node.kill()
    disk.leave_free(0)
    assert list(map(number_of, bodies(node.start().drain("jobs"))))[:confirmed] == list(range(confirmed))
    node.stop()
    assert node.start().drain("jobs") == []
