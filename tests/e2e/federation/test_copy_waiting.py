"""Whoever acks a source places a message whole or not at all, and waits without fetching it again."""

import pytest

from tests.e2e.federation.test_exchanges import publish, regions
from tests.support.clients import batch, bodies, dead_letter_to, flagged, persistent, take
from tests.support.load import bulky, flood, number_of
from tests.support.waiting import stays_true, wait_until

EVENTS = batch("event", 5)


def pull(home, source, **destination):
    source.add_queue("out")
    home.add("routes", name="r", url=source.url, direction="pull", queue="out", **destination)


def test_a_pull_route_waits_while_a_buffer_behind_its_exchange_is_full(mesh):
    source = mesh.node("source")
    home, far = regions(mesh, "home", "far")
    home.config["limits"] = {"buffer_bytes": 100_000}
    pull(home, source, to_exchange="events")
    proxy = mesh.link(far, home, exchanges=["events"])
    mesh.start()
    for node in (home, far):
        node.bind("inbox", "events", "#")
    proxy.cut()
    flood(source, "out", bulky(300, 1000))
    home.wait_log("route r waits: the buffer for far is full")
    proxy.heal()
    for node in (far, home):
        assert sorted(number_of(each.body) for each in node.collect("inbox", 300)) == list(range(300))


@pytest.mark.parametrize("way", ["route", "link"])
def test_a_refused_message_waits_if_its_dead_letter_has_nowhere_to_go(mesh, way):
    source, home = regions(mesh, "source", "home")
    home.add_queue("full", arguments={"x-max-length": 0, "x-overflow": "reject-publish-dlx"})
    home.config["queues"][-1]["arguments"] |= dead_letter_to("spill")
    if way == "route":
        pull(home, source, to_queue="full")
    else:
        home.add_upstream(source, exchanges=["events"])
    mesh.start()
    home.bind("full", "events", "#")
    source.publish("out", EVENTS, exchange="" if way == "route" else "events")
    home.wait_log("queue 'full' is full")
    assert bodies(home.collect(home.declare("spill"), len(EVENTS))) == EVENTS


def test_a_full_queues_dead_letter_does_not_take_the_room_that_its_message_needs(mesh):
    source, home = regions(mesh, "source", "home")
    pull(home, source, to_exchange="amq.fanout")
    mesh.start()
    spilling = {"x-max-length": 0, "x-overflow": "reject-publish-dlx"} | dead_letter_to("small")
    home.bind(home.declare("full", spilling), "amq.fanout")
    home.bind(home.declare("small", {"x-max-length": 1, "x-overflow": "reject-publish"}), "amq.fanout")
    source.publish("out", [b"pulled"])
    [message] = home.collect("small", 1)
    assert "x-death" not in (message.properties.headers or {})


def test_a_pull_route_may_not_publish_to_an_internal_exchange(mesh):
    source, home = mesh.node("source"), mesh.node("home")
    home.add("exchanges", name="inner", type="fanout", internal=True)
    pull(home, source, to_exchange="inner")
    mesh.start()
    source.publish("out", EVENTS)
    home.wait_log("cannot publish to internal exchange 'inner'")
    home.stop()
    assert bodies(source.collect("out", len(EVENTS))) == EVENTS


def test_copies_that_cannot_be_placed_cross_the_link_only_once(mesh):
    home, far = regions(mesh, "home", "far")
    proxy = mesh.link(far, home, exchanges=["events"])
    mesh.start()
    far.bind(far.declare("small", {"x-max-length": 1, "x-overflow": "reject-publish"}), "events", "#")
    publish(home, EVENTS)
    far.wait_log("copies wait at home: queue 'small' is full")
    # For longer than a loan waits for a consumer.
    assert stays_true(lambda: proxy.traffic.count(EVENTS[1]) == 1, 5.5)
    assert far.worker("small").wait_for(len(EVENTS)) == EVENTS
    assert [proxy.traffic.count(body) for body in EVENTS] == [1] * len(EVENTS)


def test_a_copy_is_dead_lettered_by_its_blind_keys_too(mesh):
    home, far = regions(mesh, "home", "far")
    far.add_upstream(home, exchanges=["events"])
    mesh.start()
    far.bind(far.declare("first", {"x-dead-letter-exchange": "amq.direct"}), "events", "#")
    far.bind("inbox", "amq.direct", "blind")
    home.publish("key", [b"copy"], exchange="events", properties=persistent(headers={"BCC": ["blind"]}))
    far.wait_ready_count("first", 1)
    channel = far.channel()
    channel.basic_reject(take(channel, "first").method.delivery_tag, requeue=False)
    assert bodies(far.collect("inbox", 1)) == [b"copy"]


def test_a_reload_withdraws_the_bindings_of_an_exchange_that_is_no_longer_federated(mesh):
    home, far = regions(mesh, "home", "far")
    proxy = mesh.link(far, home, exchanges=["events", "amq.fanout"])
    mesh.start()
    far.bind("inbox", "events", "#")
    far.config["upstreams"][0]["exchanges"] = ["amq.fanout"]
    far.reload()
    wait_until(lambda: far.log.count("link to home is up") == proxy.connection_count, "the link to be up")
    far.bind("inbox", "amq.fanout")
    publish(home, [b"unwanted"])
    home.publish("", [b"wanted"], exchange="amq.fanout")
    assert bodies(far.collect("inbox", 1)) == [b"wanted"]
    assert b"unwanted" not in proxy.traffic


def test_a_linked_borrowers_full_buffer_takes_a_few_relayed_copies_more(mesh):
    home, relay, far = regions(mesh, "home", "relay", "far")
    relay.config["limits"] = {"buffer_bytes": 2000}  # twice that holds one copy, and eight times, four
    relay.add_upstream(home, exchanges=["events"], max_hops=2)
    far.add_upstream(relay, exchanges=["events"], max_hops=2)
    mesh.start()
    relay.bind("inbox", "events", "#")
    far.bind(far.declare("none", {"x-max-length": 0, "x-overflow": "reject-publish"}), "events", "#")
    publish(home, list(bulky(200, 3500)))
    relay.wait_ready_count("amq.link.far", 4)
    assert stays_true(lambda: relay.ready_count("amq.link.far") == 4, 3)
    far.channel().queue_delete("none")
    assert [number_of(each.body) for each in relay.collect("inbox", 200)] == list(range(200))


def test_a_pulled_repeat_that_is_read_from_disk_and_requeued_leaves_a_flagged_dead_letter(mesh):
    source, home = mesh.node("source"), mesh.node("home")
    home.add_queue("jobs", arguments=dead_letter_to("dead"))
    home.add_queue("dead")
    pull(home, source, to_queue="jobs")
    source.start()
    source.publish("out", [b"repeat", b"fresh"])
    with source.channel() as channel:
        take(channel, "out")
    home.start()
    home.wait_ready_count("jobs", 2)
    home.stop()
    home.config["routes"] = []
    home.start()
    channel = home.channel()
    for requeue in (True, False):
        tags = [take(channel, "jobs").method.delivery_tag for _ in range(2)]
        channel.basic_nack(tags[-1], multiple=True, requeue=requeue)
    letters = home.collect("dead", 2)
    assert (bodies(letters), flagged(letters)) == ([b"repeat", b"fresh"], [b"repeat"])
