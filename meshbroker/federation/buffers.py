"""A virtual host's buffers: their lives, and the copies that go into them."""

import hmac
import logging
from typing import TYPE_CHECKING, Final

from meshbroker.broker.access import READ
from meshbroker.broker.definitions import key_of
from meshbroker.broker.destination import Destination
from meshbroker.broker.message import Message
from meshbroker.broker.options import REJECT_PUBLISH
from meshbroker.broker.queue import Queue, QueueSpec
from meshbroker.federation.buffer import RELAYED_SHARE, TAP_KIND, Buffer, Tap
from meshbroker.federation.trail import Trail
from meshbroker.wire.scalars import to_bytes
from meshbroker.wire.tables import Table, encode_table

if TYPE_CHECKING:
    from meshbroker.federation.lender import Lender
    from meshbroker.federation.site import Site

log: Final = logging.getLogger("meshbroker")

BUFFER_KIND: Final = "buffer"
MAX_BUFFERS: Final = 1000


class Buffers:
    def __init__(self, site: "Site") -> None:
        self.by_name: dict[str, Buffer] = {}
        self._site = site
        self._vhost = site.vhost
        self._dropped_with = 0  # the commit that removes the last buffer to go

    def restore(self) -> None:
        for fields in self._site.stored(BUFFER_KIND):
            buffer = self.by_name[fields["name"]] = Buffer(self._site, fields["name"], fields["borrower"])
            buffer.user = fields["user"]
            buffer.token = fields["token"]
            buffer.max_hops = fields["max_hops"]
            self._declare_queue(buffer)
        for fields in self._site.stored(TAP_KIND):
            buffer = self.by_name[fields["name"]]
            buffer.add(Tap(buffer, fields["interest"], fields["hops"]))

    def open(self, lender: "Lender", max_hops: int, token: str) -> Buffer | None:
        buffer = self.by_name.get(lender.buffer_name)
        if buffer is not None:
            access = lender.access
            names = list(buffer.by_exchange) or ([] if buffer.unused else [buffer.name])
            if buffer.user != access.user and not all(access.allows(READ, name) for name in names):
                log.warning("user %r may not take over buffer %r", access.user, buffer.name)
                return None
            for rival in list(self._site.lenders.values()):
                if rival is not lender and rival.buffer_name == buffer.name:  # the same name, an older store
                    rival.fence()
                    rival.end()
            buffer = self.by_name.get(lender.buffer_name)
        elif max_hops and len(self.by_name) >= MAX_BUFFERS:
            log.warning("no buffer for %s: this vhost has %d already", lender.borrower, MAX_BUFFERS)
            return None
        if not max_hops:
            if buffer is not None:
                self.drop(buffer)
            return None
        if buffer is None:
            buffer = self.by_name[lender.buffer_name] = Buffer(
                self._site, lender.buffer_name, lender.borrower
            )
        buffer.user = lender.access.user
        buffer.token = token
        buffer.max_hops = max_hops
        value: Table = {
            "borrower": buffer.borrower,
            "user": buffer.user,
            "token": token,
            "max_hops": max_hops,
        }
        self._vhost.journal.define(key_of(BUFFER_KIND, self._vhost.name, buffer.name), encode_table(value))
        self._declare_queue(buffer)
        buffer.connect(lender)
        return buffer

    def farewell(self, token: bytes) -> bool:
        """Returns whether the store has no buffer with this token."""
        for buffer in list(self.by_name.values()):
            if token and hmac.compare_digest(to_bytes(buffer.token), token):
                if buffer.lender is not None:
                    # The upstream may have been put back since. Then the link resumes, and nobody asks again.
                    buffer.lender.cut_off()
                    return False
                self.drop(buffer)
        return self._vhost.journal.committed >= self._dropped_with

    def drop_if_unused(self, name: str) -> None:
        buffer = self.by_name.get(name)
        if buffer is not None and buffer.lender is None and buffer.unused and not self._vhost.stopping:
            self.drop(buffer)

    def drop(self, buffer: Buffer) -> None:
        log.info("buffer %r for %s is removed", buffer.name, buffer.borrower)
        del self.by_name[buffer.name]
        if buffer.lender is not None:
            buffer.lender.buffer = None
        buffer.disconnect()
        for raw in list(buffer.taps):
            buffer.bind(raw, 0)
        self._vhost.journal.define(key_of(BUFFER_KIND, self._vhost.name, buffer.name), None)
        self._dropped_with = self._vhost.journal.ticket
        if buffer.queue is not None:
            self._vhost.delete_queue(buffer.queue)

    def queue_deleted(self, queue: Queue) -> None:
        """An operator's way to be rid of a region that is gone for good."""
        buffer = self.by_name.get(queue.name)
        if buffer is not None and buffer.lender is None:
            self.drop(buffer)
        elif buffer is not None:
            self._declare_queue(buffer)

    def plan(
        self, message: Message, destinations: list[Destination], trail: Trail
    ) -> list[tuple[Buffer, Message]]:
        """The copy for each buffer that wants the message. `trail` is its way so far."""
        taps = [each for each in destinations if isinstance(each, Tap)]
        taps = [
            tap for tap in taps if tap.hops <= trail.hops_left and tap.buffer.borrower not in trail.visited
        ]
        if not taps:
            return []
        twins = trail.twins.copy()
        for each in destinations:
            if isinstance(each, Queue) and each.federated is not False:
                twins.setdefault(each.name, "")
        # Of the twins that no node has served yet, one region gets each: a connected, near one if possible.
        for tap in sorted(taps, key=lambda tap: (tap.buffer.lender is None, tap.hops, tap.interest.owner)):
            if tap.interest.twin:
                twins.setdefault(tap.interest.twin, tap.interest.owner)
        exchanges: dict[Buffer, dict[str, None]] = {}
        for tap in taps:
            if not tap.interest.twin or twins[tap.interest.twin] == tap.interest.owner:
                exchanges.setdefault(tap.buffer, {})[tap.interest.exchange] = None
        copies: list[tuple[Buffer, Message]] = []
        for buffer, names in exchanges.items():
            onward = Trail(trail.origin, trail.number, min(trail.hops_left, buffer.max_hops) - 1)
            onward.visited = [*trail.visited, self._vhost.broker.name]
            onward.exchanges = list(names)
            onward.extra_keys = trail.extra_keys
            onward.twins = twins
            onward.deaths = trail.deaths
            onward.redelivered = trail.redelivered or message.redelivered
            copy = message.copy()
            copy.trail = onward.encode()
            copies.append((buffer, copy))
        return copies

    def _declare_queue(self, buffer: Buffer) -> None:
        most_bytes: int = self._vhost.broker.settings.limits.buffer_bytes
        arguments: Table = {"x-max-length-bytes": RELAYED_SHARE * most_bytes, "x-overflow": REJECT_PUBLISH}
        buffer.queue = self._vhost.enforce_queue(QueueSpec(buffer.name, True, False, 0, arguments))
