"""Direct reply-to: answers reach the asking channel without a queue."""

import pika
import pytest

from tests.support.clients import bodies, consume, pump, refused, round_trip
from tests.support.waiting import wait_until

REPLY_TO = "amq.rabbitmq.reply-to"


def ask(node, channel, queue):
    """Send a request, and return the address that its server sees."""
    channel.basic_publish("", queue, b"question", pika.BasicProperties(reply_to=REPLY_TO))
    (request,) = node.collect(queue, 1)
    return request.properties.reply_to


def test_each_channel_gets_its_own_replies(node, channel, queue):
    channels = [channel, channel.connection.channel()]
    replies = [consume(each, REPLY_TO, auto_ack=True) for each in channels]
    addresses = [ask(node, each, queue) for each in channels]
    for address in addresses:
        assert address.startswith(f"{REPLY_TO}.")
        node.publish(address, [address.encode()], properties=pika.BasicProperties(correlation_id="7"))
    wait_until(pump(channel, lambda: all(replies)), "the replies")
    assert [bodies(each) for each in replies] == [[address.encode()] for address in addresses]
    assert replies[0][0].properties.correlation_id == "7"


def test_a_channel_may_consume_and_cancel_for_each_request(node, channel, queue):
    channel.queue_declare(REPLY_TO, passive=True)
    for body in (b"first", b"second"):
        replies = consume(channel, REPLY_TO, auto_ack=True, consumer_tag="mine")
        node.publish(ask(node, channel, queue), [body])
        assert bodies(wait_until(pump(channel, replies.copy), "a reply")) == [body]
        channel.basic_cancel("mine")


def test_a_server_can_tell_whether_the_asker_is_still_there(node, channel, queue):
    consume(channel, REPLY_TO, auto_ack=True)
    address = ask(node, channel, queue)
    assert node.consumer_count(address) == 1
    channel.close()
    node.publish(address, [b"dropped"])
    assert not node.has_queue(address) or node.consumer_count(address) == 0


MISUSES = {
    "acks": lambda channel: consume(channel, REPLY_TO),
    "two consumers": lambda channel: [consume(channel, REPLY_TO, auto_ack=True) for _ in range(2)],
    "no consumer": lambda channel: channel.basic_publish(
        "", "", b"", pika.BasicProperties(reply_to=REPLY_TO)
    ),
}


@pytest.mark.parametrize("misuse", MISUSES.values(), ids=MISUSES)
def test_a_misuse_is_refused_with_406(channel, misuse):
    with refused(406):
        misuse(channel)
        round_trip(channel)
