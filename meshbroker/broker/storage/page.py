"""A page: a stretch of one queue that enters and leaves memory as a whole.

Its slots before `cursor` have been taken at least once, and keep a small entry until they are settled.
The slots from `cursor` on are *fresh*. In a page that has left memory they are *cold*: one byte each.
"""

import struct
from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.clock import NEVER
from meshbroker.broker.base.message import DURABLE, Entry, Message
from meshbroker.broker.storage.records import RecordReader, write_record
from meshbroker.store.interface import Batch, Changes

if TYPE_CHECKING:
    from meshbroker.broker.storage.backlog import Lane
    from meshbroker.broker.storage.journal import Journal

PAGE_BYTES: Final = 256 << 10
ENTRY_BYTES: Final = 320  # about what a message's objects add to its size in memory

# A slot's mark.
_SETTLED: Final = 0
_DURABLE: Final = 1
_TRANSIENT: Final = 2

# The stored state: queue, priority, whether any message expires, slots, durable body bytes, stored bytes.
# Then a mark for each slot, then a slot and its count of requeues for each message that is redelivered,
# with the top bit set if it was rejected and waits for its body, to be dead-lettered.
_STATE: Final = struct.Struct(">QB?HQQ")
_RETURNS: Final = struct.Struct(">HI")
_REJECTED: Final = 1 << 31
_SLOT_BITS: Final = 16
_MOST_REUSED: Final = 0xF000  # leaves room for a page's slots within those bits


class Stored(Entry):
    """An entry at its home."""

    def __init__(self, message: Message, page: "Page", slot: int, durable: bool) -> None:
        super().__init__(message)
        if message.trail:
            self.body_bytes = page.lane.backlog.weigh(message)
        self.page = page
        self.slot = slot
        self.durable = durable
        self.cost_bytes = message.size_bytes + ENTRY_BYTES
        self.rejected = False
        self.declined_by = ""  # the region that it was lent for, and that gave it back unseen
        self.ticket = 0  # the commit that it may not leave before
        self.saved = False  # in the store, or on its way there

    @property
    def position(self) -> int:
        """Its place in its lane, which no other message of this store ever has."""
        return (self.page.id << _SLOT_BITS) + self.page.reused + self.slot

    @property
    def rank(self) -> tuple[int, int]:
        """The least is the first in its queue."""
        return -self.page.lane.priority, self.position

    @property
    def lane_id(self) -> int:
        return self.page.lane.id

    @property
    def identity(self) -> int:
        return self.position << 1 | (DURABLE if self.durable else 0)

    @property
    def history(self) -> int:
        return self.returns | (_REJECTED if self.rejected else 0)

    def settle(self, outcome: int) -> None:
        if not self.page.dropped:
            self.page.lane.owner.settle(self, outcome)


class _Tally:
    """What a commit needs to know of a page's entries. Scattered acks touch many pages, each a little."""

    def __init__(self, entries: list[Stored | None]) -> None:
        self.marks = bytearray(len(entries))
        self.returns: dict[int, bytes] = {}
        self.live_bytes = 0
        self.durable_bytes = 0
        for entry in entries:
            if entry is not None:
                self.live_bytes += entry.cost_bytes - ENTRY_BYTES
                if entry.durable:
                    self.marks[entry.slot] = _DURABLE
                    self.durable_bytes += entry.body_bytes
                    if entry.redelivered:
                        self.note_return(entry)

    def note_return(self, entry: Stored) -> None:
        self.returns[entry.slot] = _RETURNS.pack(entry.slot, entry.history)

    def remove(self, entry: Stored) -> None:
        self.live_bytes -= entry.cost_bytes - ENTRY_BYTES
        if entry.durable:
            self.marks[entry.slot] = _SETTLED
            self.durable_bytes -= entry.body_bytes
            if entry.redelivered:
                self.returns.pop(entry.slot, None)


