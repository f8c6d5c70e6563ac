"""Work that a connected consumer holds is given to nobody else, on an ordinary day."""

import pytest

from tests.support.clients import batch, bodies, consume, flagged, persistent, pump, refused
from tests.support.node import NodeProcess
from tests.support.waiting import stays_true, wait_until

TASKS = batch("task", 10)
ENDINGS = pytest.mark.parametrize("end", [NodeProcess.stop, NodeProcess.kill], ids=["stop", "kill"])


@pytest.fixture
def relay(mesh, home, borrower):
    relay = mesh.node("relay", federated=["orders"])
    relay.add_upstream(home, max_hops=2)
    borrower.add_upstream(relay)
    mesh.start()
    return relay


def recall(home, body):
    return home.api.do("POST", "/api/queues/%2F/orders/recall", body)


def start_tasks(home, borrower, tasks=TASKS):
    """The worker has room for more, so it would be handed a task that came again."""
    home.publish("orders", tasks)
    worker = borrower.worker("orders", prefetch=2 * len(tasks), stuck=True)
    worker.wait_for(len(tasks))
    return worker


def assert_each_ran_once(home, worker):
    home.publish("orders", [b"marker"])
    assert worker.wait_for(len(TASKS) + 1) == [*TASKS, b"marker"]
    worker.ack_all()
    worker.close()
    wait_until(lambda: not home.api.queue("orders")["messages"], "the acks to count")


@pytest.fixture(autouse=True)
def with_http(home):
    home.serve_http()


@ENDINGS
def test_running_tasks_outlive_the_homes_restart(linked, home, borrower, end):
    worker = start_tasks(home, borrower)
    for _ in range(2):
        end(home)
        home.start()
    assert_each_ran_once(home, worker)


@ENDINGS
@pytest.mark.parametrize("which", ["home", "relay", "both"])
def test_running_tasks_outlive_a_restart_on_their_way_through_a_relay(home, relay, borrower, end, which):
    worker = start_tasks(home, borrower)
    nodes = {"home": [home], "relay": [relay], "both": [home, relay]}[which]
    for node in nodes:
        end(node)
    for node in nodes:
        node.start()
    assert_each_ran_once(home, worker)


@pytest.fixture
def bare_relay(mesh, home, borrower):
    """Its file declares no queue."""
    relay = mesh.node("relay")
    relay.add_upstream(home, max_hops=2, queues=["orders"])
    relay.proxy = mesh.link(borrower, relay)
    mesh.start()
    return relay


def test_a_relays_new_queue_is_not_held_back_for_those_who_borrowed_through_the_old(
    home, bare_relay, borrower
):
    bare_relay.declare("orders")
    start_tasks(home, borrower)
    bare_relay.proxy.cut()
    bare_relay.channel().queue_delete("orders")
    bare_relay.publish(bare_relay.declare("orders"), [b"private"])
    bare_relay.kill()
    assert bodies(bare_relay.start().collect("orders", 1)) == [b"private"]


def test_a_relays_new_queue_does_not_wait_for_a_sole_consumer_of_the_old(home, bare_relay, borrower):
    bare_relay.channel().queue_declare("orders")
    home.publish("orders", TASKS)
    worker = borrower.worker("orders", prefetch=20, stuck=True, exclusive=True)
    worker.wait_for(len(TASKS))
    bare_relay.proxy.cut()
    bare_relay.kill()
    channel = bare_relay.start().channel()
    channel.queue_declare("orders", exclusive=True)
    received = consume(channel, "orders")
    bare_relay.proxy.heal()
    bare_relay.wait_log(f"{borrower.name} has linked")
    channel.basic_publish("", "orders", b"private")
    wait_until(pump(channel, lambda: received), "the owner's message")
    assert not worker.is_evicted


@ENDINGS
@pytest.mark.parametrize("fate", ["transient", "deleted", "replaced"])
def test_running_tasks_outlive_the_restart_of_a_relay_that_has_lost_its_queue(
    home, bare_relay, borrower, end, fate
):
    relay = bare_relay
    relay.channel().queue_declare("orders", durable=fate != "transient")
    worker = start_tasks(home, borrower)
    if fate != "transient":
        relay.channel().queue_delete("orders")
    if fate == "replaced":
        relay.declare("orders")
    for _ in range(2):
        end(relay)
        relay.start().wait_log(f"{borrower.name} has linked")
    relay.declare("orders")
    assert_each_ran_once(home, worker)


@ENDINGS
def test_acks_made_while_the_home_is_down_count(linked, home, borrower, end):
    worker = start_tasks(home, borrower)
    end(home)
    worker.ack_all()
    home.start()
    assert_each_ran_once(home, worker)


