"""What a node remembers after a crash or a stop."""

from contextlib import closing

import pika
import pytest
from pamqp.commands import Basic

from meshbroker.store.payloads import payload_files
from meshbroker.store.sqlite import FILE_NAME, SqliteStore
from tests.support import raw
from tests.support.clients import PERSISTENT, batch, bodies, flagged, refused, round_trip, take
from tests.support.disk import PowerCuts
from tests.support.load import bulky, flood, publish_until_killed
from tests.support.syncs import LINUX_ONLY
from tests.support.waiting import wait_until

ORDERS = batch("order", 6)
EITHER_END = pytest.mark.parametrize("end", ["kill", "stop"])


@pytest.fixture
def node(mesh):
    """A running node of the test's own, with the durable queue `orders`."""
    node = mesh.node("solo").start()
    node.channel().queue_declare("orders", durable=True)
    return node


def restart(node, end="kill"):
    if end == "kill":
        node.kill()
    else:
        node.close_clients()
        node.stop()
    node.start()


def wait_for_commit(node):
    """An ack has no reply, but a later confirm shows that the store has caught up."""
    node.channel().queue_declare("marker", durable=True)
    node.publish("marker", [b""])


@EITHER_END
def test_durable_exchanges_queues_and_bindings_survive(node, end):
    channel = node.channel()
    for kind in ("direct", "fanout", "topic", "headers"):
        channel.exchange_declare(kind, kind, durable=True)
    channel.queue_bind("orders", "direct", "eu.west")
    channel.queue_bind("orders", "fanout")
    channel.queue_bind("orders", "topic", "eu.*")
    channel.queue_bind("orders", "headers", "", {"x-match": "any", "key": "eu.west", "other": 1})
    channel.queue_bind("orders", "amq.topic", "#.west")
    restart(node, end)
    for exchange in ("direct", "fanout", "topic", "headers", "amq.topic"):
        for key in ("eu.west", "us.east"):
            properties = pika.BasicProperties(headers={"key": key})
            node.publish(key, [f"{exchange} {key}".encode()], exchange=exchange, properties=properties)
    assert bodies(node.drain("orders")) == [
        b"direct eu.west",
        b"fanout eu.west",
        b"fanout us.east",
        b"topic eu.west",
        b"headers eu.west",
        b"amq.topic eu.west",
    ]
    with refused(406):
        node.channel().queue_declare("orders", durable=False)


def test_what_is_transient_exclusive_or_deleted_does_not_come_back(node):
    channel = node.channel()
    channel.queue_declare("transient")
    channel.queue_declare("exclusive", durable=True, exclusive=True)
    channel.queue_declare("deleted", durable=True)
    channel.exchange_declare("transient")
    channel.exchange_declare("deleted", durable=True)
    for exchange in ("transient", "deleted", "amq.direct"):
        for queue in ("transient", "exclusive", "deleted", "orders"):
            channel.queue_bind(queue, exchange, "key")
    node.publish("key", [b"persistent"], exchange="amq.direct")
    node.publish("orders", [b"transient"], properties=None)
    channel.queue_unbind("orders", "amq.direct", "key")
    channel.queue_delete("deleted")
    channel.exchange_delete("deleted")
    restart(node)
    for queue in ("transient", "exclusive", "deleted"):
        with refused(404):
            node.ready_count(queue)
    for exchange in ("transient", "deleted"):
        with refused(404):
            node.channel().exchange_declare(exchange, passive=True)
    node.publish("key", [b"unbound"], exchange="amq.direct")
    assert bodies(node.drain("orders")) == [b"persistent"]


def test_a_message_survives_a_crash_unchanged(node):
    properties = b"\x30\x00" + raw.sized(b"\x01kS" + raw.sized(b"\xff")) + b"\x02"  # Headers; persistent.
    body = bytes(range(256)) * 2000
    client = node.raw().open()
    client.publish("orders", body, properties)
    client.call(Basic.Qos(), Basic.QosOk)
    wait_for_commit(node)
    restart(node)
    client = node.raw().open()
    reply = client.call(Basic.Get(queue="orders"), Basic.GetOk)
    recovered_properties, pieces = client.receive_content()
    assert (reply.exchange, reply.routing_key, recovered_properties) == ("", "orders", properties)
    assert b"".join(pieces) == body


