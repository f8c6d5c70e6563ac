"""What a node's HTTP API says of RabbitMQ as its upstream."""

from tests.support.api import path
from tests.support.rabbitmq import shares_rabbitmq
from tests.support.waiting import wait_until

pytestmark = shares_rabbitmq


def test_rabbitmqs_backlog_is_counted_past_missing_queues_and_none_is_taken(mesh, rabbit):
    depths = {"a": 3, "b": 0, "c": 0, "d": 1, "e": 0, "f": 2}
    node = mesh.node("node", federated=depths).serve_http()
    node.add_upstream(rabbit)
    for queue, depth in depths.items():
        if depth:
            rabbit.declare(queue)
            rabbit.publish(queue, [b""] * depth)
    mesh.start()
    assert {each["name"]: each["messages_upstream"] for each in node.api.get("/api/queues")} == depths
    assert any(
        "has no such queue" in line["text"] for line in node.api.get(path("explain", "/", "b"))["lines"]
    )
    [link] = node.api.get("/api/mesh")["links"]
    assert (link["kind"], link["state"], link["borrowed"]) == ("rabbitmq", "up", 0)
    assert link["round_trip_ms"] > 0
    assert (rabbit.ready_count("a"), rabbit.consumer_count("a"), rabbit.has_queue("b")) == (3, 0, False)


def test_explain_does_not_take_the_link_for_one_of_rabbitmqs_own_consumers(mesh, rabbit):
    node = mesh.node("node", federated=["jobs"]).serve_http()
    node.add_upstream(rabbit)
    rabbit.declare("jobs")
    mesh.start()
    node.worker("jobs")
    wait_until(lambda: rabbit.consumer_count("jobs") == 1, "the link to consume")

    def says(text):
        return any(
            line["text"].endswith(text) for line in node.api.get(path("explain", "/", "jobs"))["lines"]
        )

    wait_until(lambda: says("(priority 0) has no messages ready"), "no word of a consumer")
    rabbit.channel().basic_consume("jobs", lambda *delivery: None)
    wait_until(lambda: says("serves its own 1 consumer first"), "RabbitMQ's own consumer")


def test_explain_says_that_rabbitmq_lends_nothing_for_a_selector(mesh, rabbit):
    node = mesh.node("node", federated=["jobs"]).serve_http()
    node.add_upstream(rabbit)
    rabbit.declare("jobs")
    rabbit.publish("jobs", [b""])
    mesh.start()
    node.worker("jobs", arguments={"x-selector": "colour = 'red'"})

    def problems():
        lines = node.api.get(path("explain", "/", "jobs"))["lines"]
        return [line["text"] for line in lines if line["level"] == "problem"]

    wait_until(lambda: any("cannot apply a selector" in text for text in problems()), "the problem")
