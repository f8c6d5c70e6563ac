from contextlib import closing

import pytest
from proton import Message

from tests.e2e.cli.test_forget import states
from tests.e2e.cli.traffic import Regions, Traffic
from tests.support.clients import batch, bodies, dead_letter_to, deaths, flagged, persistent, pump, take
from tests.support.load import bulky, flood, number_of
from tests.support.proton import Client
from tests.support.waiting import wait_until

CAREFUL = {
    "x-dead-letter-exchange": "morgue",
    "x-dead-letter-strategy": "at-least-once",
    "x-overflow": "reject-publish",
}


def state(node):
    return node.api.get("/api/retirement")


@pytest.fixture
def pair(mesh):
    """Not started yet."""
    heir, old = mesh.node("heir"), mesh.node("old")
    old.add_upstream(heir)
    for node in (heir, old):
        node.add_queue("jobs")
    return old, heir


def test_a_region_retires_under_traffic_once_its_heir_has_agreed(cli, tmp_path):
    with Regions(cli, tmp_path) as mesh:
        eu, us = mesh.init("eu", "us")
        channels = [mesh.channel(each) for each in (eu, us)]
        for channel in channels:
            channel.queue_declare("dead", durable=True)
        channels[0].basic_publish("", "dead", b"letter", persistent())
        with closing(Traffic([eu, us])) as traffic:
            traffic.wait_for_more(eu)
            refusal = cli("retire", "--to=us", "--json", at=eu)
            assert (refusal.status, refusal.json["problems"]) == (
                6,
                ["us has not agreed; its administrator must run `meshbroker inherit eu`"],
            )
            traffic.wait_for_more(eu)
            assert cli("inherit", "eu", at=us).text == "eu may retire to this node\n"
            assert "eu has retired" in cli("retire", "--to=us", at=eu).text
            for flags in ([], ["--mesh"]):
                assert b"eu has retired to us, and can be stopped" in cli("status", *flags, at=eu).data
            eu.stop()
            wait_until(lambda: cli("forget", "eu", at=us).status == 0, "us to notice the stop")
            assert cli("status", at=us).status == 0
            traffic.wait_for_more(us)
            assert traffic.finish() == []
        assert take(channels[1], "dead").body == b"letter"


def test_every_kind_of_message_arrives_and_no_buffer_stays(cli, mesh, pair):
    old, heir = pair
    old.config["upstreams"][0]["exchanges"] = ["amq.fanout"]
    for node in pair:
        node.add_queue("careful", arguments=CAREFUL)
        short = {"x-max-length": 1, "x-overflow": "reject-publish"}  # so that copies wait upstream
        node.add_queue("due", arguments=short if node is old else {})
        node.add("exchanges", name="later", type="x-delayed-message", arguments={"x-delayed-type": "fanout"})
        node.add("bindings", source="later", queue="due")
    old.add("bindings", source="amq.fanout", queue="due")
    mesh.start()
    old.publish("jobs", [b"tried"])
    channel = old.channel()
    channel.basic_nack(take(channel, "jobs").method.delivery_tag)
    old.publish("careful", [b"letter"])
    channel.basic_reject(take(channel, "careful").method.delivery_tag, requeue=False)
    old.publish("jobs", [b"large" * 400_000])
    old.publish("", [b"delayed"], exchange="later", properties=persistent(headers={"x-delay": 3_600_000}))
    heir.publish("", batch("copy", 4), exchange="amq.fanout")
    with Client(old.port) as client:
        client.sender("jobs").send(Message(body={"a": 1}, id=7, durable=True))
    assert [each["name"] for each in heir.api.get("/api/mesh")["buffers"]] == ["amq.link.old"]

    assert cli("retire", "--to=heir", "--json", at=old).json["stage"] == "retired"
    old.stop()
    assert "has retired" in cli("retire", "--to=heir", at=old.start()).text
    assert heir.api.get("/api/mesh")["buffers"] == []
    channel = heir.channel()
    first, second = take(channel, "jobs"), take(channel, "jobs")
    assert (flagged([first, second]), second.body) == ([b"tried"], b"large" * 400_000)
    with Client(heir.port) as client:
        assert client.receiver("jobs").get().body == {"a": 1}
    assert bodies(heir.drain("due")) == batch("copy", 4)
    assert heir.api.get("/api/exchanges/%2F/later")["messages_delayed"] == 1
    channel.exchange_declare("morgue", "fanout")
    heir.bind("due", "morgue")
    assert deaths(heir.collect("due", 1)[0]) == [("careful", "rejected", 1)]


