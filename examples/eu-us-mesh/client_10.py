"""The demo's client for AMQP 1.0: ordinary Qpid Proton. Its calls block, which the story does not mind."""

from contextlib import suppress

from proton import Message, ProtonException, Timeout
from proton.utils import BlockingConnection, BlockingReceiver

POLL_S = 0.005


class Client:
    errors = (OSError, ProtonException)

    def __init__(self, queue: str, timeout_s: float) -> None:
        self._queue = queue
        self._timeout_s = timeout_s
        self._receiver: BlockingReceiver | None = None

    async def connect(self, url: str) -> None:
        self._connection = BlockingConnection(url, timeout=self._timeout_s, allowed_mechs="PLAIN")
        self._sender = self._connection.create_sender(self._queue)

    async def close(self) -> None:
        self._receiver = None
        with suppress(ProtonException):
            self._connection.close()

    async def publish(self, bodies: list[str]) -> None:
        for body in bodies:
            self._sender.send(Message(body, durable=True))

    async def start_consumer(self, prefetch: int) -> None:
        self._receiver = self._connection.create_receiver(self._queue, credit=prefetch)

    async def close_consumer(self) -> None:
        self._receiver.close()
        self._receiver = None

    def take(self) -> list[str]:
        """What has been received and accepted since the last call."""
        received = []
        with suppress(Timeout):
            while self._receiver:
                received.append(str(self._receiver.receive(POLL_S).body))
                self._receiver.accept()
        return received
