"""A client's connection: its life, its heartbeat, and the way to its channels."""

import logging
from typing import Final

from meshbroker.amqp091.peers import FAREWELL, LINK_CAPABILITY, LINK_CLASS, NOT_YET, Peer, PeerAcceptor
from meshbroker.amqp091.server.blocking import Blocking
from meshbroker.amqp091.server.channel import Channel
from meshbroker.amqp091.server.confirms import Confirms
from meshbroker.amqp091.server.handshake import Handshake
from meshbroker.auth.access import Access
from meshbroker.auth.login import Logins
from meshbroker.broker.base.clock import Timer
from meshbroker.broker.broker import Broker
from meshbroker.broker.vhost import VirtualHost
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.endpoint import Endpoint
from meshbroker.wire.outbox import FRAME_METHOD, PROTOCOL_HEADER
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import u32

log: Final = logging.getLogger("meshbroker")

CLOSE_WAIT_S: Final = 2.0
# aio-pika runs its channels' close callbacks only while it waits for close-ok.
_CLOSE_OK_PAUSE_S: Final = 0.005
# Past either of these the socket is not read, so the client's own writes wait.
HELD_LIMIT_BYTES: Final = 1 << 20
UNREAD_REPLY_LIMIT_BYTES: Final = 4 << 20
_FIRST_FRAME_MAX: Final = 16384
# The second is 0-9's. Perl's Net::AMQP and old py-amqp send it and then speak 0-9-1, which RabbitMQ allows.
_GREETINGS: Final = (PROTOCOL_HEADER, b"AMQP\x01\x01\x00\x09")


class Connections:
    """The node's inbound connections."""

    def __init__(self, broker: Broker, peers: PeerAcceptor, attention: list[Endpoint]) -> None:
        self.broker = broker
        self.peers = peers
        self.attention = attention
        self.all: dict[int, Connection] = {}
        self.logins = Logins(broker)
        # Stored messages keep their publisher's id, which a later boot must not give out again.
        self._last_id = broker.random.getrandbits(60)

    def accept(self, address: str, from_loopback: bool) -> "Connection":
        self._last_id += 1
        connection = self.all[self._last_id] = Connection(self, self._last_id, address, from_loopback)
        return connection

    def configure(self) -> list[Access]:
        """Follow the settings' users. Returns the rights that changed or were revoked."""
        changed = self.logins.configure(self.broker.settings)
        for connection in list(self.all.values()):
            access = connection.handshake.access
            if access.revoked:
                reason = f"user '{access.user}' no longer has access to vhost '{access.vhost}'"
                log.info("closing the connection from %s: %s", connection.address, reason)
                connection.expel(reason)
        return changed

    def review_consumers(self) -> None:
        for connection in list(self.all.values()):
            for channel in list(connection.channels.values()):
                channel.consuming.review_access()


