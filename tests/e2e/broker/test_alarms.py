"""Short of memory or disk, a node blocks publishers, serves consumers, and recovers."""

import resource
import threading

import pytest
from pamqp.commands import Basic, Channel, Confirm, Connection
from pamqp.heartbeat import Heartbeat

from tests.support import raw
from tests.support.clients import batch, bodies, flagged, refused
from tests.support.load import bulky, number_of
from tests.support.syncs import LINUX_ONLY
from tests.support.waiting import TIMEOUT_S, stays_true

MIB = 1 << 20
JOBS = batch("job", 5)


@pytest.fixture
def node(solo):
    solo.add_queue("jobs")
    solo.add_queue("results")
    return solo


@pytest.fixture
def alarmed(node):
    """A node with JOBS in its queue, and a disk alarm that never clears."""
    node.start().publish("jobs", JOBS)
    node.stop()
    node.config["limits"] = {"min_free_disk_bytes": 1 << 60}
    return node.start()


def listening_client(node, **options):
    return node.raw().open(capabilities=["connection.blocked"], **options)


def fill_disk(node):
    """Make the node's writes fail, and return what makes room again."""
    node.publish("jobs", JOBS)
    before = resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (MIB // 2, before[1]))
    node.raw().open().publish("results", bytes(MIB), raw.PERSISTENT_PROPERTIES)
    node.wait_log("cannot write")
    return lambda: resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, before)


def test_a_disk_alarm_blocks_publishers_while_consumers_and_acks_go_on(alarmed):
    told, untold, idle = listening_client(alarmed), alarmed.raw().open(), listening_client(alarmed)
    for client in (untold, told):
        client.publish("results", b"blocked")
    assert "disk" in told.expect(Connection.Blocked).reason
    assert "min_free_disk_bytes" in alarmed.log
    assert alarmed.worker("jobs").finish(len(JOBS)) == JOBS
    idle.call(Basic.Qos(), Basic.QosOk)
    assert (untold.is_silent(), alarmed.ready_count("results")) == (True, 0)
    alarmed.stop()
    assert alarmed.start().drain("jobs") == []


def test_a_blocked_connection_still_consumes_and_acks(alarmed):
    client = listening_client(alarmed)
    client.call(Channel.Open(), Channel.OpenOk, channel=2)
    client.call(Basic.Qos(prefetch_count=1), Basic.QosOk)
    client.call(Basic.Consume(queue="jobs"), Basic.ConsumeOk)
    client.receive_message()
    client.publish("results", b"blocked")
    client.expect(Connection.Blocked)
    client.send(raw.method(Basic.Ack(1)))
    assert client.receive_message()[1] == JOBS[1]
    client.call(Basic.Qos(), Basic.QosOk, channel=2)


def test_a_blocked_client_that_leaves_gives_its_messages_back(alarmed):
    client = listening_client(alarmed)
    client.send(raw.method(Basic.Get(queue="jobs")))
    client.receive_message(Basic.GetOk)
    client.publish("results", b"blocked")
    client.expect(Connection.Blocked)
    client.close()
    assert flagged(alarmed.collect("jobs", len(JOBS))) == JOBS[:1]


@pytest.mark.parametrize("leave", ["client", "node"])
def test_a_result_is_not_lost_when_the_ack_that_followed_it_has_passed_it(alarmed, leave):
    client = listening_client(alarmed)
    client.call(Basic.Qos(prefetch_count=1), Basic.QosOk)
    client.call(Basic.Consume(queue="jobs"), Basic.ConsumeOk)
    client.receive_message()
    client.publish("results", b"result", raw.PERSISTENT_PROPERTIES)
    client.expect(Connection.Blocked)
    client.send(raw.method(Basic.Ack(1)))
    client.receive_message()
    if leave == "client":
        client.close()
        alarmed.wait_ready_count("jobs", len(JOBS) - 1)
    alarmed.stop()
    assert (bodies(alarmed.start().drain("jobs")), bodies(alarmed.drain("results"))) == (
        JOBS[1:],
        [b"result"],
    )


