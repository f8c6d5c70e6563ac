"""A virtual host's buffers: whose they are, and their lives."""

import hmac
import logging
from typing import TYPE_CHECKING, Final

from meshbroker.auth.access import BUFFER_PREFIX, SHARES_PREFIX, Access
from meshbroker.broker.queues.options import REJECT_PUBLISH, QueueSpec
from meshbroker.broker.queues.queue import Queue
from meshbroker.config.settings import PermissionSettings
from meshbroker.federation.exchanges.buffer import BUFFER_KIND, MOST_ROOM, TAP_KIND, Buffer
from meshbroker.federation.exchanges.tap import Tap
from meshbroker.federation.protocol import methods as link
from meshbroker.federation.protocol.places import place_of
from meshbroker.wire.values.scalars import to_bytes
from meshbroker.wire.values.tables import Table

if TYPE_CHECKING:
    from meshbroker.federation.lend.session import Lender
    from meshbroker.federation.vhost import Site

log: Final = logging.getLogger("meshbroker")

MAX_BUFFERS: Final = 1000


class Buffers:
    def __init__(self, site: "Site") -> None:
        self.by_name: dict[str, Buffer] = {}
        self._site = site
        self._vhost = site.vhost
        self._dropped_with = 0  # the commit that removes the last buffer to go

    def restore(self) -> None:
        for fields in self._site.stored(BUFFER_KIND):
            name, borrower = fields["name"], fields["borrower"]
            # Format 1 has the borrower's vhost only in the name.
            its_vhost = name.removeprefix(BUFFER_PREFIX + borrower).removeprefix(" for ") or self._vhost.name
            place = fields.get("place") or place_of(borrower, its_vhost)
            buffer = self.by_name[name] = Buffer(self._site, name, borrower, place)
            buffer.user = fields["user"]
            buffer.vouched_name = fields.get("vouched_name", "")
            buffer.token = fields["token"]
            buffer.max_hops = fields["max_hops"]
            buffer.twinned = fields.get("twinned", False)
            self._vouch(buffer)
            self._declare_queue(buffer)
        for fields in self._site.stored(TAP_KIND):
            buffer = self.by_name[fields["name"]]
            buffer.add(Tap(buffer, fields["interest"], fields["hops"]))
        self._site.exchanges.orphans.restore()

    def review(self) -> None:
        """The settings are new."""
        for buffer in self.by_name.values():
            self._vouch(buffer)
            for name in buffer.by_exchange:
                buffer.exchange_changed(name)

    def open(self, lender: "Lender", max_hops: int, token: str) -> Buffer | None:
        name, user = lender.buffer_name, lender.access.user
        buffer = self.by_name.get(name)
        if buffer is not None:
            if buffer.user != user and not _proves(buffer, to_bytes(token)):
                if max_hops:
                    log.warning(
                        "%s gets no copies as user %r: buffer %r belongs to user %r",
                        *(lender.borrower, user, name, buffer.user),
                    )
                return None
            for rival in list(self._site.lenders.values()):
                # The same borrower, with an older store or its earlier user.
                if rival is not lender and rival.buffer_name == name and rival.access.user == buffer.user:
                    rival.fence()
                    rival.end()
            buffer = self.by_name.get(name)
        elif name.startswith(SHARES_PREFIX):
            return None
        elif max_hops and len(self.by_name) >= MAX_BUFFERS:
            log.warning("no buffer for %s: this vhost has %d already", lender.borrower, MAX_BUFFERS)
            return None
        if not max_hops:
            if buffer is not None:
                self.drop(buffer)
            return None
        if buffer is None:
            buffer = self.by_name[name] = Buffer(self._site, name, lender.borrower, lender.place)
        buffer.user = user
        buffer.vouched_name = lender.vouched_name
        buffer.token = token
        buffer.max_hops = max_hops
        buffer.save()
        self._declare_queue(buffer)
        buffer.connect(lender)
        return buffer

    def refusal(self, lender: "Lender") -> int:
        """The status for a borrower that `open` has given no buffer."""
        buffer = self.by_name.get(lender.buffer_name)
        return (
            link.BUFFER_TAKEN if buffer is not None and buffer.user != lender.access.user else link.NOT_LENT
        )

    def farewell(self, token: bytes) -> bool:
        """Returns whether the store has no buffer with this token."""
        for buffer in list(self.by_name.values()):
            if _proves(buffer, token):
                if buffer.lender is not None:
                    # The upstream may have been put back since. Then the link resumes, and nobody asks again.
                    buffer.lender.cut_off()
                    return False
                self.drop(buffer)
        return self._vhost.journal.committed >= self._dropped_with

    def drop_if_unused(self, name: str) -> None:
        buffer = self.by_name.get(name)
        if buffer is None or not buffer.unused or self._vhost.stopping:
            return
        if not any(each.access.user == buffer.user for each in self._sessions_for(name)):
            self.drop(buffer)

    def drop(self, buffer: Buffer) -> None:
        log.info("buffer %r for %s is removed", buffer.name, buffer.borrower)
        del self.by_name[buffer.name]
        if buffer.lender is not None:
            buffer.lender.buffer = None
        self._vacate(buffer)
        buffer.end()
        self._dropped_with = self._vhost.journal.ticket
        for lender in self._sessions_for(buffer.name):
            if lender.access.user != buffer.user and lender.endpoint is not None:
                lender.cut_off()  # it was refused this name, and asks again when it resumes

    def sees_to_deletion(self, queue: Queue) -> bool:
        """An operator's way to be rid of a region that is gone for good."""
        buffer = self.by_name.get(queue.name)
        if buffer is None or buffer.queue is not queue:
            return False
        if buffer.lender is None:
            self.drop(buffer)
        else:
            self._vacate(buffer)
            self._declare_queue(buffer)
        return True

    def queue_deleted(self, queue: Queue) -> None:
        self._site.exchanges.orphans.forget(queue)

    def _sessions_for(self, name: str) -> list["Lender"]:
        return [each for each in self._site.lenders.values() if each.buffer_name == name]

    def _vacate(self, buffer: Buffer) -> None:
        queue, buffer.queue = buffer.queue, None
        if queue is not None and buffer.twinned and queue.backlog.live():
            for lender in self._sessions_for(buffer.name):
                if lender.endpoint is None:  # its shares need not wait out the grace
                    lender.loans.take_back_from(queue)
            self._site.exchanges.orphans.inherit(buffer, queue)
        elif queue is not None:
            self._vhost.delete_queue(queue)

    def _vouch(self, buffer: Buffer) -> None:
        """A removed user's word stands, for the borrower may return under another name."""
        users = self._vhost.broker.settings.users
        vouched = buffer.vouched_name != "" or not users
        for user in users:
            if user.name == buffer.user:
                access = Access(user.name, PermissionSettings(self._vhost.name), user.tags, user.nodes)
                vouched = access.vouches_for(buffer.borrower)
        if vouched != (buffer.vouched_name != ""):
            buffer.vouched_name = buffer.borrower if vouched else ""
            buffer.save()

    def _declare_queue(self, buffer: Buffer) -> None:
        most_bytes: int = self._vhost.broker.settings.limits.buffer_bytes
        arguments: Table = {"x-max-length-bytes": MOST_ROOM * most_bytes, "x-overflow": REJECT_PUBLISH}
        buffer.queue = self._vhost.enforce_queue(QueueSpec(buffer.name, True, False, 0, arguments))


def _proves(buffer: Buffer, token: bytes) -> bool:
    return token != b"" and hmac.compare_digest(to_bytes(buffer.token), token)
