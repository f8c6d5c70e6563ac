"""What an operator sees of AMQP 1.0 clients."""

import json

import pytest
from proton import symbol

from tests.e2e.cli.conftest import ask, cli, plain_environment  # noqa: F401
from tests.support.api import path
from tests.support.proton import COPY, DURABLE, MODIFIED, ended


def test_a_client_shows_with_its_session_and_receiver_and_can_be_closed(node, connect, queue):
    api, client = node.api, connect(node, container=queue, properties={symbol("connection_name"): "mine"})
    client.sender(queue).put(1, 2)
    client.receiver(queue, name="taker").get()
    client.receiver(queue, **COPY)
    [connection] = [each for each in api.get("/api/connections") if each.get("container_id") == queue]
    assert (connection["protocol"], connection["user"], connection["channels"]) == ("AMQP 1-0", "guest", 1)
    assert (connection["user_provided_name"], connection["auth_mechanism"]) == ("mine", "PLAIN")
    [session] = api.get(path("connections", connection["name"], "channels"))
    assert (session["consumer_count"], session["messages_unacknowledged"]) == (1, 1)
    shown = api.queue(queue)
    assert (shown["messages_ready"], shown["messages_unacknowledged"], shown["consumers"]) == (1, 1, 1)
    [consumer] = shown["consumer_details"]
    assert (consumer["consumer_tag"], consumer["ack_required"]) == ("taker", True)
    assert api.get(path("channels", session["name"]))["consumer_details"] == [consumer]
    verdict = api.get(path("explain", "/", queue))["verdict"]
    assert verdict == "The next message waits until a local consumer has room for it."

    assert api.send("DELETE", path("connections", connection["name"]), X_Reason="enough").status == 204
    with ended("amqp:connection:forced", "enough", scope="connection"):
        client.wait_end()
    assert node.ready_count(queue) == 2


def test_every_view_answers_while_each_kind_of_link_is_attached(node, connect, name):
    odd = {symbol("list"): [1, b"\xff"], symbol("map"): {1: float("nan")}, symbol("none"): None}
    client = connect(node, properties=odd)
    client.receiver(name, 1, capabilities=["topic"], selector="n = 1", **DURABLE)
    client.receiver(None, 1, dynamic=True)
    client.sender(None).put("late", address=name, annotations={symbol("x-opt-delivery-delay"): 3_600_000})
    client.sender(name).send(body="open", transaction=client.coordinator().declare())
    for view in ("overview", "connections", "channels", "consumers", "queues", "bindings", "definitions"):
        reply = node.api.send("GET", path(view))
        assert reply.status == 200
        json.loads(reply.body, parse_constant=pytest.fail)  # a browser reads no NaN
    assert node.api.metrics()


def test_a_message_can_be_read_and_published_over_http(node, client, queue):
    client.sender(queue).put("text", id="id", properties={"n": 1}, durable=True)
    receiver = client.receiver(queue)
    first = receiver.get().settle(MODIFIED, annotations={symbol("x-why"): "busy"})
    client.sync()
    [shown] = node.api.messages(queue)
    assert (shown["payload"], shown["properties"]["message_id"]) == ("text", "id")
    assert shown["properties"]["headers"] == {"n": 1, "x-why": "busy"}
    node.api.publish(queue, "posted")
    again, posted = receiver.take(2)
    assert (again.bare, posted.body) == (first.bare, b"posted")


def test_commands_list_explain_and_close(ask, node, connect, queue):  # noqa: F811
    client = connect(node, properties={symbol("connection_name"): queue})
    client.sender(queue).put("unwanted")
    receiver = client.receiver(queue, 1, selector="n = 1")
    client.sync()
    peer = f"127.0.0.1:{client.socket.getsockname()[1]}"
    [line] = [line for line in ask("connection", "list").text.splitlines() if queue in line]
    assert peer in line
    assert "selector" in ask("explain", queue).data.decode()
    assert ask("connection", "close", peer).status == 0
    with ended("amqp:connection:forced", scope="connection"):
        receiver.wait_end()
