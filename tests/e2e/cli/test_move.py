from contextlib import closing

import pytest
from proton import Message

from tests.e2e.cli.traffic import Regions, Traffic
from tests.support.api import path
from tests.support.clients import batch, bodies, dead_letter_to, deaths, flagged, persistent, take
from tests.support.load import bulky, flood, number_of
from tests.support.proton import Client
from tests.support.waiting import wait_until


@pytest.fixture
def target(node, name):
    return node.declare(f"{name}.target")


def test_dead_letters_are_replayed_under_traffic_to_their_own_queues_alone(cli, tmp_path):
    with Regions(cli, tmp_path) as mesh:
        eu, us = mesh.init("eu", "us")
        channel = mesh.channel(eu)
        channel.queue_declare("dead", durable=True)
        for queue in ("bills", "mails"):
            channel.queue_declare(queue, durable=True, arguments=dead_letter_to("dead"))
            channel.queue_bind(queue, "amq.topic", "order.*")
        with closing(Traffic([eu, us])) as traffic:
            for order in range(3):
                channel.basic_publish(
                    "amq.topic", "order.new", b"%d" % order, persistent(headers={"n": order})
                )
                channel.basic_reject(take(channel, "bills").method.delivery_tag, requeue=False)
            channel.basic_publish("", "dead", b"stray", persistent())
            channel.queue_purge("mails")

            one = cli("queue", "move", "dead", "--to-origin", "--where", "n > 0", "--limit", 1, at=eu)
            assert one.text == "moved 1 message from queue 'dead' to where they died\n"
            rest = cli("queue", "move", "dead", "--to-origin", "--json", at=eu)
            assert (rest.status, rest.json["moved"]) == (6, 2)
            assert rest.json["reasons"] == [{"reason": "no x-death header names a queue", "messages": 1}]
            traffic.finish()
        replayed = [take(channel, "bills") for _ in range(3)]
        assert (bodies(replayed), flagged(replayed)) == ([b"1", b"0", b"2"], [])
        assert (replayed[0].method.exchange, replayed[0].method.routing_key) == ("amq.topic", "order.new")
        assert deaths(replayed[0]) == [("bills", "rejected", 1)]
        assert channel.queue_declare("mails", passive=True).method.message_count == 0
        assert take(channel, "dead").body == b"stray"


def test_a_message_that_dies_again_at_once_is_moved_once(ask, node, queue):
    doomed = node.declare(f"{queue}.doomed", dead_letter_to(queue) | {"x-message-ttl": 0})
    flood(node, doomed, batch("m", 3000))
    node.wait_ready_count(queue, 3000)
    assert ask("queue", "move", queue, "--to-origin", "--json").json["moved"] == 3000
    node.wait_ready_count(queue, 3000)


@pytest.mark.parametrize("overflow", ["drop-head", "reject-publish"])
def test_what_does_not_fit_stays_and_pushes_nothing_out(ask, node, queue, overflow):
    short = node.declare(f"{queue}.short", {"x-max-length": 2, "x-overflow": overflow})
    node.publish(short, [b"own"])
    node.publish(queue, [b"a", b"b", b"c"])
    outcome = ask("queue", "move", queue, "--to", short)
    assert (outcome.status, outcome.data.decode().splitlines()[1]) == (
        6,
        f"left 2 messages: queue '{short}' is full",
    )
    assert (bodies(node.drain(short)), bodies(node.drain(queue))) == ([b"own", b"a"], [b"b", b"c"])


def test_a_persistent_message_is_not_moved_to_where_a_crash_would_lose_it(ask, node, channel, queue):
    channel.queue_declare(f"{queue}.transient")
    node.publish(queue, [b"kept"])
    assert ask("queue", "move", queue, "--to", f"{queue}.transient", "--json").json["left"] == 1
    assert node.ready_count(queue) == 1


