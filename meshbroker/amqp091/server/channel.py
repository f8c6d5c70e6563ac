"""A channel: takes its frames in order, waits where it must, and turns errors into replies."""

import logging
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Final

from meshbroker.amqp091.server.consuming import Consuming
from meshbroker.amqp091.server.publishing import Publishing
from meshbroker.amqp091.server.topology import Topology
from meshbroker.amqp091.server.transaction import ChannelTransaction
from meshbroker.broker.base.clock import NEVER, Timer
from meshbroker.broker.base.message import ACK, REJECT, REQUEUE, Entry
from meshbroker.broker.routing.exchange import Pending
from meshbroker.broker.vhost import VirtualHost
from meshbroker.log import log
from meshbroker.operations.ack_timeout import AckTimeout
from meshbroker.operations.actor import Actor
from meshbroker.operations.clients import ClientChannel, ClientConsumer
from meshbroker.operations.framed import HELD_FRAME_BYTES
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.amqp091.frames import FRAME_BODY, FRAME_HEADER, FRAME_METHOD, FrameWriter
from meshbroker.wire.values.errors import AmqpError, Code, Refusal
from meshbroker.wire.values.scalars import u32, u64
from meshbroker.wire.values.tables import Table

if TYPE_CHECKING:
    from meshbroker.amqp091.server.connection import Connection


_PUBLISH: Final = 60 << 16 | 40
_ACK: Final = 60 << 16 | 80
_ACK_BYTES: Final = 13
_SETTLEMENTS: Final = (_ACK, m.BasicNack.ID, m.BasicReject.ID)


