"""A channel's transaction.

Replies to other nodes cannot be part of its commit. They go first, and the rest follows once they arrive.
"""

from functools import partial
from typing import TYPE_CHECKING

from meshbroker.broker.base.clock import Chore
from meshbroker.broker.base.message import Entry, Message
from meshbroker.broker.routing.exchange import REFUSED, Destination, Pending
from meshbroker.broker.storage.stored import ENTRY_BYTES
from meshbroker.broker.transactions import Staged, as_of_now
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.values.errors import Refusal

if TYPE_CHECKING:
    from meshbroker.amqp091.server.channel import Channel


class Transaction:
    def __init__(self, channel: "Channel") -> None:
        self._channel = channel
        self._staged = Staged(channel.vhost)
        self._replies: list[tuple[Message, int]] = []
        self._settlements: list[tuple[int, Entry, int]] = []
        self._size_bytes = 0
        self._open_replies = 0
        self._reply_refused = False
        self._go_on = Chore(channel.clock.soon, channel.retry)

    @property
    def settling(self) -> list[Entry]:
        return [entry for _, entry, _ in self._settlements]

    def publish(self, message: Message, queues: list[Destination], flags: int) -> None:
        connection = self._channel.connection
        size_bytes = message.size_bytes + ENTRY_BYTES + 8 * len(queues)
        self._size_bytes += size_bytes
        connection.uncommitted_bytes += size_bytes
        limit = connection.context.limits.memory_bytes
        if connection.uncommitted_bytes > limit:
            raise Refusal(
                f"this connection's uncommitted publishes are larger than limits.memory_bytes, {limit}"
            )
        if not queues and self._channel.publishing.publisher.is_reply(message):
            self._replies.append((message, flags))
        else:
            self._staged.add(message, queues, flags)

    def settle(self, tag: int, entry: Entry, outcome: int) -> None:
        self._settlements.append((tag, entry, outcome))

    def commit(self) -> None:
        channel = self._channel
        self._send_replies()
        if self._reply_refused:
            raise Refusal(
                "partial tx completion: a reply to another node was not accepted, so the rest is rolled back"
            )
        if self._open_replies:
            channel.postpone(m.TxCommit())
            return
        journal = channel.vhost.journal
        staged, settlements = self._staged, self._settlements
        self._clear()
        loans = [(entry, outcome) for _, entry, outcome in settlements if entry.borrowed]
        for _, entry, outcome in settlements:
            if not entry.borrowed:
                channel.consuming.apply(entry, outcome)

        def send_home() -> None:
            for entry, outcome in loans:
                channel.consuming.apply(entry, outcome)

        if loans:  # their homes must not hear of them before the rest is safe
            journal.when_committed(journal.ticket, send_home)

        def placed(results: int) -> None:
            if results & REFUSED:
                raise Refusal("partial tx completion: a full queue refused a message")
            channel.reply(m.TxCommitOk(), False, 0 if journal.settled and not loans else journal.ticket)

        if staged.large:
            channel.wait_for(
                Pending(partial(staged.commit, channel.publishing.place)), lambda: placed(staged.results), 0
            )
        else:
            staged.commit(channel.publishing.place, lambda: placed(staged.results))

    def _send_replies(self) -> None:
        channel = self._channel
        replies, self._replies = self._replies, []
        for message, flags in replies:
            if channel.publishing.publisher.is_reply(message) and not as_of_now(channel.vhost, message, []):
                self._open_replies += 1
                channel.publishing.send_reply(message, flags, self._answered)
            else:
                self._staged.add(message, [], flags)

    def _answered(self, accepted: bool) -> None:
        self._open_replies -= 1
        self._reply_refused = self._reply_refused or not accepted
        if not self._open_replies:
            self._go_on.schedule()

    def roll_back(self) -> None:
        self._channel.consuming.reopen({tag: entry for tag, entry, _ in self._settlements})
        self._staged.discard()
        self._clear()

    def _clear(self) -> None:
        self._channel.connection.uncommitted_bytes -= self._size_bytes
        self._size_bytes = 0
        self._staged = Staged(self._channel.vhost)
        self._replies = []
        self._settlements = []
