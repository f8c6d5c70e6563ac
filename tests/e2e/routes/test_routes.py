"""Routes between two nodes. Each test that takes `route` runs pulling and pushing, most in both protocols."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import pika
import pytest

from tests.support.clients import batch, bodies, dead_letter_to, flagged, persistent, take
from tests.support.embedded import embedded
from tests.support.load import flood
from tests.support.node import amqp_url
from tests.support.ports import HOST
from tests.support.syncs import LINUX_ONLY
from tests.support.waiting import stays_true, wait_until

JOBS = batch("job", 5)
NO_DISK = {"min_free_disk_bytes": 1 << 60}
IN_ONE_PROTOCOL = pytest.mark.parametrize("protocol", ["0-9-1"])


@pytest.fixture
def source(mesh):
    node = mesh.node("source")
    node.add_queue("out")
    return node


@pytest.fixture
def target(mesh):
    node = mesh.node("target")
    node.add_queue("in")
    return node


@pytest.fixture(params=["0-9-1", "1.0"])
def protocol(request):
    return request.param


@pytest.fixture(params=["pull", "push"])
def route(request, protocol, source, target):
    """Adds a route from `out`, and returns the node that runs it."""
    owner, other = (target, source) if request.param == "pull" else (source, target)

    def add(**settings):
        settings |= {"protocol": protocol, "direction": request.param}
        owner.add("routes", name="r", url=other.url, queue="out", **settings)
        return owner

    return add


def add_events(target):
    target.add("exchanges", name="events", type="direct")
    target.add("bindings", source="events", queue="in", routing_key="known")


def publish_with_keys(source, keys):
    """To `out`, each with its key as its body."""
    source.channel().queue_bind("out", "amq.fanout")
    for key in keys:
        source.publish(key, [key.encode()], exchange="amq.fanout")


def test_a_route_moves_a_queue_in_order_though_nobody_consumes(mesh, route, source, target):
    route(to_queue="in")
    mesh.start()
    jobs = batch("job", 3000)
    flood(source, "out", jobs)
    target.wait_ready_count("in", len(jobs))
    assert target.worker("in", prefetch=0).finish(len(jobs)) == jobs


def test_content_crosses_unchanged_but_for_copy_keys(mesh, route, protocol, source, target):
    target.add_queue("bystander")
    route(to_queue="in")
    mesh.start()
    large = bytes(range(256)) * 2000
    value = [1, "b"] if protocol == "0-9-1" else "b"  # no application property of 1.0 holds a list
    sent = persistent(headers={"a": value, "CC": ["bystander"]}, priority=3, user_id="guest")
    source.publish("out", [large, b""], properties=sent)
    received = target.collect("in", 2)
    assert bodies(received) == [large, b""]
    assert received[0].properties == persistent(headers={"a": value}, priority=3, user_id="guest")
    assert target.ready_count("bystander") == 0


@IN_ONE_PROTOCOL
def test_a_routing_key_replaces_the_messages_own(mesh, route, source, target):
    add_events(target)
    route(to_exchange="events", routing_key="known")
    mesh.start()
    source.publish("out", [b"hello"])
    (delivery,) = target.collect("in", 1)
    assert (delivery.method.exchange, delivery.method.routing_key) == ("events", "known")


def test_a_delayed_message_that_is_unroutable_when_due_waits_for_a_binding(mesh, route, source, target):
    target.add("exchanges", name="later", type="x-delayed-message", arguments={"x-delayed-type": "direct"})
    route(to_exchange="later")
    mesh.start()
    source.publish("out", JOBS, properties=persistent(headers={"x-delay": 1}))
    target.wait_log("holds messages that are due")
    target.channel().queue_bind("in", "later", "out")
    assert bodies(target.collect("in", 5)) == JOBS


def test_an_unroutable_message_waits_at_the_source_while_others_pass(mesh, route, source, target):
    add_events(target)
    source.add("policies", name="strict", pattern="out", delivery_limit=0)
    owner = route(to_exchange="events")
    mesh.start()
    publish_with_keys(source, ["strange", "known", "strange", "known"])
    assert bodies(target.collect("in", 2)) == [b"known"] * 2
    owner.wait_log("routes the key 'strange' to no queue")
    source.publish("known", [b"later"], exchange="amq.fanout")
    assert bodies(target.collect("in", 1)) == [b"later"]
    target.channel().queue_bind("in", "events", "strange")
    received = target.collect("in", 2)
    assert (bodies(received), flagged(received)) == ([b"strange"] * 2, [])
    assert owner.log.count("route r waits") == 1


def test_a_full_queue_holds_the_route_up_and_loses_nothing(mesh, route, source, target):
    target.add("policies", name="small", pattern="in", max_length=2, overflow="reject-publish")
    owner = route(to_queue="in")
    mesh.start()
    source.publish("out", JOBS)
    assert "queue 'in'" in owner.wait_log("route r waits")
    assert sorted(target.worker("in", prefetch=0).finish(len(JOBS))) == JOBS


def test_a_queue_that_is_missing_or_deleted_at_either_end_is_waited_for(mesh, route, source, target):
    source.config["queues"] = []
    owner = route(to_queue="late")
    mesh.start()
    owner.wait_log("has no queue 'out'")
    source.declare("out")
    source.publish("out", [b"first"])
    owner.wait_log("has no queue 'late'")
    assert source.ready_count("out") == 1
    target.declare("late")
    assert bodies(target.collect("late", 1)) == [b"first"]
    source.channel().queue_delete("out")
    target.channel().queue_delete("late")
    source.publish(source.declare("out"), [b"second"])
    assert bodies(target.collect(target.declare("late"), 1)) == [b"second"]


def test_a_message_too_large_for_the_target_stays_and_others_pass(mesh, route, protocol, source, target):
    target.config["limits"] = {"max_message_bytes": 200}
    owner = route(to_queue="in")
    source.serve_http()
    mesh.start()
    source.publish("out", [b"x" * 200_000, *JOBS])
    owner.wait_log("max-message-size" if (owner, protocol) == (source, "1.0") else "max_message_bytes")
    assert bodies(target.collect("in", len(JOBS))) == JOBS
    wait_until(lambda: source.api.queue("out")["messages"] == 1, "the acks")
    owner.stop()
    owner.config["routes"] = []
    owner.start()
    assert bodies(source.collect("out", 1)) == [b"x" * 200_000]


def test_nothing_is_given_up_while_the_target_has_an_alarm(mesh, route, protocol, source, target):
    target.config["limits"] = NO_DISK
    owner = route(to_queue="in")
    mesh.start()
    source.publish("out", JOBS)
    owner.wait_log("gives no credit" if (owner, protocol) == (source, "1.0") else "low on disk")
    assert stays_true(lambda: target.ready_count("in") == 0 and source.ready_count("out") >= len(JOBS) - 1)
    target.kill()
    del target.config["limits"]
    assert bodies(target.start().collect("in", len(JOBS))) == JOBS


@pytest.mark.parametrize("victim", ["source", "target"])
def test_killing_either_end_under_load_loses_nothing(request, route, source, target, victim):
    jobs = batch("job", 12_000)
    flood(source.start(), "out", jobs)
    source.stop()
    route(to_queue="in")
    target.start()
    source.start()
    wait_until(lambda: target.ready_count("in") > 1000, "the route to get going")
    request.getfixturevalue(victim).kill()
    left = len(jobs) - target.ready_count("in") if victim == "source" else source.ready_count("out")
    assert left > 0, "the route had finished"
    request.getfixturevalue(victim).start()
    worker = target.worker("in", prefetch=0, auto_ack=True)
    wait_until(lambda: len(worker.received) >= len(jobs) and set(worker.bodies) == set(jobs), "every job")


@contextmanager
def edited(owner):
    owner.config["routes"][0] |= {"to_exchange": "events", "routing_key": "known"}
    del owner.config["routes"][0]["to_queue"]
    owner.reload()
    yield


@contextmanager
def redirected(owner):
    entry = owner.config["routes"][0]
    entry["url"] = entry["url"].replace(HOST, "localhost")
    owner.reload()
    yield


@contextmanager
def renamed(owner):
    owner.config["routes"][0]["name"] = "another"
    owner.reload()
    yield


@contextmanager
def removed(owner):
    entries, owner.config["routes"] = owner.config["routes"], []
    owner.reload()
    yield
    owner.config["routes"] = entries
    owner.reload()


@contextmanager
def paused(owner):
    with ThreadPoolExecutor(1) as pool:  # the answer waits for the store, which may be held
        answer = pool.submit(owner.api.do, "POST", "/api/links/%2F/r/pause")
        wait_until(lambda: owner.api.get("/api/mesh")["routes"][0]["state"] == "paused", "the pause")
        yield
    answer.result()
    owner.api.do("POST", "/api/links/%2F/r/resume")


@contextmanager
def stopped(node):
    node.begin_stop()
    yield
    assert node.wait_exit() == 0
    node.start()


def assert_each_arrives_once(source, target, syncs, interruption):
    """The interruption begins while the target has yet to sync them."""
    syncs.hold.touch()
    source.publish("out", JOBS)
    wait_until(lambda: target.ready_count("in"), "a job to arrive")
    with interruption:
        syncs.hold.unlink()
    source.publish("out", [b"last"])
    received = target.collect("in", len(JOBS) + 1)
    assert bodies(received) == [*JOBS, b"last"]


@LINUX_ONLY
@pytest.mark.parametrize(
    ("protocol", "interrupted"),
    [("0-9-1", each) for each in (edited, redirected, renamed, removed, paused, stopped)]
    + [("1.0", stopped)],
)
def test_a_route_finishes_what_is_under_way_before_it_hangs_up(
    mesh, syncs, route, source, target, interrupted
):
    add_events(syncs.control(target))
    owner = route(to_queue="in").serve_http()
    mesh.start()
    source.publish("out", [b"first"])
    target.collect("in", 1)
    target.declare("synced")
    assert_each_arrives_once(source, target, syncs, interrupted(owner))
    assert "could not finish" not in "".join(owner.all_lines)


@LINUX_ONLY
def test_a_push_repeats_nothing_when_its_target_stops(mesh, syncs, source, target, protocol):
    source.add("routes", name="out", protocol=protocol, url=target.url, direction="push", to_queue="in")
    syncs.control(target)
    mesh.start()
    assert_each_arrives_once(source, target, syncs, stopped(target))


@LINUX_ONLY
def test_a_pull_that_is_finishing_takes_no_more(mesh, syncs, source, target):
    target.add("routes", name="r", url=source.url, queue="out", to_queue="in")
    syncs.control(target).serve_http()
    mesh.start()
    syncs.hold.touch()
    source.publish("out", JOBS[:1])
    target.wait_ready_count("in", 1)
    with paused(target):
        wait_until(lambda: not source.consumer_count("out"), "the route's consumer to go")
        source.publish("out", JOBS[1:])
        syncs.hold.unlink()
    received = target.collect("in", len(JOBS))
    assert (bodies(received), flagged(received)) == (JOBS, [])


def test_a_push_that_gets_no_confirm_delays_a_stop_but_briefly_and_held_work_stays_held(mesh, source, target):
    proxy = mesh.proxy(target)
    source.add("routes", name="out", url=amqp_url(proxy.port), direction="push", to_queue="in")
    source.config["limits"] = {"grace_s": 4}  # less than the stop takes
    source.add_queue("orders", federated=True)
    borrower = mesh.node("borrower", federated=["orders"])
    borrower.add_upstream(source.serve_http())
    mesh.start()
    source.publish("orders", JOBS)
    worker = borrower.worker("orders", prefetch=20, stuck=True)
    worker.wait_for(len(JOBS))
    source.publish("out", [b"first"])
    wait_until(lambda: not source.api.queue("out")["messages"], "the first confirm")
    proxy.hold_replies()
    source.publish("out", [b"unconfirmed"])
    target.collect("in", 2)
    source.stop()
    assert "route out could not finish; messages that may arrive twice: 1" in source.log
    assert "did not come back" not in source.log
    source.start().publish("orders", [b"marker"])
    assert bodies(target.collect("in", 1)) == [b"unconfirmed"]
    assert worker.wait_for(len(JOBS) + 1) == [*JOBS, b"marker"]


def test_a_push_acks_nothing_that_is_not_confirmed(mesh, source, target, protocol):
    proxy = mesh.proxy(target)
    source.add(
        "routes", name="out", protocol=protocol, url=amqp_url(proxy.port), direction="push", to_queue="in"
    )
    target.start()
    source.serve_http().start().publish("out", [b"first"])
    wait_until(lambda: not source.api.queue("out")["messages"], "the first confirm")
    target.collect("in", 1)
    proxy.hold_replies()
    source.publish("out", [b"unconfirmed"])
    target.collect("in", 1)
    proxy.close()
    wait_until(lambda: b"unconfirmed" in flagged(source.drain("out")), "the message to be back")


def test_a_push_drops_another_users_id(mesh, source, target, protocol):
    source.add("users", name="ann", password_env="PASSWORD", configure=".*", write=".*", read=".*")
    source.environment["PASSWORD"] = "secret"
    source.add("routes", name="out", protocol=protocol, url=target.url, direction="push", to_queue="in")
    mesh.start()
    with pika.BlockingConnection(pika.URLParameters(source.url.replace("guest:guest", "ann:secret"))) as ann:
        ann.channel().basic_publish("", "out", b"hello", persistent(user_id="ann"))
    assert target.collect("in", 1)[0].properties == persistent()


def test_a_push_from_a_federated_queue_gets_past_an_unroutable_loan(mesh, source, target):
    add_events(target)
    target.add_queue("out", federated=True)
    target.add_upstream(source)
    target.add("routes", name="out", url=target.url, direction="push", to_exchange="events")
    publish_with_keys(source.start(), ["strange", "known"])
    assert bodies(target.start().collect("in", 1)) == [b"known"]


def test_a_pull_carries_the_redelivered_flag(source, target, protocol):
    source.start().publish("out", [b"seen", b"fresh"])
    channel = source.channel()
    take(channel, "out")
    channel.close()
    target.add("routes", name="out", protocol=protocol, url=source.url, to_queue="in")
    assert flagged(target.start().collect("in", 2)) == [b"seen"]


def test_a_route_into_its_own_queue_says_so(source, protocol):
    source.add("routes", name="out", protocol=protocol, url=source.url)
    source.start().wait_log("it would move a queue into itself")


def test_new_settings_add_and_remove_routes_and_leave_the_others_alone(source, target):
    source.add_queue("more")
    source.start().publish("more", JOBS)
    target.add("routes", name="out", url=source.url, to_queue="in")
    with embedded(target) as running:
        routes = running.node.routes.by_key
        first = routes["/", "out"]
        running.configure(routes=(first.settings, replace(first.settings, name="more", to_queue="absent")))
        assert (routes["/", "out"], len(routes)) == (first, 2)
        wait_until(lambda: routes["/", "more"].obstacle == "this node has no queue 'absent'", "an obstacle")
        target.declare("absent")
        wait_until(lambda: routes["/", "more"].moved == len(JOBS), "the jobs to move")
        assert (routes["/", "more"].obstacle, first.moved, first.reconnects) == ("", 0, 0)
        wait_until(lambda: source.consumer_count("out"), "the route's consumer")
        running.configure(routes=())
        wait_until(lambda: not source.consumer_count("out"), "the route's consumer to go")
        wait_until(lambda: not routes, "the routes to go")


def test_a_push_says_that_a_restricted_queue_stays_here(mesh, source, target):
    source.add("routes", name="out", url=target.url, direction="push", to_queue="in")
    mesh.start()
    source.wait_log("route out is up")
    source.add("policies", name="eu", pattern="^out$", lend_to=["*"])
    source.reload()
    source.wait_log("route out waits: a policy sets lend_to for queue 'out'")
    source.publish("out", JOBS)
    assert stays_true(lambda: target.ready_count("in") == 0)
    assert bodies(source.drain("out")) == JOBS


def test_a_push_passes_over_the_dead_letter_of_a_restricted_queue(mesh, source, target):
    source.add("policies", name="eu", pattern="^private$", lend_to=["eu-*"])
    source.add_queue("private", arguments=dead_letter_to("out") | {"x-message-ttl": 0})
    source.add("routes", name="out", url=target.url, direction="push", to_queue="in")
    mesh.start()
    source.publish("private", [b"secret"])
    source.wait_ready_count("out", 1)
    source.stop()
    source.start().publish("out", JOBS)
    assert bodies(target.collect("in", len(JOBS))) == JOBS
    assert bodies(source.drain("out")) == [b"secret"]


def test_large_messages_of_one_size_arrive_once_although_some_have_to_wait(mesh, source, target, route):
    add_events(target)
    route(to_exchange="events")
    source.config["limits"] = target.config["limits"] = {"memory_bytes": 4 << 20}
    source.add("exchanges", name="all", type="fanout")
    source.add("bindings", source="all", queue="out")
    mesh.start()
    sent = [bytes([number]) * 400_000 for number in range(12)]
    for number, body in enumerate(sent):
        source.publish("known" if number % 3 else "unknown", [body], exchange="all")
    target.wait_ready_count("in", 8)
    target.bind("in", "events", "unknown")
    arrived = sorted(bodies(target.collect("in", 12))) == sent
    assert arrived
    assert not target.drain("in")


def test_a_local_route_waits_for_room_keeps_the_order_and_outlasts_a_crash(mesh, source):
    source.add("vhosts", name="other")
    source.add_queue("narrow", arguments={"x-max-length": 2, "x-overflow": "reject-publish"}, vhost="other")
    source.add("routes", name="r", direction="local", queue="out", to_vhost="other", to_queue="narrow")
    mesh.start()
    jobs = [*batch("job", 4), b"large" * 1_000_000]
    source.publish("out", jobs)
    source.wait_log("route r waits: queue 'narrow' at vhost 'other' of this node refuses a message")
    source.kill()
    source.start()
    there, taken = source.channel(virtual_host="other"), []

    def take_one():
        taken.extend(filter(None, [there.basic_get("narrow", auto_ack=True)[2]]))
        return jobs[-1] in taken

    wait_until(take_one, "the last message")
    assert list(dict.fromkeys(taken)) == jobs