def test_the_checks_name_each_problem_and_change_nothing(cli, mesh, pair):
    old, heir = pair
    old.add("policies", name="closed", pattern="^closed$", lend_to=["eu-*"])
    old.add("exchanges", name="closed", type="fanout")
    old.add("bindings", source="closed", queue="jobs")
    mesh.start()
    old.publish("", [b"private"], exchange="closed")
    old.publish(old.declare("short"), batch("m", 2))
    heir.declare("short", {"x-max-length": 1})
    old.declare(heir.declare("closed"))
    old.declare("own", dead_letter_to("jobs"))
    assert "no upstream named 'other'" in cli("retire", "--to=other", at=old).failure(5)
    assert sorted(cli("retire", "--to=heir", "--json", at=old).json["problems"]) == [
        "heir has no queue 'own' in vhost '/'",
        "queue 'short' in vhost '/' has too little room at heir",
        "the lend_to of queue 'closed' in vhost '/' does not allow heir",
    ]
    for queue in ("own", "short", "closed"):
        assert cli("queue", "delete", queue, at=old).text
    refusal = cli("retire", "--to=heir", at=old)
    assert (refusal.status, b"'jobs' in vhost '/' holds a message whose lend_to" in refusal.data) == (6, True)
    assert old.api.send("GET", "/ready").status == 200
    assert (bodies(old.drain("jobs")), heir.ready_count("jobs")) == ([b"private"], 0)


def test_workers_finish_first_then_publishers_are_blocked_until_it_is_undone(cli, mesh, pair):
    old, heir = pair
    mesh.start()
    worker = old.worker("jobs", stuck=True)
    old.publish("jobs", [b"held", b"waiting"])
    worker.wait_for(1)
    assert cli("retire", "--to=heir", "--timeout=0", "--json", at=old).json["stage"] == "draining"
    assert "is retiring" in cli("drain", "--undo", at=old).failure(1)
    old.publish("jobs", [b"result"])
    worker.ack_all()
    assert "has retired" in cli("retire", "--to=heir", at=old).text
    assert bodies(heir.drain("jobs")) == [b"waiting", b"result"]

    assert "retiring" in cli("publish", "jobs", "refused", at=old).failure(1)
    late, reasons = old.channel(), []
    late.connection.add_on_connection_blocked_callback(lambda _, frame: reasons.append(frame.method.reason))
    late.basic_publish("", "jobs", b"late")
    wait_until(pump(late, lambda: reasons), "the block")
    assert reasons == ["retiring"]
    assert cli("retire", "--undo", at=old).text == "old is not retiring\n"
    wait_until(lambda: old.api.queue("jobs")["messages"] == 1, "the blocked publish")


def test_a_kill_of_either_end_during_the_handover_loses_and_repeats_nothing(cli, mesh, pair):
    old, heir = pair
    mesh.start()
    flood(old, "jobs", bulky(600))
    old.api.do("POST", "/api/retirement", {"to": "heir"})
    for victim, count in ((heir, 1), (old, 200)):
        wait_until(lambda count=count: heir.ready_count("jobs") >= count, "the handover to go on")
        victim.kill()
        victim.start()
    assert "has retired" in cli("retire", "--to=heir", at=old).text
    assert (state(old)["messages"], state(old)["waiting_for"]) == (0, [])
    assert [number_of(each) for each in heir.worker("jobs", prefetch=100).finish(600)] == list(range(600))
    assert heir.ready_count("jobs") == 0


def begin_while_a_worker_holds_one(cli, old, heir):
    """Returns the worker, whose ack lets the handover start."""
    worker = old.worker("jobs", stuck=True)
    old.publish("jobs", [b"held"])
    worker.wait_for(1)
    assert cli("retire", "--to", heir, "--timeout=0", "--json", at=old).json["stage"] == "draining"
    return worker


