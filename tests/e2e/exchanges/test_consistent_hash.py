from collections import Counter

import pytest

from meshbroker.testing import Mesh, Node
from tests.support.clients import connect, persistent, pump, refused
from tests.support.waiting import wait_until

KIND = "x-consistent-hash"
KEYS = [f"key-{number}" for number in range(400)]


def declare(node, weights, arguments=None):
    with connect(node.port) as connection:
        channel = connection.channel()
        channel.exchange_declare("x", KIND, durable=True, arguments=arguments)
        for queue, weight in weights.items():
            channel.queue_declare(queue, durable=True)
            channel.queue_bind(queue, "x", weight)


def publish(node, shape=lambda key: (key, None)):
    with connect(node.port) as connection:
        channel = connection.channel()
        for key in KEYS:
            routing_key, properties = shape(key)
            channel.basic_publish("x", routing_key, key, properties)


def places(node, queues):
    """Where each key went. Every one must be in one queue."""
    found = []
    with connect(node.port) as connection:
        channel = connection.channel()
        for queue in queues:
            channel.basic_consume(
                queue,
                lambda *delivery, queue=queue: found.append((delivery[3].decode(), queue)),
                auto_ack=True,
            )
        wait_until(pump(channel, lambda: len(found) >= len(KEYS)), "every key")
    assert sorted(key for key, _ in found) == sorted(KEYS)
    return dict(found)


def test_keys_follow_weights_survive_a_restart_and_move_only_to_a_new_binding():
    with Node() as node:
        declare(node, {"b": "3", "a": "1"})
        publish(node)
        before = places(node, "ab")
        assert 70 < Counter(before.values())["a"] < 130
        node.stop()
        node.start()
        publish(node)
        assert places(node, "ab") == before
        declare(node, {"c": "1"})
        publish(node)
        moved = [queue for key, queue in places(node, "abc").items() if queue != before[key]]
        assert set(moved) == {"c"}
        assert 50 < len(moved) < 110


@pytest.mark.parametrize(
    ("arguments", "properties"),
    [
        ({"hash-header": "h"}, lambda number: {"headers": {"h": number}}),
        ({"hash-property": "message_id"}, lambda number: {"message_id": str(number)}),
        ({"hash-property": "correlation_id"}, lambda number: {"correlation_id": str(number)}),
        ({"hash-property": "timestamp"}, lambda number: {"timestamp": number}),
    ],
)
def test_a_header_or_property_is_hashed_instead_of_the_key(arguments, properties):
    with Node() as node:
        declare(node, {"a": "1", "b": "1"}, arguments)
        publish(node, lambda key: (key, persistent(**properties(KEYS.index(key) % 20))))
        found = places(node, "ab")
    assert set(found.values()) == {"a", "b"}
    assert all(found[key] == found[KEYS[index % 20]] for index, key in enumerate(KEYS))


def test_bad_weights_and_arguments_are_refused():
    with Node() as node:
        for arguments, reason in [
            ({"hash-property": "colour"}, "must be one of"),
            ({"hash-property": "timestamp", "hash-header": "h"}, "cannot be used together"),
        ]:
            with refused(406, reason):
                declare(node, {}, arguments)
        for weight in ("0", "-1", "1.5", "#", ""):
            with refused(406, "is a weight"):
                declare(node, {"a": weight})


def test_each_federated_node_spreads_every_message_over_its_own_queues():
    with Mesh("eu", "us", upstream={"queues": [], "exchanges": ["x"]}) as mesh:
        declare(mesh["eu"], {"a": "1", "b": "1"})
        declare(mesh["us"], {"c": "1", "d": "1"})
        publish(mesh["eu"])
        assert set(places(mesh["eu"], "ab").values()) == {"a", "b"}
        assert set(places(mesh["us"], "cd").values()) == {"c", "d"}
