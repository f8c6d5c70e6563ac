"""A federated queue takes a message once between its twins, also when the twin that was chosen dies."""

import os
from pathlib import Path

import pytest

from meshbroker.broker.storage.records import RecordReader, write_record
from meshbroker.federation.protocol import methods as link
from meshbroker.federation.protocol.interests import Interest
from meshbroker.federation.protocol.trail import decode_trail
from tests.e2e.federation.test_bad_links import HandMadeLink
from tests.e2e.federation.test_exchanges import publish, regions
from tests.e2e.store.test_stored_formats import restored
from tests.support.clients import batch, bodies, flagged
from tests.support.load import bulky, number_of
from tests.support.waiting import stays_true, wait_until

TASKS = batch("task", 100)
BUFFER = "amq.link.dying"
SHORT_GRACE = {"grace_s": 1}


def twins(mesh, *names):
    """Nodes whose "tasks" are federated, and not bound yet."""
    nodes = regions(mesh, *names)
    for node in nodes:
        node.add_queue("tasks", federated=True)
    return nodes


def subscribe(node, *queues):
    for queue in queues:
        node.bind(queue, "events", "#")


def share_queues(node):
    return [each["name"] for each in node.api.get("/api/queues") if each["name"].startswith("amq.link.(")]


def cpu_s(node):
    fields = Path(f"/proc/{node.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@pytest.fixture
def trio(mesh):
    """Between equals, "dying" is chosen. Only it is reached through the proxy."""
    [home] = regions(mesh, "home")
    home.serve_http()
    dying, living = twins(mesh, "dying", "living")
    proxy = mesh.link(dying, home, exchanges=["events"])
    living.add_upstream(home, exchanges=["events"])
    return home, dying, living, proxy


def test_after_the_grace_a_dead_twins_share_goes_to_a_living_one_and_its_other_copies_stay(mesh, trio):
    home, dying, living, proxy = trio
    home.config["limits"] = SHORT_GRACE
    mesh.start()
    subscribe(dying, "tasks", "inbox")
    subscribe(living, "tasks", "inbox")
    proxy.hold_replies()
    publish(home, TASKS)
    assert bodies(living.collect("inbox", len(TASKS))) == TASKS
    wait_until(lambda: TASKS[-1] in proxy.traffic, "the copies to set out")
    dying.kill()
    proxy.reset()
    tasks = living.collect("tasks", len(TASKS))
    assert bodies(tasks) == flagged(tasks) == TASKS

    publish(home, [b"later"])
    assert flagged(living.collect("tasks", 1)) == []
    home.kill()
    home.start()
    assert bodies(dying.start().collect("inbox", len(TASKS) + 1)) == [*TASKS, b"later"]
    assert (dying.ready_count("tasks"), living.ready_count("tasks")) == (0, 0)


def test_a_share_that_was_never_lent_goes_unflagged_to_a_twin_that_appears_later(mesh, trio):
    home, dying, living, _ = trio
    home.config["limits"] = SHORT_GRACE
    mesh.start()
    subscribe(dying, "tasks")
    dying.stop()
    publish(home, TASKS)
    home.stop()
    home.start()  # from which the grace counts
    assert stays_true(lambda: home.ready_count(BUFFER) == len(TASKS), 1.3)
    living.bind("tasks", "events", "another.key")
    tasks = living.collect("tasks", len(TASKS))
    assert (bodies(tasks), flagged(tasks), home.ready_count(BUFFER)) == (TASKS, [], 0)


def test_a_twin_that_is_back_within_the_grace_keeps_its_share(mesh, trio):
    home, dying, living, _ = trio
    mesh.start()
    subscribe(dying, "tasks")
    dying.kill()
    publish(home, TASKS)
    subscribe(living, "tasks")
    tasks = dying.start().collect("tasks", len(TASKS))
    assert (bodies(tasks), flagged(tasks), living.ready_count("tasks")) == (TASKS, [], 0)


@pytest.mark.parametrize("heir", ["home", "living"])
def test_a_deleted_buffers_shares_outlast_it_and_a_crash(mesh, trio, heir):
    home, dying, living, _ = trio
    mesh.start()
    subscribe(dying, "tasks", "inbox")
    dying.kill()
    home.wait_log("the link from dying is cut")
    publish(home, TASKS)
    home.channel().queue_delete(BUFFER)
    home.kill()
    assert not home.start().has_queue(BUFFER)
    node = home if heir == "home" else living
    subscribe(node, node.declare("tasks"))
    tasks = node.collect("tasks", len(TASKS))
    assert bodies(tasks) == flagged(tasks) == TASKS
    wait_until(lambda: not share_queues(home), "what was left of the buffer to go")
    dying.start().wait_log("link to home is up")
    subscribe(dying, "inbox")
    publish(home, [b"later"])
    assert bodies(dying.collect("inbox", 1)) == [b"later"]
    assert dying.ready_count("tasks") + node.ready_count("tasks") == 1


def test_deleting_a_dead_twins_buffer_hands_over_what_was_in_flight_without_the_grace(mesh, trio):
    home, dying, living, proxy = trio
    home.config["limits"] = {"grace_s": 600}
    mesh.start()
    subscribe(dying, "tasks")
    subscribe(living, "tasks")
    proxy.hold_replies()
    publish(home, TASKS)
    wait_until(lambda: TASKS[-1] in proxy.traffic, "the copies to set out")
    dying.kill()
    proxy.reset()
    home.wait_log("the link from dying is cut")
    home.channel().queue_delete(BUFFER)
    tasks = living.collect("tasks", len(TASKS))
    assert bodies(tasks) == flagged(tasks) == TASKS


def test_the_share_of_a_twin_that_has_withdrawn_goes_to_another(mesh, trio):
    home, dying, living, proxy = trio
    mesh.start()
    subscribe(dying, "tasks")
    proxy.cut()
    home.wait_log("the link from dying is cut")
    publish(home, TASKS)
    subscribe(living, "tasks")
    dying.channel().queue_delete("tasks")
    proxy.heal()
    tasks = living.collect("tasks", len(TASKS))
    assert (bodies(tasks), flagged(tasks)) == (TASKS, [])


def test_a_paged_out_buffer_is_handed_over_in_order_and_gets_no_publish_nacked(mesh, trio):
    home, dying, living, _ = trio
    count, size_bytes = 80, 64 << 10
    home.config["limits"] = SHORT_GRACE | {"memory_bytes": 4 << 20, "buffer_bytes": (count + 5) * size_bytes}
    mesh.start()
    living.bind(living.declare("plug", {"x-max-length": 0, "x-overflow": "reject-publish"}), "events", "plug")
    publish(home, [b""], "plug")
    living.wait_log("copies wait at home")
    for queue in ("tasks", "inbox"):
        dying.bind(queue, "events", "eu.#")
    dying.stop()
    publish(home, bulky(count, size_bytes))
    living.bind("tasks", "events", "eu.#")
    wait_until(lambda: home.ready_count("amq.link.living") >= count // 2, "the handover to get half way")
    assert stays_true(lambda: home.ready_count("amq.link.living") < count * 2 // 3, 0.3)
    publish(home, [bytes(count // 3 * size_bytes)], "plug")
    home.kill()
    living.channel().queue_delete("plug")
    home.start()
    assert [number_of(each.body) for each in living.collect("tasks", count)] == list(range(count))
    assert [number_of(each.body) for each in dying.start().collect("inbox", count)] == list(range(count))
    assert dying.ready_count("tasks") == 0


@pytest.mark.parametrize("how", ["grace", "deletion"])
def test_the_share_of_a_twin_behind_a_relay_comes_back_for_one_on_another_branch(mesh, how):
    home, relay = regions(mesh, "home", "relay")
    dying, living = twins(mesh, "dying", "living")
    relay.serve_http().add_upstream(home, exchanges=["events"], max_hops=2)
    dying.add_upstream(relay, exchanges=["events"])
    living.add_upstream(home, exchanges=["events"])
    if how == "grace":
        relay.config["limits"] = SHORT_GRACE
    mesh.start()
    subscribe(dying, "tasks", "inbox")
    relay.bind("inbox", "events", "nothing")  # its bind-ok follows those that it has passed on
    dying.stop()
    publish(home, TASKS)
    relay.wait_ready_count(BUFFER, len(TASKS))
    subscribe(living, "tasks")
    if how == "deletion":
        relay.channel().queue_delete(BUFFER)
    tasks = living.collect("tasks", len(TASKS))
    assert (bodies(tasks), flagged(tasks)) == (TASKS, [])
    wait_until(lambda: not share_queues(relay), "the relay to let go of them")
    if how == "grace":
        assert bodies(dying.start().collect("inbox", len(TASKS))) == TASKS
        assert dying.ready_count("tasks") == 0


def test_a_share_that_comes_back_from_a_relay_leaves_the_relays_restriction_behind(mesh):
    home, relay = regions(mesh, "home", "relay")
    dying, living = twins(mesh, "dying", "living")
    relay.add("policies", name="near", pattern="^events$", lend_to=["dying"])
    relay.add_upstream(home, exchanges=["events"], max_hops=2)
    dying.add_upstream(relay, exchanges=["events"])
    living.add_upstream(home, exchanges=["events"])
    mesh.start()
    subscribe(dying, "tasks")
    relay.bind("inbox", "events", "nothing")
    dying.stop()
    publish(home, TASKS)
    relay.wait_ready_count(BUFFER, len(TASKS))
    subscribe(living, "tasks")
    relay.channel().queue_delete(BUFFER)
    assert bodies(living.collect("tasks", len(TASKS))) == TASKS


def test_publishers_pass_over_a_twin_that_a_relay_has_lost(mesh):
    home, relay, other = regions(mesh, "home", "relay", "other")
    dying, living = twins(mesh, "dying", "living")
    relay.config["limits"] = SHORT_GRACE
    proxy = mesh.link(relay, home, exchanges=["events"], max_hops=2)
    other.add_upstream(home, exchanges=["events"], max_hops=2)
    dying.add_upstream(relay, exchanges=["events"])
    living.add_upstream(other, exchanges=["events"])
    mesh.start()
    for twin, its_relay in ((dying, relay), (living, other)):
        subscribe(twin, "tasks")
        its_relay.bind("inbox", "events", "nothing")
    dying.kill()
    publish(home, [b"first"])
    assert bodies(living.collect("tasks", 1)) == [b"first"]
    publish(home, [b"second"])
    assert bodies(living.collect("tasks", 1)) == [b"second"]
    assert b"first" in proxy.traffic
    assert b"second" not in proxy.traffic


def test_a_share_arrives_once_though_another_way_brings_the_message_first(mesh):
    home, relay = regions(mesh, "home", "relay")
    [end] = twins(mesh, "end")
    relay.add_upstream(home, exchanges=["events"], max_hops=2)
    end.add_upstream(relay, exchanges=["events"])
    direct = mesh.link(end, home, exchanges=["events"])
    mesh.start()
    subscribe(end, "tasks", "inbox")
    relay.bind("inbox", "events", "nothing")
    direct.hold_replies()
    publish(home, TASKS)
    assert bodies(end.collect("inbox", len(TASKS))) == TASKS
    direct.release_replies()
    assert bodies(end.collect("tasks", len(TASKS))) == TASKS
    assert end.ready_count("inbox") == 0


def test_a_relay_spends_no_more_on_a_share_when_its_twin_has_many_keys(mesh):
    home, relay = regions(mesh, "home", "relay")
    [end] = twins(mesh, "end")
    relay.add_upstream(home, exchanges=["events"], max_hops=2)
    end.add_upstream(relay, exchanges=["events"])
    mesh.start()
    sent, unconfirmed = batch("task", 500), home.channel()

    def cost_s():
        relay.bind("inbox", "events", "nothing")
        before_s = cpu_s(relay)
        for body in sent:
            unconfirmed.basic_publish("events", "eu.order", body)
        end.wait_ready_count("tasks", len(sent))
        end.channel().queue_purge("tasks")
        return cpu_s(relay) - before_s

    subscribe(end, "tasks")
    alone_s = cost_s()
    for number in range(3000):
        end.add("bindings", source="events", queue="tasks", routing_key=f"key.{number}")
    end.reload()
    end.bind("tasks", "events", "last")
    end.channel().queue_unbind("tasks", "events", "#")  # the first, which stood for them all
    end.bind("tasks", "events", "eu.#")
    assert cost_s() < 2 * alone_s + 0.3


def test_a_share_that_format_1_stored_goes_to_a_living_twin_too(mesh, request):
    home, far = restored(mesh, request, "1-mesh", "embedded")
    home.config["limits"] = SHORT_GRACE
    home.start().bind(home.declare("work"), "events", "work")
    assert flagged(home.collect("work", 1)) == [b"for the twin"]
    assert bodies(far.start().collect("news", 2)) == [b"seen", b"unseen"]
    assert far.ready_count("work") == 0


def test_a_borrower_can_hand_back_only_a_share_that_it_was_sent_and_only_once(mesh):
    [home] = regions(mesh, "home")
    peer = HandMadeLink(home.start())
    peer.send(link.Export(max_hops=1, token="token"))
    peer.send(link.Bind(interest=Interest("events", "topic", "#", {}, "tasks", "x").encode(), hops=1))
    peer.send(link.Sync())
    peer.wait_for(link.SyncOk)
    publish(home, [b"genuine"])
    flags = {"overflow": False, "sole": False, "brief": False}
    peer.send(link.Want(want=1, queue="", origin="x", holder="", path={"x": 1}, biased_priority=0, **flags))
    peer.send(link.Credit(want=1, count_limit=1, byte_limit=1))
    share = RecordReader(peer.wait_for(link.Lend).records, 0.0).read()
    subscribe(home, home.declare("tasks"))
    genuine, with_keys = (b"genuine", share.trail), decode_trail(share.trail)
    with_keys.extra_keys = ["another.queue"]  # where its dead letter would go
    tries = [(b"forged", share.trail), (b"genuine", with_keys.encode()), genuine, genuine]
    for number, content in enumerate(tries, 1):
        (share.body, share.trail), parts = content, []
        write_record(parts, 0, share, False, share.ttl_s, 0.0)
        peer.send(link.Reply(reply=number, oldest_open=number, path={}, more=False, record=b"".join(parts)))
        assert (peer.wait_for(link.ReplyOk).result == 0) == (content == genuine)
    assert bodies(home.collect("tasks", 1)) == [b"genuine"]
    assert stays_true(lambda: home.ready_count("tasks") == 0, 0.2)


@pytest.mark.parametrize("heir", [None, "home", "living"])
def test_an_exchange_that_picks_one_queue_does_so_among_twins_too(mesh, trio, heir):
    home, dying, living, _ = trio
    for node in (home, dying, living):
        node.config["exchanges"][0]["type"] = "x-consistent-hash"
        for queue in ("odd", "even"):
            node.add_queue(queue, federated=True)
    dying.config["upstreams"][0]["exclude"] = living.config["upstreams"][0]["exclude"] = ["odd", "even"]
    mesh.start()
    taker = {None: dying, "home": home, "living": living}[heir]
    for queue in ("odd", "even"):
        dying.bind(queue, "events", "1")
    if heir:
        dying.stop()
    for task in TASKS:
        publish(home, [task], task.decode())
    if heir:
        for queue in ("odd", "even"):
            taker.bind(queue, "events", "1")
        home.channel().queue_delete(BUFFER)
    wait_until(lambda: taker.ready_count("odd") + taker.ready_count("even") >= len(TASKS), "the tasks")
    wait_until(lambda: not share_queues(home), "the handover to end")
    odd, even = bodies(taker.drain("odd")), bodies(taker.drain("even"))
    assert (sorted(odd + even), len(odd) > 0, len(even) > 0) == (TASKS, True, True)
