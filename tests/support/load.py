"""A publisher that keeps many confirms in flight."""

import asyncio
import itertools

import aio_pika
from aio_pika.exceptions import AMQPError, ChannelInvalidStateError

from tests.support.waiting import TIMEOUT_S

IN_FLIGHT = 50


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
