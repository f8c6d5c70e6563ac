"""A channel's transaction."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from meshbroker.broker.base.message import Entry, Message
from meshbroker.broker.routing.exchange import Destination, Pending
from meshbroker.operations.transaction import Transaction
from meshbroker.wire.amqp091 import methods as m

if TYPE_CHECKING:
    from meshbroker.amqp091.server.channel import Channel


class ChannelTransaction(Transaction):
    def __init__(self, channel: "Channel") -> None:
        super().__init__(channel.connection, channel.publishing.publisher, channel.retry)
        self._channel = channel

    def serve_commit(self) -> None:
        channel = self._channel
        if self.prepare():
            self.commit(lambda ticket: channel.reply(m.TxCommitOk(), False, ticket))
        else:
            channel.postpone(m.TxCommit())

    def place(self, message: Message, destinations: list[Destination], flags: int) -> int:
        return self._channel.publishing.place(message, destinations, flags)

    def send_reply(self, message: Message, flags: int, then: Callable[[bool], None]) -> None:
        self._channel.publishing.send_reply(message, flags, then)

    def apply(self, tag: int, entry: Entry, outcome: int) -> None:
        self._channel.consuming.apply(entry, outcome)

    def reopen(self, deliveries: list[tuple[int, Entry]]) -> None:
        self._channel.consuming.reopen(dict(deliveries))

    def wait_for(self, pending: Pending, then: Callable[[], None]) -> None:
        self._channel.wait_for(pending, then, 0)
