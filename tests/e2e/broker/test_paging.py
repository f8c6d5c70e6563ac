"""Deep queues live in the store, whatever their features, and the store gives its space back."""

import re
import shutil
import sys
import time
from pathlib import Path

import pytest
from pamqp.commands import Basic, Tx

from tests.support import raw
from tests.support.clients import bodies, dead_letter_to, take
from tests.support.load import bulky, flood, number_of
from tests.support.waiting import wait_until

MIB = 1 << 20
# Twenty times the node's budget. Its growth stays under half of that, allocator slack and all.
COUNT, SIZE_BYTES, MAX_GROWTH_BYTES = 2500, 32 << 10, 40 * MIB
EVERY = list(range(COUNT))

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the node's memory use from /proc")


def peak_bytes(node):
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{node.process.pid}/status").read_text())[1]) << 10


@pytest.fixture
def node(solo):
    """A node with the smallest budget. Each test fails if the node's last run grew far past that."""
    solo.config["limits"] = {"memory_bytes": 4 * MIB}
    solo.add_queue("dead")
    at_start = peak_bytes(solo.start())
    yield solo
    growth_bytes = peak_bytes(solo) - at_start
    solo.kill()
    shutil.rmtree(solo.data_dir)
    assert growth_bytes < MAX_GROWTH_BYTES


def fill(node, arguments=None, properties=raw.PERSISTENT_PROPERTIES):
    flood(node, node.declare("jobs", arguments), bulky(COUNT, SIZE_BYTES), properties)


def receive(node, queue, count, no_ack=True):
    """Consume with no prefetch limit. Returns the client and the numbers of the messages."""
    client = node.raw().open()
    client.call(Basic.Consume(queue=queue, no_ack=no_ack), Basic.ConsumeOk)
    return client, [number_of(client.receive_message()[1]) for _ in range(count)]


FEATURES = {
    "plain": {},
    "quorum": {"x-queue-type": "quorum", "x-delivery-limit": 3, "x-single-active-consumer": True},
    "limits": {"x-message-ttl": 600_000, "x-max-length": COUNT, "x-max-length-bytes": COUNT * SIZE_BYTES},
}


@pytest.mark.parametrize("arguments", FEATURES.values(), ids=FEATURES)
def test_transient_messages_page_out_and_come_back_in_order(node, arguments):
    fill(node, arguments, raw.NO_PROPERTIES)
    assert receive(node, "jobs", COUNT)[1] == EVERY


def test_a_restart_brings_back_a_deep_queue_but_not_paged_transient_messages(node, restart):
    fill(node)
    flood(node, "jobs", bulky(300), raw.NO_PROPERTIES)
    restart(node)
    assert node.ready_count("jobs") == COUNT
    assert receive(node, "jobs", COUNT)[1] == EVERY


def test_a_deep_queue_with_many_priorities_pages_and_keeps_its_order(node):
    node.declare("jobs", {"x-max-priority": 255})
    client = node.raw().open()
    for number, body in enumerate(bulky(COUNT, SIZE_BYTES)):
        client.publish("jobs", body, b"\x08\x00" + bytes([number % 250]), piece=SIZE_BYTES)
    node.wait_ready_count("jobs", COUNT)
    assert receive(node, "jobs", COUNT)[1] == sorted(EVERY, key=lambda number: -(number % 250))


def test_a_deep_queue_drops_its_head_from_the_store_into_another_deep_queue(node):
    fill(node, dead_letter_to("dead") | {"x-max-length": 1000})
    node.wait_ready_count("dead", COUNT - 1000)
    assert receive(node, "dead", COUNT - 1000)[1] + receive(node, "jobs", 1000)[1] == EVERY


def test_a_deep_queue_that_expires_at_once_is_dead_lettered_within_the_budget(node):
    fill(node, dead_letter_to("dead") | {"x-message-ttl": 2000})
    expired_at = time.time() + 2
    node.stop()
    wait_until(lambda: time.time() > expired_at, "the TTL to pass")
    node.start().wait_ready_count("dead", COUNT)
    assert receive(node, "dead", COUNT)[1] == EVERY


