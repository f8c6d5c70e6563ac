"""Selectors, browsing, groups and scheduled delivery."""

import time

import pika
import pytest
from proton import Described, int32, symbol, timestamp

from tests.support.clients import batch, bodies, persistent
from tests.support.proton import COPY, MODIFIED, NO_LOCAL, RELEASED, SELECTOR, ended

DELAY, TIME = symbol("x-opt-delivery-delay"), symbol("x-opt-delivery-time")
HOUR_MS = 3_600_000
SAMPLES = {
    "a": {
        "properties": {"colour": "red", "size": int32(1), "ok": True},
        "priority": 9,
        "durable": True,
        "correlation_id": "c",
    },
    "b": {"properties": {"colour": "blue", "size": 2.5}, "subject": "kind", "creation_time": 1000.5},
    "c": {"id": "ID:c", "group_id": "g", "group_sequence": 3},
}


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("colour = 'red'", "a"),
        ("NOT (colour = 'red')", "b"),
        ("colour IS NULL", "c"),
        ("colour LIKE '_l%' OR ok", "ab"),
        ("colour IN ('blue', 'green') AND size * 2 BETWEEN 4 AND 5", "b"),
        ("JMSPriority = 4", "bc"),
        ("JMSDeliveryMode = 'PERSISTENT'", "a"),
        ("JMSCorrelationID = 'c'", "a"),
        ("JMSType = 'kind'", "b"),
        ("JMSTimestamp = 1000500", "b"),
        ("JMSMessageID = 'ID:c'", "c"),
        ("JMSXGroupID = 'g'", "c"),
        ("", "abc"),
    ],
)
def test_a_selector_takes_what_matches_and_leaves_the_rest_in_order(client, queue, selector, expected):
    sender = client.sender(queue)
    for body, fields in SAMPLES.items():
        sender.put(body, **fields)
    assert "".join(bodies(client.receiver(queue, selector=selector, **COPY).drain())) == expected
    assert "".join(bodies(client.receiver(queue, selector=selector).drain())) == expected
    rest = client.receiver(queue).drain()
    assert [(each.body, each.history) for each in rest] == [
        (b, (True, 0)) for b in "abc" if b not in expected
    ]


@pytest.mark.parametrize("descriptor", [SELECTOR, symbol("apache.org:selector-filter:string")])
def test_filters_are_known_by_descriptor_and_only_those_applied_are_echoed(node, client, queue, descriptor):
    filters = {"any": Described(descriptor, "n = 1"), "selector": Described(symbol("other:filter"), "n = 2")}
    receiver = client.receiver(queue, filters=filters)
    for n in range(3):
        node.publish(queue, [b"%d" % n], properties=persistent(headers={"n": n}))
    echoed = receiver.remote.filter
    echoed.rewind()
    echoed.next()
    assert (list(echoed.get_object()), bodies(receiver.drain())) == (["any"], [b"1"])


def test_a_bad_selector_is_refused_before_anything_is_made(node, client, name):
    with ended("amqp:invalid-field", "selector"):
        client.receiver(name, selector="colour = = 1")
    assert not node.has_queue(name)


def test_no_local_on_a_queue_leaves_its_own_messages_to_others(node, client, connect, queue):
    receiver = client.receiver(queue, filters={"no-local": Described(NO_LOCAL, [])})
    client.sender(queue).put(b"own")
    connect(node).sender(queue).put(b"other")
    assert (bodies(receiver.drain()), bodies(node.drain(queue))) == ([b"other"], [b"own"])


def test_a_browser_removes_and_counts_nothing_and_sees_what_comes_later(node, client, queue):
    sender, browser = client.sender(queue), client.receiver(queue, **COPY)
    sender.put(1, 2)
    assert browser.remote.distribution_mode == COPY["distribution_mode"]
    assert [each.settle().body for each in browser.take(2)] == [1, 2]
    browser.flow(1)
    sender.put(3)
    assert browser.get().body == 3
    browser.close()
    assert [each.history for each in client.receiver(queue).drain()] == [(True, 0)] * 3


def test_a_browser_follows_priorities_and_skips_what_is_taken_meanwhile(node, client, name):
    sender = client.sender(node.declare(name, {"x-max-priority": 9}))
    for priority in (1, 9, 4, 5, 0):
        sender.put(priority, priority=priority)
    browser = client.receiver(name, **COPY)
    assert browser.get().body == 9
    assert bodies(client.receiver(name).take(2)) == [9, 5]
    assert bodies(browser.drain()) == [4, 1, 0]