class Page:
    def __init__(self, journal: "Journal", lane: "Lane", page_id: int) -> None:
        self.id = page_id
        self.lane = lane
        self.reused = 0  # how many messages it held before it last ran empty
        self.entries: list[Stored | None] = []
        self.cursor = 0
        self.live = 0
        self.sealed = False
        self.resident = True
        self.dropped = False
        self.dirty = False
        self.resident_bytes = 0
        self.expiring = False
        self.cold_from = 0.0  # when the first of its cold messages expires, or 0 if that is not known
        self.cold_until = NEVER  # by then all its cold messages have expired; not known after a restart
        self._journal = journal
        self._filled_bytes = 0
        self.suspect = False  # any of its messages may have been delivered before a crash
        self._cold_marks = b""
        self._cold_returns: dict[int, int] = {}
        self._cold_body_bytes = 0
        self._cold_durable_bytes = 0
        self._unwritten: list[Stored] = []
        self._stored_bytes = 0
        self._wipe = False  # the next commit starts by dropping what the store has
        self._committing: list[Stored] = []
        self._committing_wipe = False
        self._leaving = 0  # its part of the lane's count
        self._committing_leaving = 0
        self._tally: _Tally | None = None  # kept up to date once the page is sealed

    @property
    def has_fresh(self) -> bool:
        return self.cursor < len(self.entries) or len(self._cold_marks) > 0

    @property
    def _cold_count(self) -> int:
        return len(self._cold_marks) - self._cold_marks.count(_SETTLED)

    def append(self, message: Message, durable: bool) -> Stored:
        entry = Stored(message, self, len(self.entries), durable)
        self.entries.append(entry)
        self.live += 1
        self._account(entry.cost_bytes)
        self._filled_bytes += entry.cost_bytes
        if self._filled_bytes >= PAGE_BYTES:
            self.sealed = True
        if durable:
            self._save(entry)
        return entry

    def remove(self, entry: Stored) -> None:
        self.entries[entry.slot] = None
        if self._tally is not None:
            self._tally.remove(entry)
        if entry.message is not None:
            entry.message = None
            self._account(-entry.cost_bytes)
        self.live -= 1
        if entry.durable:
            if entry.slot < self.cursor:
                self.lane.taken -= 1
            self._leave(1)
        if entry.saved:
            self._journal.touch(self)
        if not self.live:
            self._emptied()

    def note_return(self, entry: Stored) -> None:
        if entry.durable:
            if self._tally is not None:
                self._tally.note_return(entry)
            self._journal.touch(self)

    def note_rejection(self, entry: Stored) -> None:
        """After a restart it counts as expired, and so is dead-lettered on reaching the head."""
        entry.rejected = entry.redelivered = self.expiring = True
        self.note_return(entry)

    def purge_fresh(self) -> None:
        self.sealed = True
        self._drop_cold()
        for entry in self.entries[self.cursor :]:
            if entry is not None:
                self.remove(entry)
        self.cursor = len(self.entries)
        if not self.live and not self.dropped:
            self.drop()

    def expire_cold(self) -> None:
        self.lane.count_out(self._cold_count, self._cold_body_bytes)
        self._leave(self._cold_count)
        self._drop_cold()

    def drop(self) -> None:
        """The page is over, and so is any entry that is still out."""
        self.dropped = self.sealed = True
        self._account(-self.resident_bytes)
        for entry in self.entries:
            if entry is not None:
                entry.message = None
        self.entries = []  # they refer to the page, and the cycle would keep them all
        self._tally = None
        self._forget()
        self._journal.forget(self)
        self.lane.forget(self)

    # Leaving memory, and coming back

    def spill(self) -> None:
        """Have the next commit write all that is only in memory."""
        self.sealed = True
        if not self.live:
            self.drop()
        for entry in self.entries:
            if entry is not None and not entry.saved:
                self._save(entry)

    def evict(self) -> bool:
        """Follows the commit that followed `spill`."""
        if self._unwritten or self._wipe or self.dropped:
            return False
        marks = bytearray()
        self.cold_from = self.cold_until = 0.0
        first = True
        for slot, entry in enumerate(self.entries):
            if slot < self.cursor:
                if entry is not None:
                    entry.message = None
            elif entry is None:
                marks.append(_SETTLED)
            else:
                marks.append(_DURABLE if entry.durable else _TRANSIENT)
                if first:
                    self.cold_from, first = entry.expires_at, False
                self.cold_until = max(self.cold_until, entry.expires_at)
                self._cold_body_bytes += entry.body_bytes
                self._cold_durable_bytes += entry.body_bytes if entry.durable else 0
                if entry.redelivered:
                    self._cold_returns[slot] = entry.history
        self._cold_marks = bytes(marks)
        self.entries = self.entries[: self.cursor]
        self._tally = None
        self._account(-self.resident_bytes)
        self.resident = False
        return True

    def fill(self, payloads: list[bytes]) -> None:
        """Bring the messages back. Any that are missing were damaged, and are gone."""
        marks = self._cold_marks
        taken = len(self.entries)
        self.entries.extend([None] * len(marks))
        self._tally = None
        missing = self._cold_count
        for payload in payloads:
            reader = RecordReader(payload, self._journal.epoch)
            while (message := reader.read()) is not None:
                message.redelivered = reader.redelivered  # its dead letter may be a repeat too
                self.reused = reader.number >> _SLOT_BITS
                slot = reader.number & ((1 << _SLOT_BITS) - 1)
                entry = self.entries[slot] if slot < taken else None
                if entry is not None:
                    entry.message = message
                elif 0 <= slot - taken < len(marks) and marks[slot - taken] != _SETTLED:
                    entry = Stored(message, self, slot, marks[slot - taken] == _DURABLE)
                    entry.saved = True
                    history = self._cold_returns.get(slot, 0)
                    entry.returns = history & ~_REJECTED
                    entry.rejected = history & _REJECTED != 0
                    entry.redelivered = self.suspect or slot in self._cold_returns
                    entry.expires_at = 0.0 if entry.rejected else reader.expires_at
                    self.entries[slot] = entry
                    self._cold_body_bytes -= entry.body_bytes
                    missing -= 1
                else:
                    continue
                self._account(entry.cost_bytes)
        self.resident = True
        self.lane.count_out(missing, self._cold_body_bytes)
        self._clear_cold()
        self._lose(missing)

    # The store's copy

    @property
    def sparse(self) -> bool:
        """Whether rewriting would free most of the page's space on disk."""
        if not self.sealed or self._cold_marks or self._stored_bytes < PAGE_BYTES // 16:
            return False
        return self._tallied().live_bytes * 4 < self._stored_bytes

    def rewrite(self) -> None:
        self._forget()
        for entry in self.entries:
            if entry is not None and entry.saved:
                self._save(entry)

    def collect(self, changes: Changes) -> None:
        """Add what changed to a commit. Messages that were settled in the meantime are never written."""
        self.dirty = False
        self._committing_wipe = self._wipe
        if self._wipe:
            self._wipe = False
            changes.dropped_pages.append(self.id)
        self._committing_leaving += self._leaving
        self._leaving = 0
        self._committing = self._unwritten
        self._unwritten = []
        parts: list[bytes] = []
        first = PAGE_BYTES
        last = 0
        for entry in self._committing:
            message = entry.message
            if message is not None:
                number = self.reused << _SLOT_BITS | entry.slot
                self._stored_bytes += write_record(
                    parts, number, message, message.redelivered, entry.expires_at, self._journal.epoch
                )
                first = min(first, entry.slot)
                last = max(last, entry.slot)
        if parts:
            changes.batches.append(Batch(self.id, first, last, parts))
        if self._stored_bytes:
            changes.states.append((self.id, self._state()))

    def committed(self) -> None:
        self.lane.leaving -= self._committing_leaving
        self._committing_leaving = 0
        self._committing = []

    def refused(self) -> None:
        """The commit failed: its part goes into the next."""
        if not self._wipe:  # a later wipe has already listed all that is to be kept
            self._unwritten = self._committing + self._unwritten
        self._wipe = self._wipe or self._committing_wipe
        self._committing = []
        self._journal.touch(self)

    def restore(self, state: bytes, suspect: bool) -> None:
        """Become the cold page that `state` describes."""
        _, _, self.expiring, slots, body_bytes, stored_bytes = _STATE.unpack_from(state)
        self._cold_marks = state[_STATE.size : _STATE.size + slots]
        self._cold_returns = dict(_RETURNS.iter_unpack(state[_STATE.size + slots :]))
        self._cold_body_bytes = self._cold_durable_bytes = body_bytes
        self._stored_bytes = stored_bytes
        self.suspect = suspect
        self.sealed = True
        self.resident = False
        self.live = self._cold_marks.count(_DURABLE)
        self.lane.count_out(-self.live, -body_bytes)
        if not self.live:
            self.drop()
        elif self.expiring:
            self.lane.owner.watch_expiry()

    def _state(self) -> bytes:
        """What a restart should find, so transient messages count as settled."""
        tally = self._tallied()
        marks = bytes(tally.marks) + self._cold_marks.replace(bytes([_TRANSIENT]), bytes([_SETTLED]))
        body_bytes = tally.durable_bytes + self._cold_durable_bytes
        lane = self.lane
        head = _STATE.pack(lane.key, lane.priority, self.expiring, len(marks), body_bytes, self._stored_bytes)
        cold_returns = [_RETURNS.pack(*pair) for pair in self._cold_returns.items()]
        return b"".join([head, marks, b"".join(tally.returns.values()), *cold_returns])

    def _tallied(self) -> _Tally:
        tally = self._tally or _Tally(self.entries)
        if self.sealed:
            self._tally = tally
        return tally

    def _save(self, entry: Stored) -> None:
        entry.saved = True
        self._unwritten.append(entry)
        self._journal.has_new_messages = True
        self._journal.touch(self)

    def _forget(self) -> None:
        self._unwritten = []
        if self._stored_bytes:
            self._stored_bytes = 0
            self._wipe = True
            self._journal.touch(self)

    def _emptied(self) -> None:
        if self.sealed or self.reused >= _MOST_REUSED:
            self.drop()
            return
        # A queue whose consumers keep up runs empty at every message, so its page is used again.
        self.reused += len(self.entries)
        self.entries.clear()
        self.cursor = self._filled_bytes = 0
        if self._stored_bytes or self._unwritten:
            self._forget()

    def _drop_cold(self) -> None:
        count = self._cold_count
        self._clear_cold()
        self._lose(count)

    def _clear_cold(self) -> None:
        self._cold_marks = b""
        self._cold_returns = {}
        self._cold_body_bytes = self._cold_durable_bytes = 0

    def _lose(self, count: int) -> None:
        if count:
            self.live -= count
            self._journal.touch(self)
            if not self.live:
                self.drop()

    def _leave(self, count: int) -> None:
        self._leaving += count
        self.lane.leaving += count

    def _account(self, delta_bytes: int) -> None:
        self.resident_bytes += delta_bytes
        self._journal.resident_bytes += delta_bytes


def place_of(state: bytes) -> tuple[int, int]:
    """The backlog and the priority that a stored page belongs to."""
    fields = _STATE.unpack_from(state)
    return fields[0], fields[1]


def unsettled_slots(state: bytes) -> list[int]:
    marks = state[_STATE.size : _STATE.size + _STATE.unpack_from(state)[3]]
    return [slot for slot, mark in enumerate(marks) if mark == _DURABLE]


def state_of(key: int, body_bytes: dict[int, int], expiring: bool, stored_bytes: int) -> bytes:
    """For a salvaged page that has a durable message in each of these slots."""
    slots = max([-1, *body_bytes]) + 1
    marks = bytes([_DURABLE if slot in body_bytes else _SETTLED for slot in range(slots)])
    return _STATE.pack(key, 0, expiring, slots, sum(body_bytes.values()), stored_bytes) + marks