def test_messages_that_back_off_or_were_passed_over_move_and_unacked_ones_stay(ask, node, name, target):
    source = node.declare(name, {"x-retry-delays": [3_600_000]})
    node.publish(source, [b"waits", b"held", b"unmatched"])
    channel = node.channel()
    first, _ = take(channel, source), take(channel, source)
    channel.basic_nack(first.method.delivery_tag)
    node.worker(source, arguments={"x-selector": "n = 1"})
    wait_until(lambda: node.ready_count(source) == 2, "the requeue")
    assert ask("queue", "move", source, "--to", target).text
    moved = node.drain(target)
    assert (bodies(moved), flagged(moved), node.ready_count(source)) == (
        [b"waits", b"unmatched"],
        [b"waits"],
        0,
    )


def test_an_amqp10_message_keeps_its_bare_form(ask, node, queue, target):
    with Client(node.port) as client:
        sender = client.sender(queue)
        for _ in range(2):
            sender.send(Message(body={"a": [1, 2.5]}, id=7, durable=True, annotations={"x-opt-a": 1}))
        assert ask("queue", "move", queue, "--to", target, "--limit=1").text
        stayed, moved = client.receiver(queue).get(), client.receiver(target).get()
        assert (moved.bare, moved.message.annotations["x-opt-a"]) == (stayed.bare, 1)


def test_a_moved_message_stays_within_its_source_s_borders(cli, mesh):
    home, far = mesh.node("home", federated=["open"]), mesh.node("far", federated=["open"])
    home.add_queue("closed")
    home.add("policies", name="eu", pattern="^closed$", lend_to=["eu-*"])
    far.add_upstream(home)
    mesh.start()
    home.publish("closed", [b"private"])
    assert cli("queue", "move", "closed", "--to=open", at=home).text
    home.publish("open", [b"public"])
    assert far.worker("open").finish(1) == [b"public"]
    assert bodies(home.drain("open")) == [b"private"]


def test_a_kill_during_a_deep_move_leaves_each_message_in_one_queue(cli, mesh):
    node = mesh.node("a")
    node.config["limits"] = {"memory_bytes": 16 << 20}
    node.start()
    source, target = node.declare("source"), node.declare("target")
    flood(node, source, bulky(1500))
    moves = path("queues", "/", source, "moves")
    move = node.api.do("POST", moves, {"to": target})
    wait_until(lambda: node.api.get(f"{moves}/{move['id']}")["moved"], "the move to begin")
    node.kill()
    node.start()
    assert "a restart" in node.api.send("GET", f"{moves}/{move['id']}").reason
    assert node.ready_count(source) + node.ready_count(target) == 1500
    assert cli("queue", "move", source, "--to", target, at=node).text
    assert [number_of(each.body) for each in node.drain(target)] == list(range(1500))


def test_all_are_moved_after_a_restart_from_a_queue_that_was_once_empty(cli, mesh):
    node = mesh.node("a").start()
    source, target = node.declare("source"), node.declare("target")
    node.publish(source, batch("earlier", 2))
    node.drain(source)
    node.publish(source, batch("m", 3))
    node.stop()
    assert cli("queue", "move", source, "--to", target, at=node.start()).text
    assert bodies(node.drain(target)) == batch("m", 3)


def test_a_bad_move_is_refused(ask, node, queue, target):
    node.publish(queue, [b"m"])
    assert "either --to" in ask("queue", "move", queue).failure(2)
    assert "either --to" in ask("queue", "move", queue, "--to", target, "--to-origin").failure(2)
    assert "is empty" in ask("queue", "move", queue, "--to", target, "--where=").failure(2)
    assert "no queue 'nowhere'" in ask("queue", "move", queue, "--to=nowhere").failure(5)
    assert "both the source" in ask("queue", "move", queue, "--to", queue).failure(1)
    assert "buffer" in ask("queue", "move", queue, "--to=amq.link.x").failure(1)
    assert "selector" in ask("queue", "move", queue, "--to", target, "--where", "n =").failure(1)
    assert node.ready_count(queue) == 1
