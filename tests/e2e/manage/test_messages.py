"""Publishing, peeking and taking."""

import pika
import pytest

from tests.support.api import path

PUBLISH = path("exchanges", "/", "amq.default", "publish")
PROPERTIES = {
    "content_type": "text/plain",
    "content_encoding": "utf-8",
    "headers": {"n": 1, "inner": {"list": ["a", True, None]}},
    "delivery_mode": 2,
    "priority": 3,
    "correlation_id": "c",
    "reply_to": "r",
    "expiration": "60000",
    "message_id": "m",
    "timestamp": 1700000000,
    "type": "t",
    "user_id": "guest",
    "app_id": "a",
}


def payloads(messages):
    return [each["payload"] for each in messages]


def test_every_property_survives_both_ways(api, node, queue):
    assert api.publish(queue, "é", **PROPERTIES)
    [delivery] = node.drain(queue)
    assert delivery.body == "é".encode()
    assert {key: getattr(delivery.properties, key) for key in PROPERTIES} == PROPERTIES
    node.publish(queue, [b"\xff\x00"], properties=pika.BasicProperties(**PROPERTIES))
    [seen] = api.messages(queue)
    assert (seen["properties"], seen["payload"], seen["payload_encoding"]) == (PROPERTIES, "/wA=", "base64")
    assert not api.publish("nowhere", "")


def test_a_peek_neither_flags_nor_reorders(api, node, name):
    node.declare(name, {"x-max-priority": 1})
    node.publish(name, [b"a", b"b", b"c"])
    channel = node.channel()
    channel.basic_reject(channel.basic_get(name)[0].delivery_tag)
    channel.close()
    api.publish(name, "urgent", priority=1)
    for ackmode in ("ack_requeue_true", "reject_requeue_true"):
        seen = api.messages(name, 3, ackmode, truncate=2)
        assert [(each["payload"], each["redelivered"], each["message_count"]) for each in seen] == [
            ("ur", False, 3),
            ("a", True, 2),
            ("b", False, 1),
        ]
    found = [(each.body, each.method.redelivered) for each in node.drain(name)]
    assert found == [(b"urgent", False), (b"a", True), (b"b", False), (b"c", False)]


def test_peeking_and_taking_reach_messages_that_have_left_memory(api, node, queue):
    node.publish(queue, [b"%03d" % index + bytes(50_000) for index in range(60)])
    expected = [f"{index:03}" for index in range(8)]
    assert payloads(api.messages(queue, 8, truncate=3)) == expected
    assert payloads(api.messages(queue, 8, "ack_requeue_false", truncate=3)) == expected
    assert node.ready_count(queue) == 52
    assert 8 <= len(api.messages(queue, 1000, truncate=0)) < 52  # an answer's size is bounded


def test_a_reject_dead_letters(api, node, queue):
    source = node.declare(f"{queue}.in", {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue})
    api.publish(source, "bad")
    assert payloads(api.messages(source, 5, "reject_requeue_false")) == ["bad"]
    assert api.messages(queue)[0]["properties"]["headers"]["x-death"][0]["reason"] == "rejected"


def test_a_publish_that_a_full_queue_refuses_is_an_error(api, node, name):
    node.declare(name, {"x-max-length": 0, "x-overflow": "reject-publish"})
    assert "full" in api.send("POST", PUBLISH, {"routing_key": name, "payload": ""}).reason
    assert any("length limit" in line["text"] for line in api.get(path("explain", "/", name))["lines"])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"payload": "x" * 100_001}, "limits.max_message_bytes"),
        ({"payload": "?", "payload_encoding": "base64"}, "not base64"),
        ({"payload": 5}, "payload must be a string"),
        ({"properties": {"priority": 256}}, "priority must be an integer from 0 to 255"),
        ({"properties": {"colour": "red"}}, "colour is not a property"),
        ({"properties": {"expiration": "soon"}}, "invalid expiration"),
        ({"properties": {"user_id": "someone"}}, "authenticated user was 'guest'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_message_is_refused_with_its_cause(api, node, queue, change, reason):
    assert reason in api.send("POST", PUBLISH, {"routing_key": queue, "payload": ""} | change).reason
    assert node.ready_count(queue) == 0


def test_only_strings_may_make_a_publish_large(api, queue):
    assert api.send("POST", PUBLISH, {"routing_key": queue, "payload": "", "x": [[]] * 80_000}).status == 413
    body = {"routing_key": queue, "payload": '"\\' * 40_000, "x": "[]," * 50_000}
    assert api.do("POST", PUBLISH, body)["routed"]