@ENDINGS
def test_acks_count_through_a_relay_that_restarts_while_the_home_is_down(home, relay, borrower, end):
    worker = start_tasks(home, borrower)
    home.stop()
    worker.ack_all()
    assert stays_true(lambda: relay.is_running, 1.5)  # for the ping on which the borrower would forget them
    end(relay)
    relay.start()
    home.start()
    assert_each_ran_once(home, worker)


@pytest.mark.parametrize(
    "change",
    [
        {"queues": ["more.#"]},
        {"overflow": True},
        {"priority": 3, "max_hops": 2},
        {"exchanges": ["amq.topic"]},
    ],
    ids=lambda change: next(iter(change)),
)
def test_running_tasks_outlive_a_change_to_their_upstream(linked, home, borrower, change):
    worker = start_tasks(home, borrower)
    borrower.config["upstreams"][0] |= change
    borrower.reload()
    assert_each_ran_once(home, worker)


def test_a_removed_upstream_stays_until_its_tasks_are_done(linked, home, borrower):
    home.declare("replies")
    home.publish("orders", [b"task"], properties=persistent(reply_to="replies"))
    worker = borrower.worker("orders", prefetch=10, stuck=True)
    worker.wait_for(1)
    borrower.config["upstreams"] = []
    borrower.reload()
    home.wait_demand(borrower, "orders", wanted=False)
    home.publish("orders", [b"later"])
    borrower.publish("replies", [b"result"])
    worker.ack_all()
    home.wait_log("the link from borrower has ended; 0 loans come back")
    assert (bodies(home.drain("orders")), bodies(home.drain("replies"))) == ([b"later"], [b"result"])


@ENDINGS
def test_a_restarted_home_holds_back_little_and_only_for_the_grace(mesh, home, borrower, end):
    proxy = mesh.link(borrower, home)
    mesh.start()
    tasks = batch("task", 300)
    home.publish("orders", tasks)
    borrower.worker("orders", prefetch=10, stuck=True).wait_for(10)
    proxy.cut()
    end(home)
    home.config["limits"] = {"grace_s": 4}
    local = home.start().worker("orders", prefetch=100)
    assert not set(local.wait_for(250)[:250]) & set(tasks[:10])
    assert sorted(local.wait_for(300)) == tasks
    assert set(tasks[:10]) <= set(flagged(local.received))


def test_a_clean_restart_flags_nothing_that_no_consumer_had(linked, home, borrower):
    home.publish("orders", batch("task", 50))
    worker = borrower.worker("orders", prefetch=10, stuck=True)
    worker.wait_for(10)
    home.stop()
    home.start().wait_demand(borrower, "orders")
    left = home.collect("orders", 40)
    assert (bodies(left), flagged(left)) == (batch("task", 50)[10:], [])


def test_what_is_held_back_keeps_a_queue_from_being_empty_and_goes_with_a_purge(linked, home, borrower):
    start_tasks(home, borrower, [b"task"])
    borrower.kill()
    home.publish("orders", TASKS)
    home.kill()
    home.config["limits"] = {"grace_s": 3}
    with refused(406, "not empty"):
        home.start().channel().queue_delete("orders", if_empty=True)
    home.channel().queue_purge("orders")
    home.wait_log("the link from borrower has ended")
    assert home.drain("orders") == []


# One consumer at a time


@pytest.fixture(params=["exclusive", "single active"])
def sole(request, home):
    """The options that make a worker the queue's only one."""
    if request.param == "exclusive":
        return {"exclusive": True}
    home.config["queues"][0]["arguments"] = {"x-single-active-consumer": True}
    return {}


def test_a_sole_consumer_is_closed_before_the_home_serves_another(mesh, home, borrower, sole):
    home.config["limits"] = {"grace_s": 1}
    proxy = mesh.link(borrower, home)
    mesh.start()
    home.publish("orders", TASKS)
    away = borrower.worker("orders", prefetch=3, stuck=True, **sole)
    away.wait_for(3)
    proxy.cut()
    local = home.worker("orders", prefetch=10)
    local.wait_for(1)
    assert away.is_evicted
    assert local.wait_for(10) == TASKS


@ENDINGS
def test_a_sole_consumer_keeps_the_queue_through_a_restart(mesh, home, borrower, other_borrower, sole, end):
    for node in (borrower, other_borrower):
        node.add_upstream(home)
    mesh.start()
    home.publish("orders", TASKS)
    first = borrower.worker("orders", prefetch=20, stuck=True, **sole)
    first.wait_for(len(TASKS))
    second = other_borrower.worker("orders", prefetch=20, **sole)
    home.wait_demand(other_borrower, "orders")
    end(home)
    home.start()
    assert_each_ran_once(home, first)
    assert not second.received


