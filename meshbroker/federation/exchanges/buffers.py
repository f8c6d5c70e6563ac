"""A virtual host's buffers: whose they are, and their lives."""

import hmac
from collections.abc import Callable
from typing import Final

from meshbroker.auth.access import Access
from meshbroker.broker.base.message import Message
from meshbroker.broker.base.names import BUFFER_PREFIX, SHARES_PREFIX
from meshbroker.broker.queues.options import REJECT_PUBLISH, QueueSpec
from meshbroker.broker.queues.queue import Queue
from meshbroker.config.users import PermissionSettings
from meshbroker.federation.exchanges.buffer import BUFFER_KIND, MOST_ROOM, TAP_KIND, Buffer, BufferHooks
from meshbroker.federation.exchanges.orphans import Orphans
from meshbroker.federation.exchanges.tap import Tap
from meshbroker.federation.lend.home import Exports, Home
from meshbroker.federation.lend.session import LendSession
from meshbroker.federation.protocol import methods as protocol
from meshbroker.federation.protocol.interests import decode_interest
from meshbroker.federation.protocol.methods import Status
from meshbroker.federation.protocol.places import place_of
from meshbroker.log import log
from meshbroker.wire.values.scalars import to_bytes
from meshbroker.wire.values.tables import Table

MAX_BUFFERS: Final = 1000


