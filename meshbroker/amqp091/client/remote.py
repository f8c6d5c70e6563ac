"""A route's reader and writer over AMQP 0-9-1."""

from collections.abc import Callable

from meshbroker.amqp091.client.channel import Channels, round_trip
from meshbroker.amqp091.client.connection import ClientConnection
from meshbroker.amqp091.client.intake import Delivery, Intake
from meshbroker.amqp091.client.sender import Sender
from meshbroker.broker.base.message import Message, address_of
from meshbroker.dialing.reader import Reader, Recipient
from meshbroker.dialing.remote import Remote
from meshbroker.dialing.standoff import Standoff
from meshbroker.dialing.writer import Author, Writer
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.values.errors import Code


class ChannelRemote(Remote):
    def __init__(self, connection: ClientConnection) -> None:
        super().__init__()
        self._connection = connection
        connection.on_method = self._on_method

    def reader(self, queue_name: str, tag: str, standoff: Standoff, recipient: Recipient) -> Reader:
        return _ChannelReader(self._connection.channels, queue_name, tag, standoff, recipient)

    def writer(self, exchange: str, key: str | None, author: Author) -> Writer:
        return _ChannelWriter(self._connection, exchange, key, author)

    def _on_method(self, method: m.Method) -> None:
        if isinstance(method, m.ConnectionBlocked):
            self.on_blocked(f"the other broker blocks publishers: {method.reason!r}")
        elif isinstance(method, m.ConnectionUnblocked):
            self.on_blocked("")


class _ChannelReader(Intake):
    def __init__(
        self, channels: Channels, queue_name: str, tag: str, standoff: Standoff, recipient: Recipient
    ) -> None:
        super().__init__(channels, queue_name, tag, standoff)
        self._recipient = recipient

    def close(self) -> None:
        self._recipient.voided()
        super().close()

    def counted(self, ready: int) -> None:
        self._recipient.counted(ready)

    def arrived(self, message: Message, delivery: Delivery) -> None:
        self._recipient.arrived(message, delivery)

    def passed_over(self, flaw: str) -> None:
        self._recipient.passed_over(flaw)

    def interrupted(self, code: int, text: str) -> None:
        self._recipient.interrupted(code, text)


class _ChannelWriter(Writer):
    def __init__(self, connection: ClientConnection, exchange: str, key: str | None, author: Author) -> None:
        self._connection = connection
        self._exchange = exchange
        self._author = author
        self._looking = True
        self._sender: Sender = Sender(connection, self._refused)
        look: m.Method = m.QueueDeclare(queue=key or "", passive=True, arguments={})
        if exchange:
            look = m.ExchangeDeclare(exchange=exchange, type="", passive=True, arguments={})
        self._sender.channel.call(look, self._ready)

    def _ready(self, reply: m.Method) -> None:
        self._looking = False
        self._author.ready()

    def _refused(self, code: int, text: str) -> None:
        if self._looking and code == Code.ACCESS_REFUSED:  # then a message tells if its destination is there
            self._sender = Sender(self._connection, self._author.refused)
            self._sender.channel.call(round_trip(), self._ready)
        else:
            self._author.refused(code, text)

    @property
    def unconfirmed(self) -> int:
        return self._sender.unconfirmed

    @property
    def unconfirmed_bytes(self) -> int:
        return self._sender.unconfirmed_bytes

    def publish(self, message: Message, key: str, done: Callable[[int, str], None]) -> None:
        self._sender.publish(message, address_of(self._exchange, key), True, lambda result: done(result, ""))

    def close(self) -> None:
        self._sender.close()