def test_a_single_active_queue_is_served_through_a_relay_that_does_not_say_so_itself(home, borrower, request):
    home.config["queues"][0]["arguments"] = {"x-single-active-consumer": True}
    request.getfixturevalue("relay")
    first, second = (borrower.worker("orders", prefetch=2) for _ in range(2))
    home.publish("orders", TASKS)
    assert (first.finish(len(TASKS)), second.received) == (TASKS, [])


def test_a_consumer_that_becomes_sole_does_not_wait_for_what_it_holds_itself(mesh, home, borrower):
    other = mesh.node("other")
    borrower.add_upstream(home)
    borrower.add_upstream(other)
    mesh.start()
    worker = start_tasks(home, borrower)
    other.publish(other.declare("orders", {"x-single-active-consumer": True}), [b"for one"])
    worker.wait_for(len(TASKS) + 1)
    home.wait_log("borrower wants queue 'orders'", times=2)
    home.publish("orders", [b"later"])
    assert worker.wait_for(len(TASKS) + 2) == [*TASKS, b"for one", b"later"]


def test_a_consumer_that_stops_being_sole_does_not_wait_for_what_it_holds_itself(mesh, home, borrower):
    other = mesh.node("other")
    other.add_queue("orders", arguments={"x-single-active-consumer": True})
    borrower.add_upstream(home)
    borrower.add_upstream(other)
    mesh.start()
    worker = borrower.worker("orders", prefetch=20, stuck=True)
    other.publish("orders", [b"for one"])
    worker.wait_for(1)
    home.publish("orders", TASKS)
    worker.wait_for(len(TASKS) + 1)
    other.channel().queue_delete("orders")
    borrower.wait_log("waiting for queue 'orders' to be declared at other")
    home.publish("orders", [b"later"])
    assert worker.wait_for(len(TASKS) + 2) == [b"for one", *TASKS, b"later"]


def test_a_consumer_that_becomes_exclusive_waits_only_for_other_regions_loans(
    mesh, home, borrower, other_borrower
):
    for node in (borrower, other_borrower):
        node.add_upstream(home)
    mesh.start()
    channels = {node: node.channel() for node in (other_borrower, borrower)}
    for node, channel in channels.items():
        home.publish("orders", [b"task"])
        held = consume(channel, "orders", consumer_tag="first")
        wait_until(pump(channel, held.__len__), "a task")
        channel.basic_cancel("first")
        home.wait_demand(node, "orders", wanted=False)
    more = consume(channels[borrower], "orders", exclusive=True)
    home.wait_demand(borrower, "orders")
    home.publish("orders", [b"later"])
    assert stays_true(pump(channels[borrower], lambda: not more))
    channels[other_borrower].basic_ack(1)
    wait_until(pump(channels[borrower], lambda: more), "the next task")


def assert_consumes_again_before_it_acks(home, borrower, first, second):
    home.publish("orders", TASKS)
    channel = borrower.channel()
    held = consume(channel, "orders", consumer_tag="first", **first)
    wait_until(pump(channel, lambda: len(held) == len(TASKS)), "the tasks")
    channel.basic_cancel("first")
    more = consume(channel, "orders", **second)
    home.publish("orders", [b"later"])
    wait_until(pump(channel, lambda: more), "the next task")
    assert bodies(more) == [b"later"]


def test_a_sole_consumer_that_pauses_does_not_wait_for_what_its_channel_holds(mesh, home, borrower, sole):
    borrower.add_upstream(home)
    mesh.start()
    assert_consumes_again_before_it_acks(home, borrower, sole, sole)


@pytest.mark.parametrize("exclusive", [True, False], ids=["gives it up", "takes it"])
def test_a_change_of_exclusive_use_does_not_wait_for_what_its_channel_holds(home, relay, borrower, exclusive):
    assert_consumes_again_before_it_acks(
        home, borrower, {"exclusive": exclusive}, {"exclusive": not exclusive}
    )


def test_a_sole_consumer_is_closed_within_the_shortest_grace_on_its_way(home, borrower, request):
    home.config["limits"] = {"grace_s": 1}
    relay = request.getfixturevalue("relay")
    home.publish("orders", TASKS)
    away = borrower.worker("orders", stuck=True, exclusive=True)
    away.wait_for(1)
    relay.kill()
    home.worker("orders").wait_for(1)
    assert away.is_evicted


