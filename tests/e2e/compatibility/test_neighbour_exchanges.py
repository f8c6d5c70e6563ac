"""Exchanges that are federated with RabbitMQ, in either direction."""

from dataclasses import replace

import pytest
from pika.exceptions import NackError

from tests.support.clients import batch, bodies, consume, persistent, pump
from tests.support.embedded import embedded
from tests.support.rabbitmq import shares_rabbitmq
from tests.support.waiting import stays_true, wait_until

pytestmark = shares_rabbitmq

BUFFER = "meshbroker: events -> node"
EVENTS = batch("event", 5)


@pytest.fixture
def node(mesh, rabbit):
    rabbit.own.exchange_declare("events", "topic", durable=True)
    node = mesh.node("node")
    node.add("exchanges", name="events", type="topic")
    node.add_queue("inbox")
    node.add_upstream(rabbit, exchanges=["#"])
    return node


def wait_keys(rabbit, *keys):
    wait_until(lambda: rabbit.keys_bound_to("events") == list(keys), f"RabbitMQ to have the bindings {keys}")


def subscribe_briefly(node, key):
    """With a queue that a restart does not bring back."""
    channel = node.channel()
    channel.queue_bind(channel.queue_declare("", exclusive=True).method.queue, "events", key)


def test_bindings_go_to_rabbitmq_and_the_buffer_goes_with_the_last(mesh, rabbit, node):
    mesh.start()
    channel = node.channel()
    for key in ("eu.#", "us.#"):
        channel.queue_bind("inbox", "events", key)
    wait_keys(rabbit, "eu.#", "us.#")
    rabbit.publish("asia.order", [b"unwanted"], exchange="events")
    rabbit.publish("eu.order", EVENTS, exchange="events", properties=persistent(headers={"a": 1}))
    received = node.collect("inbox", len(EVENTS))
    assert bodies(received) == EVENTS
    assert (received[0].method.routing_key, received[0].properties.headers) == ("eu.order", {"a": 1})
    channel.queue_unbind("inbox", "events", "eu.#")
    wait_keys(rabbit, "us.#")
    channel.queue_unbind("inbox", "events", "us.#")
    wait_until(lambda: not rabbit.has_queue(BUFFER), "the buffer to go")
    assert rabbit.keys_bound_to("events") == []


def test_header_bindings_choose_what_crosses(mesh, rabbit, node):
    node.add("bindings", source="amq.headers", queue="inbox", arguments={"x-match": "all", "region": "eu"})
    mesh.start()
    wait_until(lambda: rabbit.keys_bound_to("amq.headers"), "the binding")
    for region in ("us", "eu"):
        properties = persistent(headers={"region": region})
        rabbit.publish("", [region.encode()], exchange="amq.headers", properties=properties)
    assert bodies(node.collect("inbox", 1)) == [b"eu"]


def test_a_restart_misses_nothing_and_clears_stale_bindings(mesh, rabbit, node):
    node.add("bindings", source="events", queue="inbox", routing_key="kept")
    mesh.start()
    subscribe_briefly(node, "stale")
    wait_keys(rabbit, "kept", "stale")
    node.kill()
    node.config["limits"] = {"buffer_bytes": 1 << 20}
    node.launch()
    sent = []

    def publish_until_swapped():
        for _ in range(20):
            sent.append(str(len(sent)).encode())
            rabbit.own.basic_publish("events", "kept", sent[-1])
        return rabbit.keys_bound_to("events") == ["kept"]

    wait_until(publish_until_swapped, "the stale binding to go")
    assert bodies(node.collect("inbox", len(sent))) == sent
    node.wait_log("keeps the limits that it was made with")


def test_a_buffer_that_nobody_wants_after_a_restart_is_deleted(mesh, rabbit, node):
    mesh.start()
    subscribe_briefly(node, "stale")
    wait_keys(rabbit, "stale")
    node.kill()
    node.start()
    wait_until(lambda: not rabbit.has_queue(BUFFER), "the buffer to go")


