"""Publishers that keep many confirms in flight."""

import asyncio
import itertools

import aio_pika
from aio_pika.exceptions import AMQPError, ChannelInvalidStateError
from pamqp.commands import Basic, Confirm

from tests.support.raw import FRAME_MAX, FRAME_OVERHEAD, PERSISTENT_PROPERTIES
from tests.support.waiting import TIMEOUT_S

IN_FLIGHT = 50


def bulky(count, size_bytes=16 << 10):
    """Distinct large bodies, made one at a time."""
    return (f"{number:07},".encode() * (size_bytes // 8) for number in range(count))


def number_of(body):
    """A bulky body's place in its series, once it is seen to be whole."""
    is_whole = body == body[:8] * (len(body) // 8)
    assert is_whole
    return int(body[:7])


def flood(node, queue, bodies, properties=PERSISTENT_PROPERTIES):
    """Publish without pausing, and then wait for every confirm."""
    client = node.raw().open()
    client.call(Confirm.Select(), Confirm.SelectOk)
    unconfirmed = set()
    for tag, body in enumerate(bodies, 1):
        client.publish(queue, body, properties, piece=FRAME_MAX - FRAME_OVERHEAD)
        unconfirmed.add(tag)
    while unconfirmed:
        ack = client.expect(Basic.Ack)
        unconfirmed.difference_update(range(ack.delivery_tag + 1) if ack.multiple else [ack.delivery_tag])
    client.close()


def publish_until_killed(node, queue, *, label, kill_when):
    """Publish persistent messages, kill the node once `kill_when(confirmed)`, and return those bodies."""
    confirmed = []
    numbers = itertools.count()

    async def publish(exchange):
        for number in numbers:
            body = f"{label}-{number:05}".encode()
            try:
                await exchange.publish(aio_pika.Message(body, delivery_mode=2), queue)
            except (AMQPError, ChannelInvalidStateError, ConnectionError):
                if node.is_running:
                    raise
                return
            confirmed.append(body)
            if node.is_running and kill_when(confirmed):
                node.kill()

    async def run():
        async with asyncio.timeout(TIMEOUT_S), await aio_pika.connect(node.url) as connection:
            channel = await connection.channel(publisher_confirms=True)
            await asyncio.gather(*(publish(channel.default_exchange) for _ in range(IN_FLIGHT)))

    asyncio.run(run())
    return confirmed