def test_a_disk_alarm_follows_the_free_space(node):
    node.config["limits"] = {"min_free_disk_bytes": 1000 * MIB}
    node.set_free_bytes(1100 * MIB)
    node.start().publish("jobs", JOBS[:1])
    client = listening_client(node)
    client.call(Confirm.Select(), Confirm.SelectOk)
    node.set_free_bytes(900 * MIB)
    node.wait_log("publishers are blocked")
    client.publish("jobs", JOBS[1], raw.PERSISTENT_PROPERTIES)
    client.expect(Connection.Blocked)
    assert node.ready_count("jobs") == 1
    node.set_free_bytes(1100 * MIB)
    client.expect(Connection.Unblocked)
    client.expect(Basic.Ack)
    assert bodies(node.drain("jobs")) == JOBS[:2]


@LINUX_ONLY
def test_a_full_disk_blocks_publishers_and_serves_consumers_until_there_is_room(node):
    make_room = fill_disk(node.start())
    client = listening_client(node)
    client.call(Confirm.Select(), Confirm.SelectOk)
    client.publish("jobs", b"blocked", raw.PERSISTENT_PROPERTIES)
    assert "disk" in client.expect(Connection.Blocked).reason
    assert node.worker("jobs").finish(len(JOBS)) == JOBS
    make_room()
    client.expect(Connection.Unblocked)
    client.expect(Basic.Ack)
    node.kill()
    assert bodies(node.start().drain("jobs")) == [b"blocked"]


@LINUX_ONLY
def test_a_blocked_flood_waits_in_its_socket_and_is_not_taken_for_a_dead_client(node):
    count = 2000
    make_room = fill_disk(node.start())
    client = listening_client(node, heartbeat=1)
    sent = []

    def send():
        for body in bulky(count, 32 << 10):
            client.publish("jobs", body, piece=len(body))
            sent.append(None)
        client.send(raw.method(Basic.Qos()))

    sender = threading.Thread(target=send, daemon=True)
    sender.start()
    client.expect(Connection.Blocked)
    assert stays_true(lambda: len(sent) < count // 2, 3)  # Outlasts two heartbeats.
    make_room()
    sender.join(TIMEOUT_S)
    while not isinstance(reply := client.receive(), Basic.QosOk):
        assert isinstance(reply, Heartbeat | Connection.Blocked | Connection.Unblocked)
    assert node.ready_count("jobs") == len(JOBS) + count


@LINUX_ONLY
def test_a_slow_disk_raises_the_memory_alarm_until_it_catches_up(node, syncs):
    node.config["limits"] = {"memory_bytes": 4 * MIB}
    syncs.control(node).start().publish("jobs", JOBS, properties=None)
    syncs.hold.touch()
    node.raw().open().publish("results", next(bulky(1)), raw.PERSISTENT_PROPERTIES)
    syncs.wait_held()
    client = listening_client(node)
    for body in bulky(68, 64 << 10):
        client.publish("results", body)
    assert "memory" in client.expect(Connection.Blocked).reason
    assert node.worker("jobs").finish(len(JOBS)) == JOBS
    assert node.ready_count("results") <= 65
    syncs.hold.unlink()
    client.expect(Connection.Unblocked)
    assert list(map(number_of, bodies(node.collect("results", 69)))) == [0, *range(68)]


def test_a_transaction_larger_than_the_memory_budget_is_refused_with_406(node):
    node.config["limits"] = {"memory_bytes": 4 * MIB}
    channel = node.start().channel()
    channel.tx_select()
    with refused(406, "memory_bytes"):
        for body in bulky(5, MIB):
            channel.basic_publish("", "jobs", body)
        channel.tx_commit()
    node.publish("jobs", [b"not blocked"])
    assert bodies(node.drain("jobs")) == [b"not blocked"]