def test_a_full_buffer_refuses_publishes_and_a_full_queue_here_loses_nothing(mesh, rabbit, node):
    node.config["limits"] = {"buffer_bytes": 300}
    node.add("policies", name="small", pattern="inbox", max_length=1, overflow="reject-publish")
    node.add("bindings", source="events", queue="inbox", routing_key="#")
    mesh.start()
    wait_keys(rabbit, "#")
    node.stop()
    events = [body * 100 for body in (b"a", b"b", b"c")]
    rabbit.publish("key", events, exchange="events")
    with pytest.raises(NackError):
        rabbit.publish("key", [b"d" * 100], exchange="events")
    node.start().wait_log("queue 'inbox' is full")
    assert node.worker("inbox", prefetch=0).finish(3) == events


def test_an_exchange_that_is_missing_or_made_anew_is_waited_for(mesh, rabbit, node):
    rabbit.own.exchange_delete("events")
    node.add("bindings", source="events", queue="inbox", routing_key="#")
    mesh.start()
    node.wait_log("waiting for exchange 'events' to be declared at rabbit")
    for body in (b"first", b"second"):
        rabbit.own.exchange_declare("events", "topic")
        wait_keys(rabbit, "#")
        rabbit.publish("key", [body], exchange="events")
        assert bodies(node.collect("inbox", 1)) == [body]
        rabbit.own.exchange_delete("events")


def test_a_federated_queue_gets_a_message_from_its_twin_and_no_copy(mesh, rabbit, node):
    node.add_queue("jobs", federated=True)
    node.add("bindings", source="events", queue="jobs", routing_key="job")
    node.add("bindings", source="events", queue="inbox", routing_key="#")
    rabbit.declare("jobs")
    rabbit.own.queue_bind("jobs", "events", "job")
    mesh.start()
    wait_keys(rabbit, "#", "job")
    rabbit.publish("job", [b"once"], exchange="events")
    node.collect("inbox", 1)
    assert bodies(node.drain("jobs")) == [b"once"]


def test_with_both_directions_each_side_gets_each_message_once(mesh, rabbit, node):
    node.add("bindings", source="events", queue="inbox", routing_key="#")
    rabbit.declare("inbox")
    rabbit.own.queue_bind("inbox", "events", "#")
    mesh.start()
    rabbit.federate_from(node, "^events$")
    wait_keys(rabbit, "#", "#")

    def plugin_carries_a_probe():
        node.publish("probe", [b"probe"], exchange="events")
        return rabbit.ready_count("inbox")

    wait_until(plugin_carries_a_probe, "the plugin's link")
    ours, theirs = batch("ours", 20), batch("theirs", 20)
    node.publish("key", ours, exchange="events")
    rabbit.publish("key", theirs, exchange="events")
    worker = node.worker("inbox", prefetch=0)
    channel = rabbit.channel()
    there = consume(channel, "inbox", auto_ack=True)

    def both_have_all():
        return all(
            sorted(body for body in side if body != b"probe") == ours + theirs
            for side in (worker.bodies, bodies(there))
        )

    wait_until(pump(channel, both_have_all), "every message on both sides")
    assert stays_true(pump(channel, both_have_all))


def test_a_changed_link_keeps_its_buffer_and_a_removed_one_deletes_it(rabbit, node):
    node.add("bindings", source="events", queue="inbox", routing_key="#")
    node.add("policies", name="closed", pattern="inbox", max_length=0, overflow="reject-publish")
    with embedded(node) as running:
        wait_keys(rabbit, "#")
        rabbit.publish("key", [b"waiting"], exchange="events")
        links = running.node.agent.links
        running.configure(upstreams=(replace(links["/", "rabbit"].settings, priority=1),))
        wait_until(lambda: links["/", "rabbit"].copies_obstacle, "the new link to meet the waiting copy")
        running.configure(upstreams=())
        wait_until(lambda: not rabbit.has_queue(BUFFER), "the buffer to go")
        assert rabbit.keys_bound_to("events") == []
