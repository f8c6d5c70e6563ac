"""A client's connection: its life, its heartbeat, and the way to its channels."""

from typing import Final

from meshbroker.amqp091.peers import (
    DROPPED,
    FAREWELL,
    LINK_CAPABILITY,
    LINK_CLASS,
    NOT_YET,
    Peer,
    PeerAcceptor,
)
from meshbroker.amqp091.server.blocking import Blocking
from meshbroker.amqp091.server.channel import Channel
from meshbroker.amqp091.server.confirms import Confirms
from meshbroker.amqp091.server.handshake import Handshake
from meshbroker.broker.vhost import VirtualHost
from meshbroker.log import log
from meshbroker.operations.clients import ClientChannel, Clients
from meshbroker.operations.framed import CLOSE_WAIT_S, FramedClient
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.amqp091.frames import FRAME_METHOD, HEARTBEAT, PROTOCOL_HEADER, FrameReader, FrameWriter
from meshbroker.wire.endpoint import Accepted
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import u32
from meshbroker.wire.values.tables import Table

# aio-pika runs its channels' close callbacks only while it waits for close-ok.
_CLOSE_OK_PAUSE_S: Final = 0.005
_FIRST_FRAME_MAX: Final = 16384
# The second is 0-9's. Perl's Net::AMQP and old py-amqp send it and then speak 0-9-1, which RabbitMQ allows.
GREETINGS: Final = (PROTOCOL_HEADER, b"AMQP\x01\x01\x00\x09")


