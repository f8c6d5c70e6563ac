"""A channel's transaction. Its commit is one turn, and so one transaction in the store.

Replies to other nodes cannot be part of that. They go first, and the rest follows once they have arrived.
"""

from typing import TYPE_CHECKING

from meshbroker.broker.base.clock import Chore
from meshbroker.broker.base.message import Entry, Message
from meshbroker.broker.routing.exchange import REFUSED, Destination
from meshbroker.broker.storage.page import ENTRY_BYTES
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.values.errors import Refusal

if TYPE_CHECKING:
    from meshbroker.amqp091.server.channel import Channel


class Transaction:
    def __init__(self, channel: "Channel") -> None:
        self._channel = channel
        self._publishes: list[tuple[Message, list[Destination], int]] = []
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
        self._publishes.append((message, queues, flags))
        self._size_bytes += size_bytes
        connection.uncommitted_bytes += size_bytes
        limit = connection.context.limits.memory_bytes
        if connection.uncommitted_bytes > limit:
            raise Refusal(
                f"this connection's uncommitted publishes are larger than limits.memory_bytes, {limit}"
            )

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
        publishes, settlements = self._publishes, self._settlements
        self._clear()
        loans = [(entry, outcome) for _, entry, outcome in settlements if entry.borrowed]
        for _, entry, outcome in settlements:
            if not entry.borrowed:
                channel.consuming.apply(entry, outcome)
        results = 0
        for message, queues, flags in publishes:
            results |= channel.publishing.place(message, self._as_of_now(message, queues), flags)

        def send_home() -> None:
            for entry, outcome in loans:
                channel.consuming.apply(entry, outcome)

        if loans:  # their homes must not hear of them before the rest is safe
            journal.when_committed(journal.ticket, send_home)
        if results & REFUSED:
            raise Refusal("partial tx completion: a full queue refused a message")
        channel.reply(m.TxCommitOk(), False, 0 if journal.settled and not loans else journal.ticket)

    def _send_replies(self) -> None:
        publishing = self._channel.publishing
        publishes, self._publishes = self._publishes, []
        for message, queues, flags in publishes:
            if publishing.publisher.is_reply(message) and not self._as_of_now(message, queues):
                self._open_replies += 1
                publishing.send_reply(message, flags, self._answered)
            else:
                self._publishes.append((message, queues, flags))

    def _answered(self, accepted: bool) -> None:
        self._open_replies -= 1
        self._reply_refused = self._reply_refused or not accepted
        if not self._open_replies:
            self._go_on.schedule()

    def _as_of_now(self, message: Message, routed: list[Destination]) -> list[Destination]:
        """Bindings count as of the publish, but queues are found by name at the commit."""
        vhost = self._channel.vhost
        gone = [each for each in routed if each.deleted and not each.remote]
        names = [each.name for each in gone]
        if not message.exchange:
            names += [message.routing_key, *message.extra_keys()]
        found = [queue for name in names if (queue := vhost.addressed(name)) is not None]
        by_way = message.lend_to_by_way
        if by_way is not None:
            by_way.update({vhost.queues.get(each.name): by_way.get(each, "") for each in gone})
        return list(dict.fromkeys([*[each for each in routed if not each.deleted], *found]))

    def roll_back(self) -> None:
        self._channel.consuming.reopen({tag: entry for tag, entry, _ in self._settlements})
        self._clear()

    def _clear(self) -> None:
        self._channel.connection.uncommitted_bytes -= self._size_bytes
        self._size_bytes = 0
        self._publishes = []
        self._settlements = []
