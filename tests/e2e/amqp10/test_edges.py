"""Where two features meet, or something ends in the middle of its work."""

import pytest
from proton import symbol

from meshbroker.broker.storage.bodies import PIECE_BYTES
from meshbroker.wire.values.typed import MOST_ITEMS
from tests.support.clients import bodies, persistent
from tests.support.disk import Disk
from tests.support.proton import ACCEPTED, COPY, DURABLE, MODIFIED, ended, section

ROLLED_BACK = "amqp:transaction:rollback"


def test_notes_are_left_out_of_annotations_that_have_no_room_for_them(client, queue):
    items = b"\x44\x40" * (MOST_ITEMS // 2)
    annotations = b"\x00\x53\x72\xd1" + (len(items) + 4).to_bytes(4) + MOST_ITEMS.to_bytes(4) + items
    assert client.sender(queue).send(annotations + section(0x77, "full")) == ACCEPTED
    receiver = client.receiver(queue)
    receiver.read = lambda: None  # Proton cannot decode so many
    for _ in range(3):
        receiver.flow(1)
        delivery = receiver.wait(lambda: (it := receiver.link.current) and not it.partial and it, "it")
        assert receiver.link.recv(delivery.pending).endswith(b"full")
        delivery.local.annotations = {symbol("x-death"): "no history"}
        delivery.update(MODIFIED)
        delivery.settle()
        client.flush()


def test_a_body_of_one_piece_is_whole_though_it_was_paged_out_before_its_last_frame(mesh, connect):
    node = mesh.node("node")
    node.config["limits"] = {"memory_bytes": 4 << 20}
    node.add_queue("slow")
    node.add_queue("filler")
    mesh.start()
    client, body = connect(node), b"s" * PIECE_BYTES
    sender = client.sender("slow")
    sender.wait(lambda: sender.link.credit, "credit")
    delivery, payload = sender.link.delivery("slow"), section(0x70, [True]) + section(0x75, body)
    for part in (payload[:1000], payload[1000:]):
        sender.link.stream(part)
        client.sync()
    node.publish("filler", [bytes(200_000)] * 20)
    sender.link.advance()
    assert sender.outcome(delivery) == ACCEPTED
    node.kill()
    node.start()
    assert [len(each) for each in bodies(node.drain("slow"))] == [len(body)]


@pytest.mark.parametrize("loss", ["too large", "link gone"])
def test_a_transaction_that_has_lost_a_send_is_rolled_back(mesh, connect, loss):
    node = mesh.node("node")
    node.config["limits"] = {"max_message_bytes": 1 << 17}
    node.add_queue("in")
    node.add_queue("out")
    mesh.start()
    node.publish("in", [b"job"])
    client = connect(node)
    coordinator, sender = client.coordinator(), client.sender("out")
    transaction = coordinator.declare()
    client.receiver("in").get().settle(transaction=transaction)
    sender.start(body=bytes(1 << 18), transaction=transaction if loss == "too large" else None, settled=True)
    if loss == "link gone":
        sender.start(body=b"result", transaction=transaction, settled=True)
    client.flush()
    error = coordinator.discharge(transaction, False)
    assert (error and error.name, node.ready_count("out"), node.ready_count("in")) == (ROLLED_BACK, 0, 1)


def test_a_transaction_that_accepts_what_has_timed_out_is_rolled_back(node, client, name, queue):
    node.declare(f"{name}-in", {"x-consumer-timeout": 50})
    node.publish(f"{name}-in", [b"job"])
    coordinator, receiver = client.coordinator(), client.receiver(f"{name}-in")
    transaction = coordinator.declare()
    client.sender(queue).send(body=b"result", transaction=transaction)
    job = receiver.get()
    node.wait_ready_count(f"{name}-in", 1)
    job.settle(transaction=transaction)
    error = coordinator.discharge(transaction, False)
    assert (error and error.name, node.ready_count(queue)) == (ROLLED_BACK, 0)


@pytest.mark.parametrize("way", ["header", "property", "note"])
def test_a_message_cannot_make_a_push_reach_other_queues(mesh, connect, way):
    node = mesh.node("node")
    for queue in ("out", "there", "private"):
        node.add_queue(queue)
    node.add("routes", name="out", url=node.url, protocol="1.0", direction="push", to_exchange="amq.direct")
    mesh.start()
    node.bind("there", "amq.direct", "out")
    node.bind("private", "amq.direct", "secret")
    client = connect(node)
    if way == "header":
        node.publish("out", [b"m"], properties=persistent(headers={"x-cc": ["secret"]}))
    elif way == "property":
        client.sender("out").put(b"m", properties={"CC": ["secret"]})
    else:
        node.declare("dlq", {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "out"})
        node.publish("dlq", [b"m"])
        client.receiver("dlq").get().settle(
            MODIFIED, undeliverable=True, annotations={symbol("x-cc"): ["secret"]}
        )
    node.wait_ready_count("there", 1)
    assert node.ready_count("private") == 0


@pytest.mark.parametrize("terminus", [{}, COPY], ids=["consumer", "browser"])
@pytest.mark.parametrize("removal", ["queue_purge", "queue_delete"])
def test_a_queue_may_be_emptied_in_the_middle_of_a_delivery(node, connect, channel, queue, terminus, removal):
    body = bytes(range(256)) * 4000
    node.publish(queue, [body])
    client = connect(node, max_frame_size=4096)
    receiver = client.receiver(queue, session=client.begin(incoming_capacity=8192), **terminus)
    receiver.reading = False
    receiver.flow(1)
    receiver.wait(lambda: receiver.link.current, "the first frame")
    getattr(channel, removal)(queue)
    receiver.reading = True
    if removal == "queue_purge":
        assert receiver.get().settle().body == body
    else:
        with ended("amqp:resource-deleted"):
            receiver.wait_end()


def test_a_full_subscription_does_not_stop_a_transaction_that_has_nothing_for_it(mesh, connect):
    node = mesh.node("node")
    node.add("policies", name="short", pattern="^subscription", max_length=1, overflow="reject-publish")
    client = connect(node.start())
    client.receiver("news", capabilities=["topic"], selector="n = 1", **DURABLE)
    sender, coordinator = client.sender("news", capabilities=["topic"]), client.coordinator()
    sender.put("fills it", properties={"n": 1})
    errors = []
    for n in (2, 1):
        transaction = coordinator.declare()
        sender.send(properties={"n": n}, transaction=transaction)
        errors.append(coordinator.discharge(transaction, False))
    assert [each and each.name for each in errors] == [None, ROLLED_BACK]


def test_on_a_full_disk_a_subscriber_returns_and_takes_what_waits(mesh, connect, disk_shim):
    node = mesh.node("node")
    node.config["limits"] = {"min_free_disk_bytes": 0}
    disk = Disk(disk_shim, node)
    client = connect(node.start())
    subscription = {"name": "mine", "capabilities": ["topic"], **DURABLE}
    client.receiver("news", **subscription).detach()
    sender = client.sender("news", capabilities=["topic"])
    sender.put(b"stored", durable=True)
    disk.leave_free(0)
    late = sender.start(body=bytes(8 << 20), durable=True, group_id="first group")
    client.flush()
    node.wait_log("cannot write")
    assert client.receiver("news", **subscription).get().settle().body == b"stored"
    assert not late.remote_state
    disk.leave_free(1 << 30)
    assert sender.outcome(late) == ACCEPTED


def test_a_durable_message_cannot_be_scheduled_at_an_exchange_that_a_restart_would_drop(
    node, client, channel, name, queue
):
    channel.exchange_declare(name, "fanout")
    channel.queue_bind(queue, name)
    sender, later = client.sender(f"/exchanges/{name}"), {symbol("x-opt-delivery-delay"): 60_000}
    assert "a restart would drop" in sender.rejection(durable=True, annotations=later).description
    assert sender.send(body=b"", durable=False, annotations=later) == ACCEPTED


def test_a_queue_that_fills_during_a_commit_still_takes_what_it_had_room_for(node, client, name):
    node.declare(name, {"x-max-length": 1, "x-overflow": "reject-publish"})
    node.declare(
        f"{name}-none", {"x-max-length": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": name}
    )
    coordinator = client.coordinator()
    transaction = coordinator.declare()
    client.sender(f"{name}-none").send(body=b"letter", transaction=transaction)
    client.sender(name).send(body=b"result", transaction=transaction)
    coordinator.commit(transaction)
    assert bodies(node.drain(name)) == [b"letter", b"result"]
