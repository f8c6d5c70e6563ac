"""Federated exchanges: each region that wants a message gets one copy of it."""

import itertools
import time

import pytest
from pika.exceptions import NackError

from tests.support.clients import batch, bodies, flagged, persistent
from tests.support.waiting import stays_true, wait_quiet, wait_until

EVENTS = batch("event", 20)
BUFFER = "amq.link.borrower"
BIND_WAIT_S = 1


def regions(mesh, *names):
    """Nodes with a topic exchange "events", and a queue "inbox" that is not bound yet."""
    nodes = [mesh.node(name) for name in names]
    for node in nodes:
        node.add("exchanges", name="events", type="topic")
        node.add_queue("inbox", federated=False)
    return nodes


def publish(node, sent, key="eu.order"):
    node.publish(key, sent, exchange="events")


@pytest.fixture
def home(mesh):
    return regions(mesh, "home")[0]


@pytest.fixture
def borrower(mesh, home):
    return regions(mesh, "borrower")[0]


@pytest.fixture
def proxy(mesh, home, borrower):
    """Starts both nodes, with the borrower's inbox bound to "eu.#"."""
    proxy = mesh.link(borrower, home, delay_s=0.02, exchanges=["events.#"], exclude=["#.local"])
    mesh.start()
    borrower.bind("inbox", "events", "eu.#")
    return proxy


def test_only_wanted_messages_cross_and_they_cross_unchanged(proxy, home, borrower):
    for node in (home, borrower):
        for exchange in ("events.local", "other"):
            node.channel().exchange_declare(exchange, "fanout")
            node.bind("inbox", exchange)
    for exchange in ("events.local", "other"):
        home.publish("eu.order", [b"unwanted"], exchange=exchange)
    publish(home, [b"unwanted"], "us.order")
    properties = persistent(message_id="id", headers={"x-received-from": "junk"})
    home.publish("eu.order", [b"wanted"], exchange="events", properties=properties)
    [copy] = borrower.collect("inbox", 1)
    assert (copy.body, copy.method.exchange, copy.method.routing_key) == (b"wanted", "events", "eu.order")
    assert (vars(copy.properties), copy.method.redelivered) == (vars(properties), False)

    borrower.channel().queue_unbind("inbox", "events", "eu.#")
    borrower.bind("inbox", "events", "us.#")
    publish(home, [b"unwanted"])
    publish(home, [b"now wanted"], "us.order")
    assert bodies(borrower.collect("inbox", 1)) == [b"now wanted"]
    assert b"unwanted" not in proxy.traffic


def test_a_bind_waits_a_second_at_most_and_a_link_waits_for_a_missing_exchange(proxy, home, borrower):
    borrower.channel().exchange_declare("events.late", "fanout")
    proxy.hold_replies()
    began = time.monotonic()
    borrower.bind("inbox", "events.late")
    assert BIND_WAIT_S - 0.1 < time.monotonic() - began < BIND_WAIT_S + 2
    proxy.release_replies()
    borrower.wait_log("waiting for exchange 'events.late' to be declared at home")
    assert not home.has_exchange("events.late")
    home.channel().exchange_declare("events.late", "fanout")
    home.publish("", [b"first"], exchange="events.late")
    assert bodies(borrower.collect("inbox", 1)) == [b"first"]


def test_the_buffer_carries_copies_through_an_outage_and_crashes_of_both_ends(proxy, home, borrower):
    borrower.kill()
    publish(home, EVENTS[:10])
    home.kill()
    publish(home.start(), EVENTS[10:])  # this boot numbers its messages from the start again
    assert home.ready_count(BUFFER) == len(EVENTS)
    copies = borrower.start().collect("inbox", len(EVENTS))
    assert (bodies(copies), flagged(copies)) == (EVENTS, [])


def test_copies_that_were_stored_but_not_acked_before_a_crash_do_not_come_twice(proxy, home, borrower):
    proxy.hold_replies()
    publish(home, EVENTS)
    wait_until(lambda: EVENTS[-1] in proxy.traffic, "the copies to set out")
    proxy.swallow_requests()
    proxy.release_replies()
    borrower.wait_ready_count("inbox", len(EVENTS))
    borrower.publish("inbox", [b"committed"])
    borrower.kill()
    publish(home, [b"last"])
    borrower.start()
    assert bodies(borrower.collect("inbox", len(EVENTS) + 2)) == [*EVENTS, b"committed", b"last"]
    assert proxy.traffic.count(EVENTS[0]) == 2


REMOVALS = {
    "the upstream": lambda config: config["upstreams"].clear(),
    "its exchanges": lambda config: config["upstreams"][0].pop("exchanges"),
}


