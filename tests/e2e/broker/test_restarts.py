"""Every feature holds across a stop and across a crash."""

import time

import pytest
from pika.exceptions import NackError

from tests.support.clients import (
    batch,
    bodies,
    dead_letter_to,
    deaths,
    delivery_count,
    flagged,
    persistent,
    refused,
    round_trip,
    take,
)
from tests.support.waiting import wait_until


@pytest.fixture
def node(solo):
    solo.add_queue("dead")
    return solo.start()


def test_exchange_features_survive(node, restart):
    channel = node.channel()
    channel.exchange_declare("outer", durable=True, arguments={"alternate-exchange": "amq.fanout"})
    channel.exchange_declare("inner", "fanout", durable=True, internal=True, auto_delete=True)
    channel.exchange_declare("transient", "fanout")
    for destination, key in [("inner", "kept"), ("inner", "unbound"), ("transient", "transient")]:
        channel.exchange_bind(destination, "outer", key)
    channel.exchange_unbind("inner", "outer", "unbound")
    channel.queue_bind(node.declare("jobs"), "inner")
    channel.queue_bind("dead", "amq.fanout")
    restart(node)
    channel = node.channel()
    channel.exchange_declare("transient", "fanout")
    channel.queue_bind("jobs", "transient")
    for key in ("kept", "unbound", "transient"):
        node.publish(key, [key.encode()], exchange="outer")
    assert (bodies(node.drain("jobs")), bodies(node.drain("dead"))) == ([b"kept"], [b"unbound", b"transient"])
    with refused(403):
        node.publish("", [b"hello"], exchange="inner")
    channel.queue_delete("jobs")
    assert not node.has_exchange("inner")


def test_length_limits_survive_and_count_what_was_stored(node, restart):
    node.publish(node.declare("ring", dead_letter_to("dead") | {"x-max-length": 2}), batch("job", 3))
    node.publish(
        node.declare("full", {"x-max-length-bytes": 10, "x-overflow": "reject-publish"}), [bytes(10)]
    )
    restart(node)
    with pytest.raises(NackError):
        node.publish("full", [b"more"])
    node.publish("ring", [b"more"])
    assert bodies(node.collect("dead", 2)) == batch("job", 2)
    assert bodies(node.drain("ring")) == [batch("job", 3)[2], b"more"]


def test_priorities_survive(node, restart):
    def publish(label):
        for priority in (1, 9, 0):
            node.publish("jobs", [f"{priority} {label}".encode()], properties=persistent(priority=priority))

    node.declare("jobs", {"x-max-priority": 9})
    publish("old")
    restart(node)
    publish("new")
    assert bodies(node.drain("jobs")) == [b"9 old", b"9 new", b"1 old", b"1 new", b"0 old", b"0 new"]


def test_stored_messages_and_queues_expire_with_no_client_touching_them(node, restart):
    node.publish(node.declare("by-queue", dead_letter_to("dead") | {"x-message-ttl": 1500}), [b"by queue"])
    node.publish(
        node.declare("own", dead_letter_to("dead")), [b"own"], properties=persistent(expiration="1500")
    )
    node.publish(node.declare("lasting", {"x-message-ttl": 600_000}), [b"lasting"])
    channel = node.channel()
    channel.exchange_declare("witness", durable=True, auto_delete=True)
    channel.queue_bind(node.declare("unused", {"x-expires": 1000}), "witness")
    restart(node)
    assert sorted(bodies(node.collect("dead", 2))) == [b"by queue", b"own"]
    wait_until(lambda: not node.has_exchange("witness"), "the queue to expire")
    assert (node.has_queue("unused"), bodies(node.drain("lasting"))) == (False, [b"lasting"])


def test_a_ttl_runs_on_while_the_node_is_down(node):
    node.publish(node.declare("jobs", dead_letter_to("dead") | {"x-message-ttl": 1500}), [b"hello"])
    expired_at = time.time() + 1.5
    node.kill()
    wait_until(lambda: time.time() > expired_at, "the TTL to pass")
    assert node.start().drain("jobs") == []
    assert deaths(node.collect("dead", 1)[0]) == [("jobs", "expired", 1)]


def test_a_delivery_count_survives_and_the_restart_adds_nothing_to_it(node, restart):
    node.publish(node.declare("jobs", dead_letter_to("dead") | {"x-delivery-limit": 1}), [b"poison"])
    channel = node.channel()
    channel.basic_nack(take(channel, "jobs").method.delivery_tag)
    take(channel, "jobs")
    restart(node)
    channel = node.channel()
    delivery = take(channel, "jobs")
    assert (delivery.method.redelivered, delivery_count(delivery)) == (True, 1)
    channel.basic_nack(delivery.method.delivery_tag)
    assert deaths(node.collect("dead", 1)[0]) == [("jobs", "delivery_limit", 1)]


def test_a_quorum_queue_keeps_transient_messages_and_its_single_active_consumer(node, restart):
    node.declare("jobs", {"x-queue-type": "quorum", "x-single-active-consumer": True})
    node.publish("jobs", batch("job", 3), properties=None)
    restart(node)
    active, waiting = node.worker("jobs", stuck=True), node.worker("jobs")
    assert (active.wait_for(1), node.ready_count("jobs"), waiting.bodies) == (batch("job", 1), 2, [])


def test_a_crash_amid_dead_lettering_leaves_each_message_in_exactly_one_queue(node):
    jobs = batch("job", 200)
    node.publish(node.declare("jobs", dead_letter_to("dead")), jobs)
    channel = node.channel()
    tags = [take(channel, "jobs").method.delivery_tag for _ in jobs]
    for tag in tags:
        channel.basic_reject(tag, requeue=False)
        if tag == 50:
            round_trip(channel)
            node.publish("jobs", [b"the rejects so far are committed"])
    node.kill()
    letters, left = node.start().drain("dead"), node.drain("jobs")[:-1]
    assert len(letters) >= 50
    assert bodies(letters) + flagged(left) == jobs
