"""What a node's HTTP API says of RabbitMQ as its upstream."""

from tests.support.api import path
from tests.support.rabbitmq import shares_rabbitmq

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
