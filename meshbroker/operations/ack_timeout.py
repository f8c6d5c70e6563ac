"""The limit on how long a delivery may stay unacknowledged, which its queue or its home may set."""

from collections.abc import Callable
from functools import partial
from typing import Final

from meshbroker.broker.base.clock import NEVER, Clock, Timer
from meshbroker.broker.base.message import Entry, Holder
from meshbroker.broker.queues.consumers import Consumer
from meshbroker.wire.outbox import Outbox

_LEAST_PAUSE_S: Final = 0.25  # between two looks through the deliveries


class AckTimeout:
    def __init__(self, clock: Clock, outbox: Outbox, unacked: Callable[[], list[Entry]]) -> None:
        self._clock = clock
        self._outbox = outbox
        self._unacked = unacked
        self.timer = Timer(clock, self._check)
        self._unwritten: set[Entry] = set()  # a large body may keep them waiting for the store

    def watch(self, entry: Entry, holder: Consumer) -> None:
        timeout_s = holder.ack_timeout_for(entry)
        entry.ack_by = self._clock.now + timeout_s
        if timeout_s == NEVER:
            return
        self.timer.by(entry.ack_by)
        if self._outbox.streaming:
            self._unwritten.add(entry)
            self._outbox.when_written(partial(self._written, entry, holder, timeout_s))

    def _written(self, entry: Entry, holder: Holder | None, timeout_s: float, _: bool) -> None:
        self._unwritten.discard(entry)
        if entry.holder is holder:
            entry.ack_by = self._clock.now + timeout_s

    def _check(self) -> None:
        now = self._clock.now
        next_at = NEVER
        starved = self._outbox.starved
        for entry in self._unacked():
            holder = entry.holder
            excused = starved and entry in self._unwritten
            if entry.ack_by <= now and isinstance(holder, Consumer) and not excused:
                reason = (
                    f"delivery acknowledgement timed out after {holder.ack_timeout_for(entry):g} s: "
                    f"see limits.ack_timeout_s and x-consumer-timeout for queue '{holder.queue.name}'"
                    + (", here and at the message's home" if entry.borrowed else "")
                )
                entry.ack_by = NEVER
                self.timer.after(0)  # others may be overdue too
                holder.evict([entry], reason)
                return
            next_at = min(next_at, entry.ack_by)
        self.timer.by(max(next_at, now + _LEAST_PAUSE_S))