@pytest.mark.parametrize("remove", REMOVALS.values(), ids=REMOVALS)
def test_the_buffer_goes_when_the_borrower_restarts_without(proxy, home, borrower, remove):
    borrower.stop()
    publish(home, EVENTS)
    assert home.ready_count(BUFFER) == len(EVENTS)
    remove(borrower.config)
    borrower.start()
    wait_until(lambda: not home.has_queue(BUFFER), "the buffer to go")
    publish(home, EVENTS)
    assert (home.has_queue(BUFFER), borrower.ready_count("inbox")) == (False, 0)


def test_an_operator_can_delete_the_buffer_for_good_only_while_its_borrower_is_away(proxy, home, borrower):
    home.channel().queue_delete(BUFFER)
    publish(home, [b"still linked"])
    assert bodies(borrower.collect("inbox", 1)) == [b"still linked"]
    borrower.stop()
    home.wait_log("the link from borrower has ended")
    home.channel().queue_delete(BUFFER)
    home.kill()
    publish(home.start(), EVENTS)
    assert not home.has_queue(BUFFER)


def test_a_full_buffer_nacks_only_what_routes_to_it_and_says_so(mesh, home, borrower):
    home.config["limits"] = {"buffer_bytes": 3500}
    proxy = mesh.link(borrower, home, exchanges=["events"])
    mesh.start()
    borrower.bind("inbox", "events", "eu.#")
    proxy.cut()
    home.wait_log("the link from borrower is cut")
    kept = [bytes([number]) * 1000 for number in range(3)]
    publish(home, kept)
    with pytest.raises(NackError):
        publish(home, [bytes(1000)])
    assert BUFFER in home.wait_log("limits.buffer_bytes")
    publish(home, [bytes(1000)], "us.order")
    proxy.heal()
    assert bodies(borrower.collect("inbox", 3)) == kept
    publish(home, kept[:1])
    assert bodies(borrower.collect("inbox", 1)) == kept[:1]


def test_copies_wait_upstream_in_order_while_a_queue_that_they_are_for_refuses_them(proxy, home, borrower):
    borrower.declare("small", {"x-max-length": 2, "x-overflow": "reject-publish"})
    borrower.bind("small", "events", "eu.#")
    publish(home, EVENTS[:4])
    borrower.wait_log("copies wait at home: queue 'small' is full")
    assert borrower.worker("small").wait_for(4) == EVENTS[:4]
    assert bodies(borrower.collect("inbox", 4)) == EVENTS[:4]


@pytest.mark.parametrize("max_hops", [1, 5])
def test_in_a_full_mesh_each_region_gets_each_message_once_across_cuts_and_a_crash(mesh, max_hops):
    nodes = regions(mesh, "a", "b", "c")
    pairs = itertools.permutations(nodes, 2)
    proxies = [mesh.link(*pair, 0.01, exchanges=["#"], queues=["#"], max_hops=max_hops) for pair in pairs]
    mesh.start()
    for node in nodes:
        node.bind("inbox", "events", "#")
    sent = []
    for step, proxy in enumerate(proxies):
        for node in nodes:
            sent += (some := batch(f"{step}{node.name}", 10))
            publish(node, some)
        proxy.reset()
        if step == 3:
            nodes[0].kill()
            nodes[0].start()
    for node in nodes:
        node.wait_ready_count("inbox", len(sent))
    wait_quiet(proxies)
    for node in nodes:
        assert sorted(bodies(node.drain("inbox"))) == sent
        assert [node.ready_count(f"amq.link.{other.name}") for other in nodes if other is not node] == [0, 0]


def test_a_copy_that_comes_by_a_second_path_is_dropped(mesh):
    home, relay, end = regions(mesh, "home", "relay", "end")
    relay.add_upstream(home, exchanges=["events"], max_hops=2)
    end.add_upstream(relay, exchanges=["events"])
    direct = mesh.link(end, home, exchanges=["events"])
    mesh.start()
    end.bind("inbox", "events", "#")
    relay.bind("inbox", "events", "#")
    direct.cut()
    publish(home, EVENTS)
    assert bodies(end.collect("inbox", len(EVENTS))) == EVENTS
    direct.heal()
    wait_until(lambda: EVENTS[-1] in direct.traffic, "the second copies")
    relay.stop()
    publish(home, [b"last"])
    assert bodies(end.collect("inbox", 1)) == [b"last"]


