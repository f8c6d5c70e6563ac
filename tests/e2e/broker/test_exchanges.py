"""Exchange-to-exchange bindings, alternate, internal and auto-delete exchanges, CC and BCC."""

import pytest
from pika.exceptions import UnroutableError

from tests.support.clients import bodies, persistent, refused
from tests.support.waiting import wait_until


@pytest.fixture
def channel(channel):
    channel.confirm_delivery()
    return channel


@pytest.fixture
def exchange(channel, name):
    def declare(suffix, kind="fanout", **options):
        channel.exchange_declare(f"{name}-{suffix}", kind, **options)
        return f"{name}-{suffix}"

    return declare


def test_a_message_crosses_exchanges_by_each_ones_rule_and_keeps_its_route(node, channel, queue, exchange):
    outer, inner = exchange("outer", "topic"), exchange("inner", "headers")
    channel.exchange_bind(inner, outer, "eu.#")
    channel.queue_bind(queue, inner, arguments={"urgent": True})
    for key, urgent in [("us.east", True), ("eu.west", False), ("eu.west", True)]:
        node.publish(key, [b"hello"], exchange=outer, properties=persistent(headers={"urgent": urgent}))
    assert [(d.method.exchange, d.method.routing_key) for d in node.drain(queue)] == [(outer, "eu.west")]


def test_rings_and_diamonds_of_exchanges_give_one_copy(node, channel, queue, exchange):
    ring = [exchange(number) for number in range(3)]
    for source in ring:
        channel.queue_bind(queue, source)
        for destination in ring:
            channel.exchange_bind(destination, source)
    node.publish("", [b"hello"], exchange=ring[0])
    assert bodies(node.drain(queue)) == [b"hello"]


@pytest.mark.parametrize("cut", ["unbind", "delete"])
def test_routing_follows_the_end_of_an_exchange_binding(node, channel, queue, exchange, cut):
    outer, inner = exchange("outer", "topic"), exchange("inner")
    channel.exchange_bind(inner, outer, "#")
    channel.queue_bind(queue, inner)
    node.publish("key", [b"before"], exchange=outer)
    if cut == "unbind":
        channel.exchange_unbind(inner, outer, "#")
    else:
        channel.exchange_delete(inner)
        channel.queue_bind(queue, exchange("inner"))
    node.publish("key", [b"after"], exchange=outer)
    assert bodies(node.drain(queue)) == [b"before"]


@pytest.mark.parametrize(("code", "other"), [(404, "missing"), (403, "")])
def test_an_exchange_binding_needs_two_real_exchanges(node, exchange, code, other):
    real = exchange("real")
    for ends in [(real, other), (other, real)]:
        with refused(code):
            node.channel().exchange_bind(*ends)


def test_an_internal_exchange_takes_messages_only_from_other_exchanges(node, channel, queue, exchange):
    outer, inner = exchange("outer"), exchange("inner", internal=True)
    channel.exchange_bind(inner, outer)
    channel.queue_bind(queue, inner)
    with refused(403, "internal"):
        node.publish("", [b"direct"], exchange=inner)
    node.publish("", [b"routed"], exchange=outer)
    assert bodies(node.drain(queue)) == [b"routed"]


def test_an_auto_delete_exchange_ends_with_its_last_binding(node, channel, queue, exchange):
    source = exchange("source", "direct", auto_delete=True)
    channel.queue_unbind(queue, source, "never bound")
    channel.queue_bind(queue, source, "first")
    channel.queue_bind(queue, source, "second")
    channel.queue_unbind(queue, source, "first")
    assert node.has_exchange(source)
    channel.queue_unbind(queue, source, "second")
    assert not node.has_exchange(source)


def test_auto_delete_runs_up_a_chain_from_an_exclusive_queue(node, channel, name, exchange):
    outer, inner = exchange("outer", auto_delete=True), exchange("inner", auto_delete=True)
    channel.exchange_bind(inner, outer)
    owner = node.channel()
    owner.queue_declare(name, exclusive=True)
    owner.queue_bind(name, inner)
    owner.connection.close()
    wait_until(lambda: not node.has_exchange(outer), "the chain to go")
    assert not node.has_exchange(inner)


def test_an_alternate_exchange_gets_only_what_is_unroutable_and_prevents_a_return(
    node, channel, queue, exchange
):
    last = exchange("last")
    middle = exchange("middle", arguments={"alternate-exchange": last})
    first = exchange("first", "direct", arguments={"alternate-exchange": middle})
    strays = node.declare(f"{queue}-strays")
    channel.queue_bind(strays, last)
    channel.queue_bind(queue, first, "known")
    for key in ("known", "unknown"):
        channel.basic_publish(first, key, key.encode(), mandatory=True)
    assert bodies(node.drain(queue)) == [b"known"]
    assert [(d.method.exchange, d.method.routing_key) for d in node.drain(strays)] == [(first, "unknown")]


@pytest.mark.parametrize("alternate", ["missing", "first", "second"])
def test_a_missing_or_circular_alternate_exchange_routes_nothing(channel, name, exchange, alternate):
    first = exchange("first", arguments={"alternate-exchange": f"{name}-{alternate}"})
    exchange("second", arguments={"alternate-exchange": first})
    with pytest.raises(UnroutableError):
        channel.basic_publish(first, "", b"hello", mandatory=True)


def test_a_redeclare_with_another_alternate_exchange_is_refused_with_406(exchange):
    exchange("first", arguments={"alternate-exchange": "one"})
    with refused(406, "alternate-exchange"):
        exchange("first", arguments={"alternate-exchange": "another"})


@pytest.mark.parametrize("through", ["", "amq.direct", "amq.topic"])
def test_cc_and_bcc_add_routes_and_bcc_is_removed(node, channel, name, through):
    to, cc, bcc = queues = [node.declare(f"{name}-{suffix}") for suffix in ("to", "cc", "bcc")]
    for queue in queues if through else []:
        channel.queue_bind(queue, through, queue)
    headers = {"CC": [cc, to], "other": 1}
    node.publish(
        to, [b"hello"], exchange=through, properties=persistent(headers=headers | {"BCC": [bcc, cc]})
    )
    for queue in queues:
        assert [(d.method.routing_key, d.properties.headers) for d in node.drain(queue)] == [(to, headers)]


@pytest.mark.parametrize("header", ["CC", "BCC"])
def test_a_cc_or_bcc_that_is_no_array_is_refused_with_406(node, queue, header):
    with refused(406, header):
        node.publish(queue, [b"hello"], properties=persistent(headers={header: queue}))