def test_a_slow_link_does_not_cost_a_sole_consumer_its_channel(mesh, home, borrower):
    home.config["limits"] = {"grace_s": 1}
    mesh.link(borrower, home, compress=False).bytes_per_s = 1_250_000
    mesh.start()
    worker = borrower.worker("orders", prefetch=2, stuck=True, exclusive=True)
    home.publish("orders", [b"small", bytes(6 << 20)])
    worker.wait_for(2)
    assert not worker.is_evicted


# Hung workers


@pytest.mark.parametrize("setting", ["ack_timeout_s", "x-consumer-timeout"])
def test_the_homes_ack_timeout_closes_a_hung_worker_two_links_away(mesh, home, borrower, request, setting):
    if setting == "ack_timeout_s":
        home.config["limits"] = {setting: 1}
    else:
        home.config["queues"][0]["arguments"] = {setting: 1000}
    request.getfixturevalue("relay")
    worker = start_tasks(home, borrower)
    wait_until(lambda: worker.is_evicted, "the channel to close")
    assert flagged(home.collect("orders", len(TASKS))) == TASKS


def test_the_homes_ack_timeout_covers_a_get_and_spares_a_worker_that_keeps_up(mesh, home, borrower):
    home.config["limits"] = {"ack_timeout_s": 1.5}
    borrower.add_upstream(home)
    mesh.start()
    home.publish("orders", TASKS)
    assert borrower.channel().basic_get("orders")[2] == TASKS[0]
    worker = borrower.worker("orders", work_s=0.25)
    assert sorted(worker.finish(len(TASKS))) == TASKS
    assert flagged(worker.received) == TASKS[:1]


def test_an_operator_recalls_the_loans_of_one_region(home, relay, borrower):
    hung = start_tasks(home, borrower)
    assert recall(home, {"node": "elsewhere"}) == {"recalled": 0}
    assert stays_true(lambda: not hung.is_evicted)
    assert recall(home, {"node": "borrower"}) == {"recalled": len(TASKS)}
    assert flagged(home.collect("orders", len(TASKS))) == TASKS
    wait_until(lambda: hung.is_evicted, "the channel to close")


def test_a_home_with_a_long_name_can_recall(mesh, borrower):
    home = mesh.node("h" * 240).serve_http()
    home.add_queue("orders")
    borrower.add_upstream(home)
    mesh.start()
    hung = start_tasks(home, borrower)
    assert recall(home, {}) == {"recalled": len(TASKS)}
    wait_until(lambda: hung.is_evicted, "the channel to close")


def test_an_operator_recalls_loans_while_their_link_is_cut(mesh, home, borrower):
    proxy = mesh.link(borrower, home)
    mesh.start()
    hung = start_tasks(home, borrower)
    proxy.cut()
    assert recall(home, {}) == {"recalled": len(TASKS)}
    assert flagged(home.collect("orders", len(TASKS))) == TASKS
    proxy.heal()
    wait_until(lambda: hung.is_evicted, "the channel to close")


def test_an_operator_recalls_what_a_restarted_home_holds_back_for_a_dead_region(linked, home, borrower):
    start_tasks(home, borrower)
    borrower.kill()
    home.stop()
    home.start()
    assert home.drain("orders") == []
    assert recall(home, {"node": "elsewhere"}) == {"recalled": 0}
    assert recall(home, {"node": "borrower"}) == {"recalled": len(TASKS)}
    assert flagged(home.drain("orders")) == TASKS


def test_an_ack_that_is_never_committed_does_not_escape_the_timeout(mesh, home, borrower):
    home.config["limits"] = {"ack_timeout_s": 1}
    borrower.add_upstream(home)
    mesh.start()
    home.publish("orders", [b"task"])
    channel = borrower.channel()
    channel.tx_select()
    channel.basic_ack(channel.basic_get("orders")[0].delivery_tag)
    assert flagged(home.collect("orders", 1)) == [b"task"]


# Replies


@ENDINGS
@pytest.mark.parametrize("which", ["home", "relay", "borrower"])
def test_a_reply_after_an_early_ack_finds_its_way_through_a_restart(home, relay, borrower, end, which):
    home.publish("orders", [b"request"], properties=persistent(reply_to=home.declare("replies")))
    borrower.worker("orders").finish(1)
    wait_until(lambda: not home.api.queue("orders")["messages"], "the ack to count")
    node = {"home": home, "relay": relay, "borrower": borrower}[which]
    end(node)
    node.start()
    borrower.publish("replies", [b"result"])
    assert bodies(home.drain("replies")) == [b"result"]
