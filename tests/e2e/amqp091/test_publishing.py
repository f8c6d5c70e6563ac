"""Content, returns and publisher confirms."""

import asyncio
import random

import aio_pika
import pytest
from pamqp.commands import Basic, Confirm

from tests.support import raw
from tests.support.clients import batch, bodies

FULL_FRAME = raw.FRAME_MAX - raw.FRAME_OVERHEAD


@pytest.mark.parametrize("size", [0, 1, FULL_FRAME, FULL_FRAME + 1, 3 * 2**20])
def test_a_body_of_any_size_arrives_whole(node, queue, size):
    body = random.Random(size).randbytes(size)
    node.publish(queue, [body])
    assert node.worker(queue).wait_for(1) == [body]


def test_properties_arrive_byte_for_byte(node, queue):
    client = node.raw().open()
    client.publish(queue, b"hello", raw.DELICATE_PROPERTIES)
    client.call(Basic.Get(queue=queue), Basic.GetOk)
    assert client.receive_content() == (raw.DELICATE_PROPERTIES, [b"hello"])


def test_an_unroutable_mandatory_message_is_returned_and_then_confirmed(node, name):
    client = node.raw().open()
    client.call(Confirm.Select(), Confirm.SelectOk)
    client.publish(name, b"lost", raw.PERSISTENT_PROPERTIES, mandatory=True)
    returned = client.expect(Basic.Return)
    assert (returned.reply_code, returned.reply_text, returned.routing_key) == (312, "NO_ROUTE", name)
    assert client.receive_content() == (raw.PERSISTENT_PROPERTIES, [b"lost"])
    assert client.expect(Basic.Ack).delivery_tag == 1


def test_each_publish_after_confirm_select_is_confirmed_exactly_once(node, queue):
    client = node.raw().open()
    client.publish(queue, b"before confirms")
    client.call(Confirm.Select(), Confirm.SelectOk)
    for _ in range(50):
        client.publish(queue, b"stored", raw.PERSISTENT_PROPERTIES, mandatory=True)
        client.publish(queue, b"transient")
        client.publish(f"{queue}-missing", b"dropped")
    pending = set(range(1, 151))
    while pending:
        ack = client.expect(Basic.Ack)
        pending.remove(ack.delivery_tag)
        if ack.multiple:
            pending -= set(range(ack.delivery_tag))
    client.call(Basic.Qos(), Basic.QosOk)
    assert bodies(node.drain(queue)) == [b"before confirms", *[b"stored", b"transient"] * 50]


def test_aio_pika_publishes_with_confirms_and_consumes_in_order(node, name):
    sent = batch("order", 200)

    async def run():
        received = []
        async with asyncio.timeout(20), await aio_pika.connect(node.url) as connection:
            channel = await connection.channel()
            await channel.set_qos(prefetch_count=10)
            exchange = await channel.declare_exchange(name, "topic", durable=True)
            queue = await channel.declare_queue(name, durable=True)
            await queue.bind(exchange, "orders.*")
            messages = [aio_pika.Message(body, delivery_mode=2) for body in sent]
            await asyncio.gather(*(exchange.publish(message, "orders.new") for message in messages))
            async with queue.iterator() as deliveries:
                async for delivery in deliveries:
                    await delivery.ack()
                    received.append(delivery.body)
                    if len(received) == len(sent):
                        break
        return received

    assert asyncio.run(run()) == sent
    assert node.ready_count(name) == 0


def test_aio_pika_matches_a_return_to_its_publish(node, name):
    async def run():
        async with asyncio.timeout(20), await aio_pika.connect(node.url) as connection:
            channel = await connection.channel(on_return_raises=True)
            with pytest.raises(aio_pika.exceptions.PublishError, match="NO_ROUTE"):
                await channel.default_exchange.publish(aio_pika.Message(b"lost"), name)

    asyncio.run(run())