def test_bindings_and_copies_pass_through_a_relay_as_far_as_the_first_link_allows(mesh):
    nodes = home, first, second, third = regions(mesh, "home", "first", "second", "third")
    for (upstream, node), max_hops in zip(itertools.pairwise(nodes), (2, 9, 9), strict=True):
        node.add_upstream(upstream, exchanges=["events"], max_hops=max_hops)
    mesh.start()
    for node in (second, third):
        node.bind("inbox", "events", "#")
    # This one's bind-ok proves that those which `first` passed on before it are in force too.
    first.bind("inbox", "events", "nothing")
    publish(home, [b"from home"])
    assert bodies(second.collect("inbox", 1)) == [b"from home"]
    publish(first, [b"from first"])
    assert bodies(third.collect("inbox", 1)) == [b"from first"]
    assert first.ready_count("inbox") == 0


def test_a_federated_queue_and_its_twins_take_a_message_once_between_them(mesh):
    nodes = home, *others = regions(mesh, "home", "b", "c")
    for node, upstream in itertools.permutations(nodes, 2):
        node.add_upstream(upstream, exchanges=["events"], queues=["tasks"])
    mesh.start()
    for node in others:
        node.bind(node.declare("tasks"), "events", "#")
        node.bind("inbox", "events", "#")

    def counts_after_publishing():
        publish(home, EVENTS)
        for node in others:
            assert bodies(node.collect("inbox", len(EVENTS))) == EVENTS
        return sorted(node.ready_count("tasks") for node in others)

    assert counts_after_publishing() == [0, len(EVENTS)]
    home.bind(home.declare("tasks"), "events", "#")
    assert (counts_after_publishing(), home.ready_count("tasks")) == ([0, len(EVENTS)], len(EVENTS))
    worker = others[1].worker("tasks", prefetch=10)
    assert sorted(worker.wait_for(2 * len(EVENTS))) == sorted(EVENTS * 2)
    assert stays_true(lambda: len(worker.received) == 2 * len(EVENTS), 0.2)


def test_a_dead_letter_cycle_through_two_regions_ends(mesh):
    one, other = nodes = regions(mesh, "one", "other")
    one.add_upstream(other, exchanges=["events"])
    other.add_upstream(one, exchanges=["events"])
    mesh.start()
    for node in nodes:
        arguments = {"x-message-ttl": 1, "x-dead-letter-exchange": "events"}
        node.channel().queue_declare("loop", arguments=arguments)
        node.bind("loop", "events", "#")
    one.bind("inbox", "events", "#")
    publish(one, [b"once"])
    wait_until(lambda: one.ready_count("inbox") == 5, "the message, and two deaths for each region's copy")
    assert stays_true(lambda: one.ready_count("inbox") == 5)


def test_a_dead_letter_that_a_crash_may_have_repeated_is_flagged_in_other_regions(mesh, home, borrower):
    borrower.add_upstream(home, exchanges=["events"])
    mesh.start()
    borrower.bind("inbox", "events", "#")
    home.channel().queue_declare("dying", durable=True, arguments={"x-dead-letter-exchange": "events"})
    home.publish("dying", [b"before the crash"])
    home.kill()
    home.start()
    home.publish("dying", [b"after"])
    channel = home.channel()
    for _ in range(2):
        channel.basic_reject(channel.basic_get("dying")[0].delivery_tag, requeue=False)
    copies = borrower.collect("inbox", 2)
    assert (bodies(copies), flagged(copies)) == ([b"before the crash", b"after"], [b"before the crash"])


def test_headers_count_towards_a_buffers_limit(mesh, home, borrower):
    home.config["limits"] = {"buffer_bytes": 100_000}
    borrower.add_upstream(home, exchanges=["events"])
    mesh.start()
    borrower.bind("inbox", "events", "#")
    borrower.kill()
    heavy = persistent(headers={"padding": "x" * 60_000})
    home.publish("key", [b""], exchange="events", properties=heavy)
    with pytest.raises(NackError):
        home.publish("key", [b""], exchange="events", properties=heavy)


def test_a_transaction_goes_by_the_bindings_that_a_borrower_had_at_the_publish(proxy, home, borrower):
    channel = home.channel()
    channel.tx_select()
    channel.basic_publish("events", "eu.order", b"committed", persistent())
    channel.queue_declare("inbox", passive=True)  # by its answer the publish is routed
    borrower.bind("inbox", "events", "us.#")
    borrower.channel().queue_unbind("inbox", "events", "eu.#")
    borrower.bind("inbox", "events", "eu.#")
    channel.tx_commit()
    assert bodies(borrower.collect("inbox", 1)) == [b"committed"]


def test_a_transaction_commits_though_a_buffer_has_gone_since_the_publish(proxy, home, borrower):
    home.bind("inbox", "events", "#")
    channel = home.channel()
    channel.tx_select()
    channel.basic_publish("events", "eu.order", b"committed", persistent())
    channel.queue_declare("inbox", passive=True)
    borrower.stop()
    home.channel().queue_delete(BUFFER)
    channel.tx_commit()
    assert bodies(home.drain("inbox")) == [b"committed"]