@pytest.mark.parametrize(("end", "flagged_count"), [("kill", 4), ("stop", 2)])
def test_unsettled_messages_come_back_in_order_flagged_if_possibly_delivered(node, end, flagged_count):
    node.publish("orders", ORDERS)
    channel = node.channel()
    for _ in range(4):
        take(channel, "orders")
    channel.basic_ack(2)
    channel.basic_reject(3, requeue=False)
    round_trip(channel)
    wait_for_commit(node)
    getattr(node, end)()
    left = node.start().drain("orders")
    assert bodies(left) == [ORDERS[0], *ORDERS[3:]]
    assert flagged(left) == bodies(left)[:flagged_count]


def test_purged_messages_and_those_of_a_deleted_namesake_stay_gone(node):
    channel = node.channel()
    channel.queue_declare("reborn", durable=True)
    node.publish("orders", ORDERS)
    node.publish("reborn", ORDERS)
    channel.queue_purge("orders")
    channel.queue_delete("reborn")
    channel.queue_declare("reborn", durable=True)
    node.publish("orders", [b"new"])
    node.publish("reborn", [b"new"])
    restart(node)
    assert bodies(node.drain("orders")) == bodies(node.drain("reborn")) == [b"new"]


def test_each_queue_settles_its_own_copy_of_a_message(node):
    channel = node.channel()
    channel.queue_declare("audit", durable=True)
    for queue in ("orders", "audit"):
        channel.queue_bind(queue, "amq.fanout")
    node.publish("", ORDERS, exchange="amq.fanout")
    node.drain("orders")
    wait_for_commit(node)
    restart(node)
    assert (node.drain("orders"), bodies(node.drain("audit"))) == ([], ORDERS)


@EITHER_END
def test_order_and_settlements_hold_over_several_restarts(node, end):
    for first in (0, 2, 4):
        node.publish("orders", ORDERS[first : first + 2])
        assert node.channel().basic_get("orders", auto_ack=True)[2] == ORDERS[first // 2]
        wait_for_commit(node)
        restart(node, end)
    assert bodies(node.drain("orders")) == ORDERS[3:]


def test_killing_a_node_under_confirmed_load_loses_nothing(node):
    confirmed = []
    for label in ("first", "second", "third"):
        confirmed += publish_until_killed(
            node, "orders", label=label, kill_when=lambda done: len(done) >= 333
        )
        node.start()
    recovered = bodies(node.drain("orders"))
    assert len(confirmed) >= 999
    assert set(confirmed) <= set(recovered)
    assert recovered == sorted(set(recovered))


@LINUX_ONLY
def test_a_power_cut_at_any_step_leaves_every_confirmed_large_body_whole(mesh, disk_shim):
    node = mesh.node("solo")
    node.add_queue("kept")
    node.add_queue("purged")
    cuts = PowerCuts(disk_shim, node)
    node.start()
    confirmed_by = {}
    for body in bulky(2, 600_000):
        flood(node, "purged", [bytes(9 << 20)])
        flood(node, "kept", [body])
        confirmed_by[body] = cuts.steps
    first_file = min(payload_files(node.data_dir / FILE_NAME).values())
    node.channel().queue_purge("purged")
    wait_until(lambda: not first_file.exists(), "what is kept to move")
    node.stop()
    for steps, folder in enumerate(cuts.folders(), 1):
        with closing(SqliteStore(folder)) as store:
            pages = [store.read(page) for page, _ in store.load().states]
        assert not any(page.damaged for page in pages), steps
        stored = b"".join([payload for page in pages for payload in page.payloads])
        lost = [body[:8] for body, by in confirmed_by.items() if by <= steps and body not in stored]
        assert not lost, steps
    assert steps >= max(confirmed_by.values())


def test_unconfirmed_publishes_are_stored_once_their_connection_has_closed(node):
    channel = node.channel()
    for body in batch("order", 500):
        channel.basic_publish("", "orders", body, PERSISTENT)
    channel.connection.close()
    node.kill()
    assert node.start().ready_count("orders") == 500