def test_a_waiting_browser_is_told_that_its_queue_is_deleted(client, channel, queue):
    browser = client.receiver(queue, 1, **COPY)
    client.sync()
    channel.queue_delete(queue)
    with ended("amqp:resource-deleted"):
        browser.wait_end()


@pytest.mark.parametrize("durable", [False, True])
def test_a_paged_queue_is_browsed_and_searched_to_its_end(mesh, connect, durable):
    node = mesh.node("paged")
    node.config["limits"] = {"memory_bytes": 4 << 20}
    node.add_queue("deep")
    channel, labels = node.start().channel(), batch("job", 1500)
    for number, label in enumerate(labels):
        about = pika.BasicProperties(delivery_mode=1 + durable, headers={"n": number})
        channel.basic_publish("", "deep", label + bytes(4000), about)
    node.wait_ready_count("deep", len(labels))
    client = connect(node)

    def found(**options):
        return [each.body.rstrip(b"\0") for each in client.receiver("deep", **options).drain(2000)]

    assert found(**COPY) == labels
    assert found(selector="n = 3 OR n >= 1498", **COPY) == [labels[3], *labels[-2:]]
    assert found(selector="n = 700 OR n = 1499") == [labels[700], labels[1499]]
    assert node.ready_count("deep") == len(labels) - 2


def test_a_group_stays_with_one_receiver_until_that_leaves(client, queue):
    first, second = client.receiver(queue, 20), client.receiver(queue, 20)
    sender = client.sender(queue)
    for body in ("a1", "b1", "b2", "a2", "a3", "b3"):
        sender.put(body, group_id=body[0])
    client.sync()
    leaver, stayer = sorted((first, second), key=lambda each: bodies(each.arrived))
    assert (bodies(leaver.take(3)), bodies(stayer.take(3))) == (["a1", "a2", "a3"], ["b1", "b2", "b3"])
    leaver.close()
    assert bodies(stayer.take(3)) == ["a1", "a2", "a3"]


def test_a_group_whose_receiver_has_no_credit_blocks_no_other(client, queue):
    sender = client.sender(queue)
    for body in ("a1", "a2", "b1"):
        sender.put(body, group_id=body[0])
    holder = client.receiver(queue)
    holder.get()
    assert bodies(client.receiver(queue).drain()) == ["b1"]
    assert holder.get().body == "a2"


def test_an_app_id_makes_no_group(node, client, queue):
    client.sender(queue).put(b"real", group_id="g")
    node.publish(queue, [b"1", b"2"], properties=persistent(app_id="g"))
    received = [client.receiver(queue).get() for _ in range(3)]
    assert [(each.body, each.message.group_id) for each in received[1:]] == [(b"1", "g"), (b"2", "g")]


@pytest.mark.parametrize("capabilities", [[], ["topic"]])
def test_a_scheduled_message_is_passed_by_later_ones_and_comes_no_sooner(client, name, capabilities):
    receiver = client.receiver(name, 10, capabilities=capabilities)
    sender, start = client.sender(name, capabilities=capabilities), time.time()
    now_ms = int(start * 1000)
    sender.put("never", annotations={DELAY: HOUR_MS})
    sender.put("never", annotations={TIME: now_ms + HOUR_MS, DELAY: 1})
    sender.put("past", annotations={TIME: now_ms - 1000, DELAY: HOUR_MS})
    sender.put("plain")
    assert bodies(receiver.take(2)) == ["past", "plain"]
    sender.put("time", annotations={TIME: timestamp(now_ms + 300)})
    sender.put("delay", annotations={DELAY: 300})
    first = receiver.get()
    assert time.time() >= now_ms / 1000 + 0.29
    assert {first.body, receiver.get().body} == {"time", "delay"}
    assert receiver.drain() == []


def test_a_scheduled_message_waits_only_once(node, client, name):
    dead = node.declare(f"{name}-dead")
    node.declare(name, {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead})
    client.sender(name).put("late", annotations={DELAY: 50})
    receiver = client.receiver(name)
    assert receiver.get().settle(RELEASED).message.annotations[DELAY] == 50
    [again] = receiver.drain()
    again.settle(MODIFIED, undeliverable=True)
    assert client.receiver(dead).get().body == "late"
