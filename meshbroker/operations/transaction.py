"""A client's transaction: its publishes and settlements.

Replies to other nodes cannot be part of its commit. They go first, and the rest follows once they arrive.
"""

from collections.abc import Callable
from functools import partial

from meshbroker.broker.base.clock import Chore
from meshbroker.broker.base.message import Entry, Message
from meshbroker.broker.routing.exchange import REFUSED, Destination, Pending
from meshbroker.broker.storage.stored import ENTRY_BYTES
from meshbroker.broker.transactions import Staged, as_of_now
from meshbroker.operations.framed import FramedClient
from meshbroker.operations.publishing import ClientPublisher
from meshbroker.wire.values.errors import Refusal


class Transaction:
    """It serves again after a commit or a rollback. `go_on` follows a `prepare` that returned False."""

    def __init__(self, client: FramedClient, publisher: ClientPublisher, go_on: Callable[[], None]) -> None:
        self.publisher = publisher
        self._client = client
        self._vhost = publisher.vhost
        self._staged = Staged(self._vhost)
        self._replies: list[tuple[Message, int]] = []
        self._settlements: list[tuple[int, Entry, int]] = []
        self._size_bytes = 0
        self._open_replies = 0
        self._reply_refused = False
        self._go_on = Chore(self._vhost.clock.soon, go_on)

    # The protocol's part. Flags and tags are its own.

    def place(self, message: Message, destinations: list[Destination], flags: int) -> int:
        raise NotImplementedError

    def send_reply(self, message: Message, flags: int, then: Callable[[bool], None]) -> None:
        raise NotImplementedError

    def apply(self, tag: int, entry: Entry, outcome: int) -> None:
        raise NotImplementedError

    def reopen(self, deliveries: list[tuple[int, Entry]]) -> None:
        """Their settlements are rolled back."""
        raise NotImplementedError

    def wait_for(self, pending: Pending, then: Callable[[], None]) -> None:
        raise NotImplementedError

    @property
    def settling(self) -> list[Entry]:
        return [entry for _, entry, _ in self._settlements]

    def publish(self, message: Message, queues: list[Destination], flags: int) -> None:
        client = self._client
        size_bytes = message.size_bytes + ENTRY_BYTES + 8 * len(queues)
        self._size_bytes += size_bytes
        client.uncommitted_bytes += size_bytes
        limit = client.context.limits.memory_bytes
        if client.uncommitted_bytes > limit:
            raise Refusal(
                f"this connection's uncommitted publishes are larger than limits.memory_bytes, {limit}"
            )
        if not queues and self.publisher.is_reply(message):
            self._replies.append((message, flags))
        else:
            self._staged.add(message, queues, flags)

    def settle(self, tag: int, entry: Entry, outcome: int) -> None:
        self._settlements.append((tag, entry, outcome))

    def prepare(self) -> bool:
        """Returns whether it can commit now."""
        replies, self._replies = self._replies, []
        for message, flags in replies:
            if self.publisher.is_reply(message) and not as_of_now(self._vhost, message, []):
                self._open_replies += 1
                self.send_reply(message, flags, self._answered)
            else:
                self._staged.add(message, [], flags)
        if self._reply_refused:
            raise Refusal(
                "partial tx completion: a reply to another node was not accepted, so the rest is rolled back"
            )
        return not self._open_replies

    def commit(self, done: Callable[[int], None]) -> None:
        """`done` gets the store's commit to wait for."""
        journal = self._vhost.journal
        staged, settlements = self._staged, self._settlements
        self._clear()
        loans = [each for each in settlements if each[1].borrowed]
        for tag, entry, outcome in settlements:
            if not entry.borrowed:
                self.apply(tag, entry, outcome)

        def send_home() -> None:
            for tag, entry, outcome in loans:
                self.apply(tag, entry, outcome)

        if loans:  # their homes must not hear of them before the rest is safe
            journal.when_committed(journal.ticket, send_home)

        def placed() -> None:
            if staged.results & REFUSED:
                raise Refusal("partial tx completion: a full queue refused a message")
            done(0 if journal.settled and not loans else journal.ticket)

        if staged.large:
            self.wait_for(Pending(partial(staged.commit, self.place)), placed)
        else:
            staged.commit(self.place, placed)

    def roll_back(self) -> None:
        self.reopen([(tag, entry) for tag, entry, _ in self._settlements])
        self._staged.discard()
        self._clear()

    def _answered(self, accepted: bool) -> None:
        self._open_replies -= 1
        self._reply_refused = self._reply_refused or not accepted
        if not self._open_replies:
            self._go_on.schedule()

    def _clear(self) -> None:
        self._client.uncommitted_bytes -= self._size_bytes
        self._size_bytes = 0
        self._staged = Staged(self._vhost)
        self._replies = []
        self._settlements = []
