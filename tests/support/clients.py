"""Small helpers around pika's blocking client."""

from contextlib import contextmanager, suppress
from typing import NamedTuple

import pika
import pytest
from pika.exceptions import AMQPError, ChannelClosedByBroker

from tests.support.ports import HOST

PERSISTENT = pika.BasicProperties(delivery_mode=2)


class Delivery(NamedTuple):
    method: pika.spec.Basic.Deliver | pika.spec.Basic.GetOk
    properties: pika.BasicProperties
    body: bytes


def connect(port, **parameters):
    # A blocking connection sends no heartbeats while the test is busy elsewhere.
    return pika.BlockingConnection(pika.ConnectionParameters(HOST, port, heartbeat=0, **parameters))


def close_quietly(connection):
    """Close a connection whose node may be gone."""
    with suppress(AMQPError):
        connection.close()


def persistent(**properties):
    return pika.BasicProperties(delivery_mode=2, **properties)


def dead_letter_to(queue):
    """The arguments of a queue whose dead letters go straight to this one."""
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}


def deaths(delivery):
    """Its x-death, the latest first, as (queue, reason, count)."""
    return [
        (death["queue"], death["reason"], death["count"]) for death in delivery.properties.headers["x-death"]
    ]


def delivery_count(delivery):
    return (delivery.properties.headers or {}).get("x-delivery-count", 0)


def batch(label, count):
    """Distinct bodies, which sort in their own order."""
    return [f"{label}-{number:05}".encode() for number in range(count)]


def bodies(deliveries):
    return [delivery.body for delivery in deliveries]


def flagged(deliveries):
    """The bodies that came flagged redelivered."""
    return [delivery.body for delivery in deliveries if delivery.method.redelivered]


def take(channel, queue):
    """Get one message and leave it unacked."""
    delivery = Delivery(*channel.basic_get(queue))
    assert delivery.method, f"queue {queue!r} is empty"
    return delivery


def consume(channel, queue, **options):
    """Start a consumer that never acks, and return the list that `pump` fills for it."""
    received = []
    channel.basic_consume(queue, lambda _, *delivery: received.append(Delivery(*delivery)), **options)
    return received


def pump(channel, condition):
    """Run the channel's callbacks; meant as the condition of `wait_until` or `stays_true`."""

    def pumped():
        channel.connection.process_data_events()
        return condition()

    return pumped


def round_trip(channel):
    """Return once the node has handled all that was sent on the channel."""
    channel.exchange_declare("amq.direct", passive=True)


def exists(passive_declare):
    try:
        passive_declare()
    except ChannelClosedByBroker as error:
        assert error.reply_code == 404
        return False
    return True


@contextmanager
def refused(code, text=""):
    """Expect the node to close the channel with this reply code."""
    with pytest.raises(ChannelClosedByBroker) as caught:
        yield
    assert caught.value.reply_code == code
    assert text in caught.value.reply_text
