"""Exchanges and bindings."""

import pika
import pytest

from tests.support.clients import bodies, refused, round_trip

KEYS = ["", "eu", "eu.west", "eu.west.paid", "us.west", "EU.WEST"]
HEADERS = {
    b"both": {"region": "eu", "size": 1, "other": True},
    b"region": {"region": "eu", "size": 2},
    b"size": {"size": 1},
    b"neither": {"region": "us"},
    b"no headers": None,
}


@pytest.mark.parametrize(
    ("kind", "binding_key", "matches"),
    [
        ("direct", "eu.west", ["eu.west"]),
        ("direct", "", [""]),
        ("direct", "eu.*", []),
        ("fanout", "eu", KEYS),
        ("topic", "eu.west", ["eu.west"]),
        ("topic", "*.west", ["eu.west", "us.west"]),
        ("topic", "*", ["eu"]),
        ("topic", "eu.#", ["eu", "eu.west", "eu.west.paid"]),
        ("topic", "#.west.#", ["eu.west", "eu.west.paid", "us.west"]),
        ("topic", "#", KEYS),
    ],
)
def test_an_exchange_routes_by_key_as_its_type_says(node, channel, queue, name, kind, binding_key, matches):
    channel.exchange_declare(name, kind)
    channel.queue_bind(queue, name, binding_key)
    for key in KEYS:
        node.publish(key, [b"hello"], exchange=name)
    routes = [(delivery.method.exchange, delivery.method.routing_key) for delivery in node.drain(queue)]
    assert routes == [(name, key) for key in matches]


@pytest.mark.parametrize(
    ("arguments", "matches"),
    [
        ({"x-match": "all", "region": "eu", "size": 1}, [b"both"]),
        ({"region": "eu", "size": 1}, [b"both"]),
        ({"x-match": "any", "region": "eu", "size": 1}, [b"both", b"region", b"size"]),
        ({"x-match": "all", "x-ignored": 1, "size": 1}, [b"both", b"size"]),
        ({"x-match": "all"}, list(HEADERS)),
        ({"x-match": "any"}, []),
    ],
)
def test_a_headers_exchange_matches_all_or_any(node, channel, queue, name, arguments, matches):
    channel.exchange_declare(name, "headers")
    channel.queue_bind(queue, name, "ignored", arguments)
    for body, headers in HEADERS.items():
        node.publish("", [body], exchange=name, properties=pika.BasicProperties(headers=headers))
    assert bodies(node.drain(queue)) == matches


def test_a_headers_binding_with_an_unknown_x_match_is_refused_with_406(channel, queue):
    with refused(406, "x-match"):
        channel.queue_bind(queue, "amq.headers", "", {"x-match": "most"})


@pytest.mark.parametrize(
    ("exchange", "kind"),
    [
        ("amq.direct", "direct"),
        ("amq.fanout", "fanout"),
        ("amq.topic", "topic"),
        ("amq.headers", "headers"),
        ("amq.match", "headers"),
    ],
)
def test_the_amq_exchanges_are_there_from_the_start(node, channel, queue, exchange, kind):
    channel.exchange_declare(exchange, kind, durable=True)
    channel.queue_bind(queue, exchange, queue)
    node.publish(queue, [b"hello"], exchange=exchange)
    assert bodies(node.drain(queue)) == [b"hello"]


def test_each_queue_gets_one_copy_however_many_of_its_bindings_match(node, channel, queue, name):
    other = channel.queue_declare("").method.queue
    channel.exchange_declare(name, "topic")
    for target, key in [(queue, "#"), (queue, "#"), (queue, "eu.*"), (other, "*.west")]:
        channel.queue_bind(target, name, key)
    node.publish("eu.west", [b"hello"], exchange=name)
    assert bodies(node.drain(queue)) == bodies(node.drain(other)) == [b"hello"]


@pytest.mark.parametrize("kind", ["direct", "fanout", "topic", "headers"])
def test_routing_follows_each_bind_and_unbind(node, channel, queue, name, kind):
    channel.exchange_declare(name, kind)
    node.publish("key", [b"before"], exchange=name)
    channel.queue_bind(queue, name, "key")
    channel.queue_bind(queue, name, "key")
    channel.queue_bind(queue, name, "other")
    channel.queue_unbind(queue, name, "other")
    node.publish("key", [b"bound"], exchange=name)
    channel.queue_unbind(queue, name, "key")
    node.publish("key", [b"after"], exchange=name)
    assert bodies(node.drain(queue)) == [b"bound"]


def test_a_deleted_exchange_takes_its_bindings_with_it(node, channel, queue, name):
    channel.exchange_declare(name, "fanout")
    channel.queue_bind(queue, name)
    channel.exchange_delete(name)
    with refused(404):
        node.publish("", [b"deleted"], exchange=name)
    channel.exchange_declare(name, "fanout")
    node.publish("", [b"unbound"], exchange=name)
    assert node.drain(queue) == []


@pytest.mark.parametrize(
    "different", [{"exchange_type": "fanout"}, {"durable": True}], ids=["type", "durable"]
)
def test_a_different_redeclare_is_refused_with_406(channel, name, different):
    channel.exchange_declare(name)
    channel.exchange_declare(name)
    channel.exchange_declare(name, passive=True, **different)
    with refused(406, "PRECONDITION_FAILED - "):
        channel.exchange_declare(name, **different)


def test_an_unknown_exchange_type_is_refused_by_name_with_406(channel, name):
    with refused(406, "roulette"):
        channel.exchange_declare(name, "roulette")


MISUSES = {
    "passive declare of a missing one": (
        404,
        lambda channel, name: channel.exchange_declare(name, passive=True),
    ),
    "bind to a missing one": (404, lambda channel, name: channel.queue_bind(name, name)),
    "publish to a missing one": (404, lambda channel, name: channel.basic_publish(name, "", b"")),
    "declare a reserved name": (403, lambda channel, name: channel.exchange_declare(f"amq.{name}")),
    "delete a reserved one": (403, lambda channel, _: channel.exchange_delete("amq.direct")),
    "declare the default one": (403, lambda channel, _: channel.exchange_declare("")),
    "delete the default one": (403, lambda channel, _: channel.exchange_delete("")),
    "bind to the default one": (403, lambda channel, name: channel.queue_bind(name, "", "key")),
}


@pytest.mark.parametrize(("code", "misuse"), MISUSES.values(), ids=MISUSES)
def test_misusing_an_exchange_closes_the_channel(channel, queue, code, misuse):
    with refused(code):
        misuse(channel, queue)
        round_trip(channel)
