"""Delayed messages wait once, at their publisher's node, and then reach other regions."""

import time

from tests.support.clients import batch, persistent
from tests.support.node import amqp_url
from tests.support.waiting import wait_until

DELAYED = {"type": "x-delayed-message", "arguments": {"x-delayed-type": "topic"}}


def region(mesh, name):
    """The federated queue "jobs" and the plain one "audit" are bound to the delayed exchange "later"."""
    node = mesh.node(name, federated=["jobs"]).serve_http()
    node.add("exchanges", name="later", federated=True, **DELAYED)
    node.add_queue("audit", federated=False)
    for queue in ("jobs", "audit"):
        node.add("bindings", source="later", queue=queue, routing_key="#")
    return node


def publish(node, body, delay_ms, exchange="later", key="job"):
    node.publish(key, [body], exchange=exchange, properties=persistent(headers={"x-delay": delay_ms}))


def waiting(node):
    return node.api.get("/api/exchanges/%2F/later")["messages_delayed"]


def test_workers_in_two_other_regions_get_each_message_when_due_though_its_home_crashed(mesh):
    home, relay, far = (region(mesh, name) for name in ("home", "relay", "far"))
    mesh.link(relay, home, max_hops=2, exchanges=["later"])
    mesh.link(far, relay, max_hops=2, exchanges=["later"])
    mesh.start()
    far.bind("audit", "later", "job")  # it answers once the bindings are in force upstream
    audits = [node.worker("audit") for node in (relay, far)]
    workers = [node.worker("jobs") for node in (relay, far)]
    home.wait_demand(relay, "jobs")
    sent, began = batch("job", 4), time.monotonic()
    for body, delay_ms in zip(sent, [2500, 2000, 2000, 1500], strict=True):
        publish(home, body, delay_ms)
    publish(home, b"tomorrow", 86_400_000)
    home.kill()
    home.start()
    audits[0].wait_for(1)
    assert time.monotonic() - began >= 1.5
    for audit in audits:
        assert audit.wait_for(4) == [sent[3], sent[1], sent[2], sent[0]]
        assert [each.properties.headers["x-delay"] for each in audit.received] == [-1500, -2000, -2000, -2500]
    wait_until(lambda: sum(len(each.acked) for each in workers) >= 4, "the jobs to be done")
    assert sorted(workers[0].bodies + workers[1].bodies) == sent
    assert [waiting(node) for node in (home, relay, far)] == [1, 0, 0]


def test_a_copy_that_another_exchange_leads_to_a_delayed_one_waits_only_if_its_original_does_not(mesh):
    home, borrower = region(mesh, "home"), region(mesh, "borrower")
    for node, key in ((home, "both"), (borrower, "#")):
        node.add("exchanges", name="front", type="topic", federated=True)
        node.add("bindings", source="front", exchange="later", routing_key=key)
    mesh.link(borrower, home, exchanges=["front", "later"])
    mesh.start()
    borrower.bind("audit", "front", "#")
    for key in ("both", "there"):
        publish(home, b"", 60_000, "front", key)
    borrower.wait_ready_count("audit", 2)
    assert (waiting(home), waiting(borrower)) == (1, 1)


def test_a_full_buffer_makes_due_messages_wait_for_the_borrower(mesh):
    home, borrower = region(mesh, "home"), region(mesh, "borrower")
    home.config["limits"] = {"buffer_bytes": 2000}
    mesh.link(borrower, home, exchanges=["front", "later"])
    mesh.start()
    borrower.bind("audit", "later", "job")
    borrower.stop()
    sent = [body + bytes(1000) for body in batch("job", 3)]
    for body in sent:
        publish(home, body, 1)
    wait_until(lambda: home.api.get("/api/exchanges/%2F/later")["delay_obstacle"], "the buffer to be full")
    assert borrower.start().worker("audit").wait_for(3) == sent


def test_what_a_route_pulls_into_a_delayed_exchange_waits_there(mesh):
    source, target = mesh.node("source"), region(mesh, "target")
    source.add_queue("out")
    target.add(
        "routes", name="in", direction="pull", url=amqp_url(source.port), queue="out", to_exchange="later"
    )
    mesh.start()
    publish(source, b"", 60_000, "", "out")
    wait_until(lambda: waiting(target) == 1, "the message to be pulled")
    assert target.ready_count("audit") == 0
