"""The demo's client for AMQP 0-9-1: ordinary aio-pika."""

import aio_pika
from aio_pika.abc import AbstractIncomingMessage
from aio_pika.exceptions import AMQPError, ChannelInvalidStateError


class Client:
    errors = (OSError, AMQPError, ChannelInvalidStateError)

    def __init__(self, queue: str, timeout_s: float) -> None:
        self._queue = queue
        self._timeout_s = timeout_s
        self._received: list[str] = []

    async def connect(self, url: str) -> None:
        self._connection = await aio_pika.connect(url, timeout=self._timeout_s)

    async def close(self) -> None:
        await self._connection.close()

    async def publish(self, bodies: list[str]) -> None:
        async with self._connection.channel(publisher_confirms=True) as channel:
            for body in bodies:
                message = aio_pika.Message(body.encode(), delivery_mode=aio_pika.DeliveryMode.PERSISTENT)
                await channel.default_exchange.publish(message, self._queue, timeout=self._timeout_s)

    async def start_consumer(self, prefetch: int) -> None:
        self._channel = await self._connection.channel()
        await self._channel.set_qos(prefetch_count=prefetch)
        queue = await self._channel.declare_queue(self._queue, passive=True)
        if queue.declaration_result.consumer_count:
            raise ConnectionError(f"something else consumes {self._queue!r}; stop it first")
        await queue.consume(self._on_message)

    async def close_consumer(self) -> None:
        await self._channel.close()

    def take(self) -> list[str]:
        """What has been received and acked since the last call."""
        received, self._received = self._received, []
        return received

    async def _on_message(self, message: AbstractIncomingMessage) -> None:
        await message.ack()
        self._received.append(message.body.decode(errors="replace"))
