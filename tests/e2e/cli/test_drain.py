from contextlib import closing

import pytest

from tests.e2e.cli.traffic import Regions, Traffic
from tests.support.clients import batch, bodies, consume, pump
from tests.support.proton import Client
from tests.support.waiting import wait_until


def readiness(node):
    reply = node.api.send("GET", "/ready", Authorization=None)
    return reply.status, reply.json["status"]


@pytest.fixture
def pair(mesh):
    here, there = (mesh.node(name, federated=["jobs"]) for name in ("here", "there"))
    here.add_upstream(there)
    there.add_upstream(here)
    mesh.start()
    return here, there


def test_a_drained_node_lends_its_work_and_waits_for_consumers_of_both_protocols(cli, pair):
    here, there = pair
    sent = batch("job", 6)
    old = here.worker("jobs", stuck=True)
    with Client(here.port) as client:
        new = client.receiver("jobs")
        here.publish("jobs", sent)
        held = new.get()
        waiting = cli("drain", "--timeout=0", "--json", at=here)
        assert (waiting.status, waiting.json["queues"]) == (6, [{"vhost": "/", "name": "jobs", "unacked": 2}])
        assert readiness(here) == (503, "draining")

        new.flow(5)
        held.settle()
        old.ack_all()
        assert here.drain("jobs") == []
        far = there.worker("jobs", prefetch=4, stuck=True)
        assert far.wait_for(4) == sent[2:]
        assert "here is drained" in cli("drain", at=here).text  # loans outlast a restart
        assert (old.bodies, new.drain()) == (sent[:1], [])

        far.ack_all()
        far.close()
        there.publish("jobs", [b"theirs"])
        assert here.drain("jobs") == []
        assert cli("drain", "--undo", "--json", at=here).json["draining"] is False
        assert old.wait_for(2)[1] == b"theirs"
        assert readiness(here) == (200, "ok")


def test_a_single_active_consumer_finishes_before_another_region_begins(cli, mesh):
    here, there = mesh.node("here"), mesh.node("there")
    for node in (here, there):
        node.add_queue("jobs", federated=True, arguments={"x-single-active-consumer": True})
    there.add_upstream(here)
    mesh.start()
    near, far = here.worker("jobs", stuck=True), there.worker("jobs")
    here.wait_demand(there, "jobs")
    here.publish("jobs", [b"first", b"second"])
    assert cli("drain", "--timeout=0", at=here).status == 6
    assert here.ready_count("jobs") == 1
    near.ack_all()
    assert (far.wait_for(1), near.bodies) == ([b"second"], [b"first"])


def test_a_drain_holds_back_a_push_route_and_new_queues_but_not_replies(cli, mesh):
    target, here = mesh.node("target"), mesh.node("here")
    target.add_queue("out")
    here.add_queue("out")
    here.add("routes", name="r", url=target.url, queue="out", direction="push", to_queue="out")
    mesh.start()
    here.publish("out", [b"before"])
    target.wait_ready_count("out", 1)
    assert cli("drain", at=here).text
    here.publish("out", [b"during"])
    here.publish(here.declare("new"), [b"new"])
    channel = here.channel()
    private = channel.queue_declare("", exclusive=True).method.queue
    replies = consume(channel, private)
    here.publish(private, [b"reply"])
    wait_until(pump(channel, lambda: replies), "the reply")
    assert (here.ready_count("out"), here.drain("new")) == (1, [])
    assert cli("drain", "--json", at=here).json["drained"]
    assert cli("drain", "--undo", at=here).text
    assert bodies(target.collect("out", 2)) == [b"before", b"during"]


def test_a_rolling_upgrade_under_traffic_repeats_no_task(cli, tmp_path):
    with Regions(cli, tmp_path) as mesh:
        regions = mesh.init("eu", "us", "asia")
        with closing(Traffic(regions)) as traffic:
            for region in regions:
                traffic.wait_for_more(region)
                assert "is drained" in cli("drain", at=region).text
                region.stop()
                region.launch()
                for each in regions:
                    wait_until(
                        lambda each=each: cli("status", at=each).status == 0, f"{each.name} to be well"
                    )
                traffic.wait_for_more(region)
            assert traffic.finish() == []
