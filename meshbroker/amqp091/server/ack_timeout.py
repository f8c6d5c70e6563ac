"""The limit on how long a delivery may stay unacknowledged, which its queue or its home may set."""

from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.clock import NEVER, Timer
from meshbroker.broker.base.message import Entry, Holder
from meshbroker.broker.queues.consumers import Consumer

if TYPE_CHECKING:
    from meshbroker.amqp091.server.channel import Channel

_LEAST_PAUSE_S: Final = 0.25  # between two looks through a channel's deliveries


class AckTimeout:
    def __init__(self, channel: "Channel") -> None:
        self._channel = channel
        self.timer = Timer(channel.clock, self._check)
        self._unwritten: set[Entry] = set()  # a large body may keep them waiting for the store

    def watch(self, entry: Entry, timeout_s: float) -> None:
        entry.ack_by = self._channel.clock.now + timeout_s
        self.timer.by(entry.ack_by)
        outbox = self._channel.writer.outbox
        if outbox.streaming:
            self._unwritten.add(entry)
            outbox.when_written(partial(self._written, entry, entry.holder, timeout_s))

    def _written(self, entry: Entry, holder: Holder | None, timeout_s: float, _: bool) -> None:
        self._unwritten.discard(entry)
        if entry.holder is holder:
            entry.ack_by = self._channel.clock.now + timeout_s

    def _check(self) -> None:
        now = self._channel.clock.now
        next_at = NEVER
        starved = self._channel.writer.outbox.starved
        transaction = self._channel.transaction
        uncommitted = [] if transaction is None else transaction.settling
        for entry in chain(uncommitted, self._channel.consuming.unacked.values()):
            holder = entry.holder
            excused = starved and entry in self._unwritten
            if entry.ack_by <= now and isinstance(holder, Consumer) and not excused:
                reason = (
                    f"delivery acknowledgement timed out after {holder.ack_timeout_for(entry):g} s: "
                    f"see limits.ack_timeout_s and x-consumer-timeout for queue '{holder.queue.name}'"
                    + (", here and at the message's home" if entry.borrowed else "")
                )
                self._channel.evict(reason)
                return
            next_at = min(next_at, entry.ack_by)
        self.timer.by(max(next_at, now + _LEAST_PAUSE_S))