def test_what_was_in_transfer_to_a_dead_heir_goes_to_no_node_that_it_bars(cli, mesh, pair):
    old, heir = pair
    far = mesh.node("far")
    far.add_queue("jobs")
    old.add_upstream(far)
    old.add("policies", name="closed", pattern="^closed$", lend_to=["heir"])
    old.add("exchanges", name="closed", type="fanout")
    old.add("bindings", source="closed", queue="jobs")
    mesh.start()
    worker = begin_while_a_worker_holds_one(cli, old, "heir")
    old.publish("", [b"private"], exchange="closed")
    heir.kill()
    worker.ack_all()
    wait_until(lambda: state(old)["in_transfer"], "the handover to start")
    assert "still has 1 message in transfer" in cli("retire", "--undo", at=old).text
    wait_until(lambda: cli("forget", "heir", at=old).status == 0, "the cut")
    assert cli("retire", "--to=far", "--json", at=old).json["problems"] == [
        "queue 'amq.link.(transfer)' in vhost '/' holds a message whose lend_to does not allow far"
    ]
    assert far.ready_count("jobs") == 0
    assert bodies(heir.start().collect("jobs", 1)) == [b"private"]


def test_a_restored_backup_does_not_take_up_a_retirement_that_was_undone(cli, mesh, pair, tmp_path):
    old, _ = pair
    mesh.start()
    begin_while_a_worker_holds_one(cli, old, "heir")
    (tmp_path / "backup").write_bytes(old.api.send("GET", "/api/backup").body)
    assert cli("retire", "--undo", at=old).text
    old.stop()
    assert "it was retiring to heir" in cli("restore", tmp_path / "backup", at=old).text
    assert (state(old.start())["stage"], bodies(old.drain("jobs"))) == ("serving", [b"held"])


def test_a_pause_outlasts_a_retirement_that_is_undone(cli, mesh, pair):
    old, _ = pair
    old.add_upstream(mesh.node("other"))
    mesh.start()
    old.api.do("POST", "/api/links/%2F/other/pause")
    assert "has retired" in cli("retire", "--to=heir", at=old).text
    assert cli("retire", "--undo", at=old).text
    assert states(old, "links")["other"] == "paused"


def test_an_heir_that_would_route_delayed_messages_otherwise_is_refused(cli, mesh, pair):
    old, heir = pair
    for node, kind in ((old, "fanout"), (heir, "direct")):
        node.add("exchanges", name="later", type="x-delayed-message", arguments={"x-delayed-type": kind})
        node.add("bindings", source="later", queue="jobs")
    mesh.start()
    old.publish("key", [b"delayed"], exchange="later", properties=persistent(headers={"x-delay": 3_600_000}))
    assert cli("retire", "--to=heir", "--json", at=old).json["problems"] == [
        "exchange 'later' in vhost '/' does not route as 'fanout' at heir, for the delayed messages"
    ]


def test_so_is_one_whose_binding_has_other_arguments(cli, mesh, pair):
    old, _ = pair
    for node in pair:
        node.add("exchanges", name="later", type="x-delayed-message", arguments={"x-delayed-type": "headers"})
        node.add("bindings", source="later", queue="jobs", arguments={"for": node.name})
    mesh.start()
    headers = {"x-delay": 3_600_000, "for": "old"}
    old.publish("", [b"delayed"], exchange="later", properties=persistent(headers=headers))
    [problem] = cli("retire", "--to=heir", "--json", at=old).json["problems"]
    assert "does not bind 'jobs'" in problem


def test_a_durable_queue_from_after_the_checks_needs_a_durable_one_too(cli, mesh, pair):
    old, heir = pair
    mesh.start()
    worker = begin_while_a_worker_holds_one(cli, old, "heir")
    old.publish(old.declare("late"), [b"kept"])
    channel = heir.channel()
    channel.queue_declare("late")
    worker.ack_all()
    obstacle = "the heir: queue 'late' in vhost '/' is not durable at heir"
    wait_until(lambda: obstacle in state(old)["waiting_for"], "the heir to refuse")
    channel.queue_delete("late")
    heir.declare("late")
    assert "has retired" in cli("retire", "--to=heir", at=old).text
    assert bodies(heir.drain("late")) == [b"kept"]