class Connection(Endpoint):
    def __init__(self, group: Connections, connection_id: int, address: str, from_loopback: bool) -> None:
        super().__init__(group.attention)
        self.id = connection_id
        self.address = address
        self.from_loopback = from_loopback
        self.certificate_name = ""  # set by the runtime, after TLS
        self.local_address = ""  # likewise
        self.encrypted = False  # likewise
        self.connected_at = group.broker.clock.now
        self.logins = group.logins
        self.peers = group.peers
        self.broker = group.broker
        self.clock = group.broker.clock
        self.vhost: VirtualHost | None = None
        self.channels: dict[int, Channel] = {}
        self.held_bytes = 0  # frames that wait for their channel
        self.assembling_bytes = 0  # messages whose bodies are still arriving
        self.uncommitted_bytes = 0  # publishes in open transactions
        self.stalled = False  # a channel is waiting for room in the outbox
        self.outbox.frame_max = _FIRST_FRAME_MAX
        self._group = group
        self._greeting = b""
        self._peer: Peer | None = None
        self._closing = False  # this end has said close
        self._close_asked = False  # the client has, and its channels have yet to catch up
        self._owes_close_ok = False
        self._owed_close: m.ConnectionClose | None = None  # it follows these confirms
        self._owed_confirms: list[Confirms] = []
        self._timer = Timer(self.clock, self._tick)
        self._timer.after(self.broker.settings.limits.handshake_s)
        self.handshake = Handshake(self)
        self.blocking = Blocking(self)

    @property
    def reading(self) -> bool:
        return self.held_bytes < HELD_LIMIT_BYTES and self.outbox.reply_bytes < UNREAD_REPLY_LIMIT_BYTES

    @property
    def closing(self) -> bool:
        return self._closing or self.finished

    def receive(self, data: bytes) -> None:
        if len(self._greeting) < len(PROTOCOL_HEADER):
            data = self._greet(data)
        try:
            self.split_frames(data)
        except AmqpError as error:
            self.close(error, 0)
            self._end("")

    def on_frame(self, kind: int, channel: int, data: bytes, start: int, stop: int) -> None:
        open_channel = self.channels.get(channel)
        if open_channel is not None and not self._close_asked:
            open_channel.on_frame(kind, data, start, stop)
            return
        try:
            self._on_other_frame(kind, channel, data[start:stop])
        except AmqpError as error:
            self.close(error, u32(data, start) if kind == FRAME_METHOD and stop - start >= 4 else 0)

    def written(self) -> None:
        self.outbox.written()
        if self.outbox.full:
            return
        if self._peer is not None:
            self._peer.drained()
        if self.stalled:
            self.stalled = False
            for channel in list(self.channels.values()):
                channel.drained()

    def lost(self, reason: str) -> None:
        self._end(reason)
        self._timer.cancel()
        self.outbox.abandon()
        self._group.all.pop(self.id, None)

    def close(self, error: AmqpError, cause: int) -> None:
        """Tell the client why, and give it a moment to agree."""
        if self._closing or self.finished:
            return
        if len(self._greeting) < len(PROTOCOL_HEADER):
            self._end("")
            return
        if error.code not in (Code.CONNECTION_FORCED, Code.REPLY_SUCCESS):
            log.warning("closing the connection from %s: %s", self.address, error)
        turned_away = self.vhost is None and error.code in (Code.ACCESS_REFUSED, Code.NOT_ALLOWED)
        if turned_away and self.handshake.borrower:
            self._group.peers.refused(self.handshake.borrower)
        self._closing = self.handshake.abandoned = True
        confirms = [each.publishing.confirms for each in self.channels.values() if each.open]
        self._release()
        self._owed_close = m.ConnectionClose(code=error.code, text=error.reply_text, cause=cause)
        journal = self.broker.journal
        if error.code == Code.CONNECTION_FORCED:  # or a publisher would send again what is about to be stored
            self._owed_confirms = [each for each in confirms if each and each.ticket > journal.committed]
        if self._owed_confirms:
            journal.when_committed(max([each.ticket for each in self._owed_confirms]), self._say_close)
            self._timer.after(CLOSE_WAIT_S)
        else:
            self._say_close()

    def expel(self, reason: str) -> None:
        if self._peer is not None:
            self._peer.expelled()
        self.close(AmqpError(Code.CONNECTION_FORCED, reason), 0)

    def caught_up(self) -> None:
        """A channel has worked through frames that it held."""
        self.ask_attention()
        if self._close_asked and not self._owes_close_ok and not self.finished and not self.held_bytes:
            self._owes_close_ok = self._closing = self.handshake.abandoned = True
            self._owed_close = None
            self._release()
            # So that a client that closes properly has stored its publishes and acks, confirms or not.
            self.broker.journal.when_committed(self.broker.journal.ticket, self._close_committed)
            self._timer.after(CLOSE_WAIT_S)

    def _say_close(self) -> None:
        close, self._owed_close = self._owed_close, None
        if close is not None and not self.finished:
            for confirms in self._owed_confirms:
                confirms.send_committed()
            self.outbox.method(0, close)
            self._timer.after(CLOSE_WAIT_S)

    def _close_committed(self) -> None:
        if self._owes_close_ok and not self.finished:
            self._timer.after(_CLOSE_OK_PAUSE_S)

    def _greet(self, data: bytes) -> bytes:
        needed = len(PROTOCOL_HEADER) - len(self._greeting)
        self._greeting += data[:needed]
        if not any(each.startswith(self._greeting) for each in _GREETINGS):
            self.outbox.raw(PROTOCOL_HEADER)
            tls = self._greeting[0] == 0x16
            self._end("it speaks TLS on the plain port" if tls else "it does not speak AMQP 0-9-1")
        elif self._greeting in _GREETINGS:
            self.handshake.start()
        return data[needed:]

    def _on_other_frame(self, kind: int, channel: int, payload: bytes) -> None:
        """Any frame but one for an open channel."""
        if self._close_asked or (self._closing and channel):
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
            self.outbox.method(channel, m.ChannelOpenOk())
        elif not isinstance(method, m.ChannelCloseOk):  # both ends may have closed it at once
            raise AmqpError(Code.CHANNEL_ERROR, f"expected 'channel.open' on channel {channel}")

    def _on_method(self, method: m.Method) -> None:
        if isinstance(method, m.ConnectionClose):
            self._close_asked = True
            self.caught_up()
        elif self._peer is not None and method.ID >> 16 == LINK_CLASS:
            self._peer.handle(method)  # also while closing: a link's last words settle its loans
        elif self._closing:
            if isinstance(method, m.ConnectionCloseOk):
                self._end("")
        elif self.vhost is None and isinstance(method, m.ConnectionStartOk) and method.mechanism == FAREWELL:
            gone = self._group.peers.farewell(method.response)
            self.close(AmqpError(Code.REPLY_SUCCESS, "farewell" if gone else NOT_YET), 0)
        elif self.vhost is None:
            self.vhost = self.handshake.handle(method)
            if self.vhost is not None:
                self._opened(self.vhost)
        elif isinstance(method, m.ConnectionUpdateSecret):
            self.outbox.method(0, m.ConnectionUpdateSecretOk())
        elif not isinstance(method, m.ConnectionBlocked | m.ConnectionUnblocked):
            raise AmqpError(Code.COMMAND_INVALID, f"unexpected {method.NAME} on channel 0")

    def _opened(self, vhost: VirtualHost) -> None:
        self._timer.cancel()
        if self.handshake.heartbeat_s:
            self._timer.after(self.handshake.heartbeat_s / 2)
        if self.handshake.client_can(LINK_CAPABILITY):
            self._peer = self._group.peers.accept(vhost, self, self.handshake.access)
        log.debug("%s logged in from %s", self.handshake.user, self.address)

    def _tick(self) -> None:
        if self._owes_close_ok:
            # Committed, or the store is slow or full, and closing must not hang.
            self._owes_close_ok = False
            self.outbox.method(0, m.ConnectionCloseOk())
            self._timer.after(CLOSE_WAIT_S)  # the client closes the socket; some take our EOF for a failure
        elif self._owed_close is not None:
            log.warning("the store is too slow to confirm the last publishes from %s", self.address)
            self._say_close()
        elif self._closing:
            self._end("")
        elif self.vhost is None:
            self._end(f"no handshake within {self.broker.settings.limits.handshake_s:g} s")
        else:
            if self.held_bytes >= HELD_LIMIT_BYTES:
                self.heard()  # its silence is our doing
            if self.pulse():
                self._timer.after(self.handshake.heartbeat_s / 2)
            else:
                self._end(f"missed heartbeats, timeout {self.handshake.heartbeat_s} s")

    def _release(self) -> None:
        if not self.vhost or not self.vhost.stopping:
            self.clock.run_soon()
        self.blocking.release()
        for channel in list(self.channels.values()):
            channel.release()
        self.channels.clear()
        if self.vhost is not None:
            self.vhost.delete_queues_of(self.id)

    def _end(self, complaint: str) -> None:
        if self.finished:
            return
        # A health check connects and leaves without a word, which is not worth a line.
        if complaint and self._greeting and not self._closing:
            log.warning("lost the connection from %s: %s", self.address, complaint)
        self._release()
        if self._peer is not None:
            self._peer.closed()
            self._peer = None
        self._timer.cancel()
        self.finish()