class Channel(ClientChannel):
    def __init__(self, connection: "Connection", vhost: VirtualHost, number: int) -> None:
        super().__init__(connection, number)
        self.connection = connection
        self.vhost = vhost
        self.actor = Actor(vhost, connection.access, connection.id)
        self.writer: FrameWriter = connection.writer
        self.clock = vhost.clock
        self.open = True
        self.transaction: ChannelTransaction | None = None
        self._alarms = vhost.context.alarms
        self._blocked = False
        self._acked_early = False  # ahead of publishes that are blocked
        self._unstoppable = False
        self._cause = 0  # the method being served
        self._waiting = False
        self._held: deque[tuple[int, bytes]] = deque()
        self._retry: m.Method | None = None
        self._resume_later = Timer(self.clock, self.resume)
        self.topology = Topology(self)
        self.publishing = Publishing(self)
        self.consuming = Consuming(self)
        self.ack_timeout = AckTimeout(self.clock, connection.outbox, self.unacked)

    def details(self) -> Table:
        confirms = self.publishing.confirms
        return {
            "state": "flow" if self in self.connection.blocking.channels else "running",
            "confirm": confirms is not None,
            "messages_unconfirmed": 0 if confirms is None else confirms.unconfirmed,
            "transactional": self.transaction is not None,
            "consumer_count": len(self.consuming.consumers),
            "messages_unacknowledged": len(self.consuming.unacked),
            "prefetch_count": self.consuming.prefetch,
            "global_prefetch_count": self.consuming.shared_prefetch,
        }

    def consumers(self) -> list[ClientConsumer]:
        return list(self.consuming.consumers.values())

    def unacked(self) -> list[Entry]:
        return [
            *([] if self.transaction is None else self.transaction.settling),
            *self.consuming.unacked.values(),
        ]

    def on_frame(self, kind: int, data: bytes, start: int, stop: int) -> None:
        if self._waiting and not self._overtakes(kind, data, start, stop):
            self._held.append((kind, data[start:stop]))
            self.connection.held.add(stop - start + HELD_FRAME_BYTES)
            return
        try:
            if not self.open:
                self._await_close_ok(kind, data[start:stop])
            elif kind == FRAME_BODY:
                if self.publishing.paging and self._must_block:
                    self._block(kind, data[start:stop])
                else:
                    self.publishing.on_body(data, start, stop)
            elif kind == FRAME_HEADER:
                self.publishing.on_header(data, start, stop)
            else:
                self._on_method(data, start, stop)
        except Exception as error:
            self._failed(error)

    def send(self, method: m.Method) -> None:
        self.writer.method(self.number, method)

    def reply(self, method: m.Method, no_wait: bool, ticket: int) -> None:
        if not no_wait:
            self.reply_with([method], ticket)

    def reply_with(self, methods: list[m.Method], ticket: int) -> None:
        """Answer once the commit with this ticket is done. Later frames wait their turn."""
        if ticket <= self.vhost.journal.committed:
            for method in methods:
                self.send(method)
            return

        def committed() -> None:
            if self.open:
                for method in methods:
                    self.send(method)
                self.resume()

        self._waiting = True
        self.vhost.journal.when_committed(ticket, committed)

    def pause(self) -> None:
        """Later frames wait for `resume` or `reply_after_pause`."""
        self._waiting = True

    def wait_for(self, pending: Pending, again: Callable[[], object], size_bytes: int) -> None:
        """Later frames wait their turn. What waits counts as held, which also delays a close."""
        connection = self.connection
        held_bytes = size_bytes + HELD_FRAME_BYTES

        def answered() -> None:
            connection.held.add(-held_bytes)
            if self.open:
                self._go_on(again)
            connection.caught_up()

        pending.then(answered)
        connection.held.add(held_bytes)
        self.pause()

    def reply_after_pause(self, method: m.Method, ticket: int) -> None:
        if self.open:
            self._go_on(partial(self.reply, method, False, ticket))

    def postpone(self, method: m.Method) -> None:
        """Serve this method again at `retry`. Later frames wait their turn."""
        self._waiting = True
        self._retry = method

    def retry(self) -> None:
        method = self._retry
        if method is not None:
            self._retry = None
            self._go_on(partial(self._serve, method))

    def _go_on(self, step: Callable[[], object]) -> None:
        """With what was waiting, and then with the frames behind it."""
        self._waiting = False
        try:
            step()
        except Exception as error:
            self._failed(error)
        if not self._waiting:
            self.resume()

    def unblock(self) -> None:
        if self._blocked:
            self.resume()

    def catch_up(self) -> None:
        """The connection is ending. A worker's input must not be gone while its output is dropped."""
        if self._acked_early and (self._blocked or self._resume_later.at != NEVER):
            self._unstoppable = True
            self.resume()

    def fail(self, error: AmqpError, cause: int) -> None:
        if error.closes_connection:
            self.connection.fail(error, cause)
            return
        # Clients ask whether a queue exists by declaring it passively, so that is no news.
        level = logging.DEBUG if error.code == Code.NOT_FOUND and cause != _PUBLISH else logging.WARNING
        log.log(level, "closing channel %d of %s: %s", self.number, self.connection.endpoint.address, error)
        self.release()
        self.send(m.ChannelClose(code=error.code, text=error.reply_text, cause=cause))
        self.resume()

    def evict(self, reason: str) -> None:
        if self.open:
            self.fail(Refusal(reason), 0)

    def release(self) -> None:
        """Give up all that the channel holds."""
        if self.open:
            if self.publishing.confirms is not None:
                self.publishing.confirms.close()
            self.open = False
            self._retry = None
            self.ack_timeout.timer.cancel()
            if self.transaction is not None:
                self.transaction.roll_back()
            self.publishing.release()
            self.consuming.release()

    def _failed(self, error: Exception) -> None:
        if not isinstance(error, AmqpError):
            log.error("internal error on a channel of %s", self.connection.endpoint.address, exc_info=error)
            error = AmqpError(Code.INTERNAL_ERROR, "see the node's log")
        self.clock.run_soon()
        self.fail(error, self._cause)

    def _overtakes(self, kind: int, data: bytes, start: int, stop: int) -> bool:
        """Acks pass blocked publishes, as they are what frees memory and disk."""
        if not self._blocked or self.transaction is not None or kind != FRAME_METHOD or stop - start < 4:
            return False
        settles = u32(data, start) in _SETTLEMENTS
        self._acked_early = self._acked_early or settles
        return settles

    @property
    def _must_block(self) -> bool:
        return self._alarms.blocks_clients and not self._unstoppable

    def _block(self, kind: int, payload: bytes) -> None:
        self._waiting = self._blocked = True
        self._held.appendleft((kind, payload))
        self.connection.held.add(len(payload) + HELD_FRAME_BYTES)
        self.connection.blocking.block(self)

    def resume(self) -> None:
        self._waiting = self._blocked = False
        self._resume_later.cancel()
        if not self._held:
            return
        until = self.clock.share_ends_at()
        while self._held and not self._waiting:
            if self.clock.steps >= until and self.open and not self._unstoppable:
                self._waiting = True
                self._resume_later.after(0)
                break
            kind, payload = self._held.popleft()
            self.connection.held.add(-(len(payload) + HELD_FRAME_BYTES))
            self.on_frame(kind, payload, 0, len(payload))
        self._acked_early = self._acked_early and len(self._held) > 0
        self.connection.caught_up()

    def _await_close_ok(self, kind: int, payload: bytes) -> None:
        if kind != FRAME_METHOD or self.connection.channels.get(self.number) is not self:
            return
        method = m.decode(payload)
        if isinstance(method, m.ChannelClose):
            self.send(m.ChannelCloseOk())
        if isinstance(method, m.ChannelClose | m.ChannelCloseOk):
            del self.connection.channels[self.number]

    def _on_method(self, data: bytes, start: int, stop: int) -> None:
        number = self._cause = u32(data, start) if stop - start >= 4 else 0
        if self.publishing.in_progress and not self._blocked:
            raise AmqpError(Code.UNEXPECTED_FRAME, "expected a message's content, got a method")
        if number == _PUBLISH:
            if self._must_block:
                self._block(FRAME_METHOD, data[start:stop])
            else:
                self.publishing.on_publish(data, start, stop)
        elif number == _ACK and stop - start == _ACK_BYTES:
            self.consuming.settle(u64(data, start + 4), data[stop - 1] & 1 == 1, ACK)
        else:
            self.clock.run_soon()  # so that counts and gets see the effect of earlier acks
            self._serve(m.decode(data[start:stop]))

    def _serve(self, method: m.Method) -> None:
        if isinstance(method, m.BasicNack):
            self.consuming.settle(method.tag, method.multiple, REQUEUE if method.requeue else REJECT)
        elif isinstance(method, m.BasicReject):
            self.consuming.settle(method.tag, False, REQUEUE if method.requeue else REJECT)
        elif isinstance(method, m.ConfirmSelect):
            if self.transaction is not None:
                raise Refusal("cannot switch from tx to confirm mode")
            self.publishing.select_confirms()
            self.reply(m.ConfirmSelectOk(), method.no_wait, 0)
        elif isinstance(method, m.ChannelClose):
            self.release()
            del self.connection.channels[self.number]
            self.send(m.ChannelCloseOk())
        elif isinstance(method, m.ChannelOpen):
            raise AmqpError(Code.CHANNEL_ERROR, "second 'channel.open' seen")
        elif isinstance(method, m.AccessRequest):
            self.send(m.AccessRequestOk())
        elif isinstance(method, m.TxSelect | m.TxCommit | m.TxRollback):
            self._serve_transaction(method)
        elif not self.consuming.serve(method) and not self.topology.serve(method):
            raise AmqpError(Code.COMMAND_INVALID, f"unexpected {method.NAME} on channel {self.number}")

    def _serve_transaction(self, method: m.Method) -> None:
        if isinstance(method, m.TxSelect):
            if self.publishing.confirms is not None:
                raise Refusal("cannot switch from confirm to tx mode")
            self.transaction = self.transaction or ChannelTransaction(self)
            self.send(m.TxSelectOk())
        elif self.transaction is None:
            raise Refusal("channel is not transactional")
        elif isinstance(method, m.TxCommit):
            self.transaction.serve_commit()
        else:
            self.transaction.roll_back()
            self.send(m.TxRollbackOk())