def test_a_consumer_with_no_prefetch_holds_the_whole_backlog_unacked_but_not_in_memory(node):
    fill(node, properties=raw.NO_PROPERTIES)
    client, numbers = receive(node, "jobs", COUNT, no_ack=False)
    client.close()
    node.wait_ready_count("jobs", COUNT)
    assert numbers == receive(node, "jobs", COUNT)[1] == EVERY


def test_rejecting_a_whole_paged_backlog_dead_letters_it_in_order(node):
    fill(node, dead_letter_to("dead"))
    client, _ = receive(node, "jobs", COUNT, no_ack=False)
    client.send(raw.method(Basic.Nack(COUNT, multiple=True, requeue=False)))
    node.wait_ready_count("dead", COUNT)
    assert receive(node, "dead", COUNT)[1] == EVERY


def test_a_committed_reject_of_paged_messages_survives_a_crash(node):
    fill(node, dead_letter_to("dead"))
    client, _ = receive(node, "jobs", COUNT, no_ack=False)
    client.call(Tx.Select(), Tx.SelectOk)
    client.send(raw.method(Basic.Nack(1000, multiple=True, requeue=False)))
    client.call(Tx.Commit(), Tx.CommitOk)
    node.kill()
    node.start()
    assert (node.ready_count("jobs"), node.ready_count("dead")) == (COUNT - 1000, 1000)


def test_a_no_local_consumer_reaches_past_a_deep_backlog_of_its_own(node):
    node.declare("jobs")
    client = node.raw().open()
    client.call(Basic.Consume(queue="jobs", no_local=True, no_ack=True), Basic.ConsumeOk)
    for body in bulky(COUNT, SIZE_BYTES):
        client.publish("jobs", body, piece=SIZE_BYTES)
    client.call(Basic.Qos(), Basic.QosOk)
    node.publish("jobs", [b"foreign"])
    assert client.receive_message()[1] == b"foreign"
    assert receive(node, "jobs", COUNT)[1] == EVERY


def test_many_shallow_queues_share_the_one_budget(node):
    channel = node.channel()
    for number in range(500):
        channel.queue_declare(f"shallow-{number}")
        channel.queue_bind(f"shallow-{number}", "amq.direct", str(number))
    client = node.raw().open()
    for number, body in enumerate(bulky(COUNT, SIZE_BYTES)):
        client.publish(str(number % 500), body, piece=SIZE_BYTES, exchange="amq.direct")
    client.call(Basic.Qos(), Basic.QosOk)
    assert list(map(number_of, bodies(node.drain("shallow-7")))) == EVERY[7::500]


def wait_for_space(node, kept_count=0):
    wait_until(lambda: node.disk_bytes() < kept_count * SIZE_BYTES + 25 * MIB, "the store to shrink")


@pytest.mark.parametrize("spacing", [COUNT, 8], ids=["one old message", "every eighth"])
def test_disk_space_comes_back_around_messages_that_stay(node, spacing):
    fill(node)
    assert node.disk_bytes() >= COUNT * SIZE_BYTES
    client, _ = receive(node, "jobs", COUNT, no_ack=False)
    client.send(b"".join(raw.method(Basic.Ack(number + 1)) for number in EVERY if number % spacing))
    wait_for_space(node, len(EVERY[::spacing]))
    node.stop()
    assert list(map(number_of, bodies(node.start().drain("jobs")))) == EVERY[::spacing]


@pytest.mark.parametrize("how", ["queue_purge", "queue_delete"])
def test_disk_space_comes_back_after(node, how):
    fill(node)
    channel = node.channel()
    take(channel, "jobs")
    assert getattr(channel, how)("jobs").method.message_count == COUNT - 1
    wait_for_space(node)