class Connection(FramedClient):
    """It begins once the client has sent one of `GREETINGS`."""

    def __init__(self, clients: Clients, peers: PeerAcceptor, client_id: int, endpoint: Accepted) -> None:
        writer = FrameWriter(endpoint)
        super().__init__(clients, client_id, endpoint, FrameReader(writer))
        self.peers = peers
        self.writer = writer
        self.channels: dict[int, Channel] = {}
        self.stalled = False  # a get is waiting for room in the outbox
        self.writer.frame_max = _FIRST_FRAME_MAX
        self._peer: Peer | None = None
        self._close_asked = False  # the client has, and its channels have yet to catch up
        self._owes_close_ok = False
        self._owed_close: m.ConnectionClose | None = None  # it follows these confirms
        self._owed_confirms: list[Confirms] = []
        self.handshake: Handshake = Handshake(self, self.writer, self.fail)
        self.blocking = Blocking(self)
        self.handshake.start()

    def details(self) -> Table:
        return {
            "protocol": "AMQP 0-9-1",
            "state": "blocked" if self.blocking.channels else "running",
            "channels": len(self.channels),
            "channel_max": self.handshake.channel_max,
            "frame_max": self.writer.frame_max,
            "timeout": self.handshake.heartbeat_s,
            "auth_mechanism": self.handshake.login.mechanism,
        }

    def open_channels(self) -> list[ClientChannel]:
        return list(self.channels.values())

    def review_consumers(self) -> None:
        for channel in list(self.channels.values()):
            channel.consuming.review_access()

    def on_frame(self, kind: int, channel: int, data: bytes, start: int, stop: int) -> None:
        open_channel = self.channels.get(channel)
        if open_channel is not None and not self._close_asked:
            open_channel.on_frame(kind, data, start, stop)
            return
        try:
            self._on_other_frame(kind, channel, data[start:stop])
        except AmqpError as error:
            self.fail(error, u32(data, start) if kind == FRAME_METHOD and stop - start >= 4 else 0)

    def written(self) -> None:
        if self.outbox.full:
            return
        if self._peer is not None:
            self._peer.drained()
        if self.stalled:
            self.stalled = False
            for channel in list(self.channels.values()):
                channel.retry()
        self.turns.review()

    def close(self, error: AmqpError) -> None:
        self.fail(error, 0)

    def fail(self, error: AmqpError, cause: int) -> None:
        """`cause` is the method that was refused."""
        if self.closing:
            return
        if error.code not in (Code.CONNECTION_FORCED, Code.REPLY_SUCCESS):
            log.warning("closing the connection from %s: %s", self.endpoint.address, error)
        turned_away = self.vhost is None and error.code in (Code.ACCESS_REFUSED, Code.NOT_ALLOWED)
        if turned_away and self.handshake.borrower:
            self.peers.refused(self.handshake.borrower)
        self.closing = True
        confirms = [each.publishing.confirms for each in self.channels.values() if each.open]
        self._release()
        self._owed_close = m.ConnectionClose(code=error.code, text=error.reply_text, cause=cause)
        journal = self.context.journal
        if error.code == Code.CONNECTION_FORCED:  # or a publisher would send again what is about to be stored
            self._owed_confirms = [each for each in confirms if each and each.ticket > journal.committed]
        if self._owed_confirms:
            journal.when_committed(max([each.ticket for each in self._owed_confirms]), self._say_close)
            self.timer.after(CLOSE_WAIT_S)
        else:
            self._say_close()

    def expel(self, reason: str) -> None:
        if self._peer is not None:
            self._peer.expelled()
        super().expel(reason)

    def caught_up(self) -> None:
        """A channel has worked through frames that it held."""
        self.endpoint.ask_attention()
        if self._close_asked and not (self._owes_close_ok or self.endpoint.finished or self.held.size_bytes):
            self._owes_close_ok = self.closing = True
            self._owed_close = None
            self._release()
            # So that a client that closes properly has stored its publishes and acks, confirms or not.
            self.context.journal.when_committed(self.context.journal.ticket, self._close_committed)
            self.timer.after(CLOSE_WAIT_S)

    def _say_close(self) -> None:
        close, self._owed_close = self._owed_close, None
        if close is not None and not self.endpoint.finished:
            for confirms in self._owed_confirms:
                confirms.send_committed()
            self.writer.method(0, close)
            self.timer.after(CLOSE_WAIT_S)

    def _close_committed(self) -> None:
        if self._owes_close_ok and not self.endpoint.finished:
            self.timer.after(_CLOSE_OK_PAUSE_S)

    def _on_other_frame(self, kind: int, channel: int, payload: bytes) -> None:
        """Any frame but one for an open channel."""
        if self._close_asked or (self.closing and channel):
            return
        if kind != FRAME_METHOD:
            code = Code.CHANNEL_ERROR if channel else Code.UNEXPECTED_FRAME
            raise AmqpError(code, f"content on channel {channel}, which is not open for it")
        method = m.decode(payload)
        vhost = self.vhost
        if not channel:
            self._on_method(method)
        elif vhost is None:
            raise AmqpError(Code.CHANNEL_ERROR, f"{method.NAME} before connection.open")
        elif isinstance(method, m.ChannelOpen):
            limit = self.handshake.channel_max
            if len(self.channels) >= limit:  # like RabbitMQ, limit their count and not their numbers
                raise AmqpError(Code.NOT_ALLOWED, f"one more channel would be past channel_max, {limit}")
            self.channels[channel] = Channel(self, vhost, channel)
            self.writer.method(channel, m.ChannelOpenOk())
        elif not isinstance(method, m.ChannelCloseOk):  # both ends may have closed it at once
            raise AmqpError(Code.CHANNEL_ERROR, f"expected 'channel.open' on channel {channel}")

    def _on_method(self, method: m.Method) -> None:
        if isinstance(method, m.ConnectionClose):
            self._close_asked = True
            self.caught_up()
        elif self._peer is not None and method.ID >> 16 == LINK_CLASS:
            self._peer.handle(method)  # also while closing: a link's last words settle its loans
        elif self.closing:
            if isinstance(method, m.ConnectionCloseOk):
                self.end("")
        elif self.vhost is None and isinstance(method, m.ConnectionStartOk) and method.mechanism == FAREWELL:
            self.close(DROPPED if self.peers.farewell(method.response) else NOT_YET)
        elif self.vhost is None:
            self.vhost = self.handshake.handle(method)
            if self.vhost is not None:
                self._opened(self.vhost)
        elif isinstance(method, m.ConnectionUpdateSecret):
            self.writer.method(0, m.ConnectionUpdateSecretOk())
        elif not isinstance(method, m.ConnectionBlocked | m.ConnectionUnblocked):
            raise AmqpError(Code.COMMAND_INVALID, f"unexpected {method.NAME} on channel 0")

    def _opened(self, vhost: VirtualHost) -> None:
        self.timer.cancel()
        if self.handshake.heartbeat_s:
            self.timer.after(self.handshake.heartbeat_s / 2)
        if self.handshake.client_can(LINK_CAPABILITY):
            self._peer = self.peers.accept(vhost, self.writer, self.access)
        log.debug("%s logged in from %s", self.access.user, self.endpoint.address)

    @property
    def is_link(self) -> bool:
        return self._peer is not None

    def tick(self) -> None:
        if self._owes_close_ok:
            # Committed, or the store is slow or full, and closing must not hang.
            self._owes_close_ok = False
            self.writer.method(0, m.ConnectionCloseOk())
            self.timer.after(CLOSE_WAIT_S)  # the client closes the socket; some take our EOF for a failure
        elif self._owed_close is not None:
            log.warning("the store is too slow to confirm the last publishes from %s", self.endpoint.address)
            self._say_close()
        elif self.closing:
            self.end("")
        elif self.vhost is None:
            super().tick()
        elif self.pulse(HEARTBEAT):
            self.timer.after(self.handshake.heartbeat_s / 2)
        else:
            self.end(f"missed heartbeats, timeout {self.handshake.heartbeat_s} s")

    def _release(self) -> None:
        self.handshake.abandon()
        if not self.vhost or not self.vhost.stopping:
            self.context.clock.run_soon()
        self.blocking.release()
        for channel in list(self.channels.values()):
            channel.catch_up()
        for channel in list(self.channels.values()):
            channel.release()
        self.channels.clear()
        if self.vhost is not None:
            self.vhost.delete_queues_of(self.id)

    def ended(self) -> None:
        self._release()
        super().ended()
        if self._peer is not None:
            self._peer.closed()
            self._peer = None
