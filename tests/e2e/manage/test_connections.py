import pika
import pytest

from tests.support.api import path


def test_a_client_shows_with_its_channel_and_consumer_and_can_be_closed(api, node, queue):
    channel = node.channel(client_properties={"connection_name": queue})
    channel.basic_qos(prefetch_count=1)
    channel.basic_consume(queue, lambda *delivery: None, consumer_tag="mine")
    node.publish(queue, [b"1", b"2"])
    [connection] = [each for each in api.get("/api/connections") if each["user_provided_name"] == queue]
    name = connection["name"]
    assert name == f"127.0.0.1:{connection['peer_port']} -> 127.0.0.1:{node.port}"
    assert (connection["user"], connection["channels"], connection["ssl"]) == ("guest", 1, False)
    [listed] = api.get(path("connections", name, "channels"))
    assert (listed["prefetch_count"], listed["messages_unacknowledged"]) == (1, 1)
    [consumer] = api.get(path("consumers", "/"))
    assert (consumer["consumer_tag"], consumer["queue"]["name"]) == ("mine", queue)
    assert api.get(path("channels", listed["name"]))["consumer_details"] == [consumer]
    assert api.queue(queue)["consumer_details"] == [consumer]
    verdict = api.get(path("explain", "/", queue))["verdict"]
    assert verdict == "The next message waits until a local consumer has room for it."

    assert api.send("DELETE", path("connections", name), X_Reason="enough").status == 204
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match=r"320.*enough"):
        channel.start_consuming()
    assert api.send("GET", path("connections", name)).status == 404
    assert node.ready_count(queue) == 2