class Buffers(Exports):
    def __init__(self, home: Home, orphans: Orphans, hooks: BufferHooks) -> None:
        self.by_name: dict[str, Buffer] = {}
        self._home = home
        self._vhost = home.vhost
        self._orphans = orphans
        self._hooks = hooks
        self._dropped_with = 0  # the commit that removes the last buffer to go

    def restore(self) -> None:
        for fields in self._vhost.restored(BUFFER_KIND):
            name, borrower = fields["name"], fields["borrower"]
            # Format 1 has the borrower's vhost only in the name.
            its_vhost = name.removeprefix(BUFFER_PREFIX + borrower).removeprefix(" for ") or self._vhost.name
            place = fields.get("place") or place_of(borrower, its_vhost)
            buffer = self.by_name[name] = Buffer(self._home, self._hooks, name, borrower, place)
            buffer.user = fields["user"]
            buffer.vouched_name = fields.get("vouched_name", "")
            buffer.token = fields["token"]
            buffer.max_hops = fields["max_hops"]
            buffer.twinned = fields.get("twinned", False)
            self._vouch(buffer)
            self._declare_queue(buffer)
        for fields in self._vhost.restored(TAP_KIND):
            buffer = self.by_name[fields["name"]]
            buffer.add(Tap(buffer, fields["interest"], fields["hops"]))
        self._orphans.restore()

    def review(self) -> None:
        """The settings are new."""
        for buffer in self.by_name.values():
            self._vouch(buffer)
            for name in buffer.by_exchange:
                buffer.exchange_changed(name)

    def _open(self, session: LendSession, max_hops: int, token: str) -> None:
        name, user = session.buffer_name, session.access.user
        buffer = self.by_name.get(name)
        if buffer is not None:
            if buffer.user != user and not _proves(buffer, to_bytes(token)):
                if max_hops:
                    log.warning(
                        "%s gets no copies as user %r: buffer %r belongs to user %r",
                        *(session.borrower, user, name, buffer.user),
                    )
                return
            for rival in list(self._home.sessions.values()):
                # The same borrower, with an older store or its earlier user.
                if rival is not session and rival.buffer_name == name and rival.access.user == buffer.user:
                    rival.fence()
                    rival.end()
            buffer = self.by_name.get(name)
        elif name.startswith(SHARES_PREFIX):
            return
        elif max_hops and len(self.by_name) >= MAX_BUFFERS:
            log.warning("no buffer for %s: this vhost has %d already", session.borrower, MAX_BUFFERS)
            return
        if not max_hops:
            if buffer is not None:
                self.drop(buffer)
            return
        if buffer is None:
            buffer = Buffer(self._home, self._hooks, name, session.borrower, session.place)
            self.by_name[name] = buffer
        buffer.user = user
        buffer.vouched_name = session.vouched_name
        buffer.token = token
        buffer.max_hops = max_hops
        buffer.save()
        self._declare_queue(buffer)
        buffer.connect(session)

    def handle(self, session: LendSession, method: protocol.Export | protocol.Bind | protocol.Sync) -> None:
        buffer, endpoint = self._buffer_of(session), session.endpoint

        def synced() -> None:
            if session.endpoint is endpoint:
                session.send(protocol.SyncOk())

        if isinstance(method, protocol.Export):
            self._open(session, method.max_hops, method.token)
            self._home.reconnect_wants(session.buffer_name)
        elif isinstance(method, protocol.Bind):
            if buffer is not None:
                buffer.bind(method.interest, method.hops)
            elif method.hops:
                other = self.by_name.get(session.buffer_name)
                taken = other is not None and other.user != session.access.user
                status = Status.BUFFER_TAKEN if taken else Status.NOT_LENT
                exchange = decode_interest(method.interest).exchange
                session.send(protocol.ExchangeStatus(exchange=exchange, status=status))
        elif buffer is None:
            synced()
        else:
            buffer.sweep()
            self._vhost.journal.when_committed(self._vhost.journal.ticket, synced)

    def serves(self, session: LendSession) -> bool:
        return self._buffer_of(session) is not None

    def disconnected(self, session: LendSession) -> None:
        if (buffer := self._buffer_of(session)) is not None:
            buffer.disconnect()

    def take_back(self, shares: Message, done: Callable[[int], None]) -> None:
        self._orphans.take_back(shares, done)

    def review_access(self, changed: dict[str, Access]) -> None:
        for buffer in self.by_name.values():
            access = changed.get(buffer.user)
            # A removed user's buffer goes on filling, for the borrower may return under another name.
            if access is not None and not access.revoked:
                buffer.review(access)

    def _buffer_of(self, session: LendSession) -> Buffer | None:
        buffer = self.by_name.get(session.buffer_name)
        return buffer if buffer is not None and buffer.session is session else None

    def farewell(self, token: bytes) -> bool:
        """Returns whether the store has no buffer with this token."""
        for buffer in list(self.by_name.values()):
            if _proves(buffer, token):
                if buffer.session is not None:
                    # The upstream may have been put back since. Then the link resumes, and nobody asks again.
                    buffer.session.cut_off()
                    return False
                self.drop(buffer)
        return self._vhost.journal.committed >= self._dropped_with

    def ended(self, session: LendSession) -> None:
        name = session.buffer_name
        buffer = self.by_name.get(name)
        if buffer is None or not buffer.unused or self._vhost.stopping:
            return
        if not any(each.access.user == buffer.user for each in self._sessions_for(name)):
            self.drop(buffer)

    def drop(self, buffer: Buffer) -> None:
        log.info("buffer %r for %s is removed", buffer.name, buffer.borrower)
        del self.by_name[buffer.name]
        self._vacate(buffer)
        buffer.end()
        self._dropped_with = self._vhost.journal.ticket
        for session in self._sessions_for(buffer.name):
            if session.access.user != buffer.user and session.endpoint is not None:
                session.cut_off()  # it was refused this name, and asks again when it resumes

    def sees_to_deletion(self, queue: Queue) -> bool:
        """An operator's way to be rid of a region that is gone for good."""
        buffer = self.by_name.get(queue.name)
        if buffer is None or buffer.queue is not queue:
            return False
        if buffer.session is None:
            self.drop(buffer)
        else:
            self._vacate(buffer)
            self._declare_queue(buffer)
        return True

    def _sessions_for(self, name: str) -> list[LendSession]:
        return [each for each in self._home.sessions.values() if each.buffer_name == name]

    def _vacate(self, buffer: Buffer) -> None:
        queue, buffer.queue = buffer.queue, None
        if queue is not None and buffer.twinned and queue.backlog.live():
            for session in self._sessions_for(buffer.name):
                if session.endpoint is None:  # its shares need not wait out the grace
                    session.loans.take_back_from(queue)
            self._orphans.inherit(buffer, queue)
        elif queue is not None:
            self._vhost.delete_queue(queue)

    def _vouch(self, buffer: Buffer) -> None:
        """A removed user's word stands, for the borrower may return under another name."""
        settings = self._vhost.context.settings
        vouched = buffer.vouched_name != "" or settings.is_open
        for user in settings.users:
            if user.name == buffer.user:
                access = Access(user.name, PermissionSettings(self._vhost.name), user.tags, user.nodes)
                vouched = access.vouches_for(buffer.borrower)
        if vouched != (buffer.vouched_name != ""):
            buffer.vouched_name = buffer.borrower if vouched else ""
            buffer.save()

    def _declare_queue(self, buffer: Buffer) -> None:
        most_bytes = MOST_ROOM * buffer.limit_bytes
        arguments: Table = {"x-max-length-bytes": most_bytes, "x-overflow": REJECT_PUBLISH}
        buffer.queue = self._vhost.enforce_queue(QueueSpec(buffer.name, True, False, 0, arguments))


def _proves(buffer: Buffer, token: bytes) -> bool:
    return token != b"" and hmac.compare_digest(to_bytes(buffer.token), token)
