"""A page: a stretch of one queue that is stored, and read back, as a whole.

Its slots before `cursor` have been taken at least once, and keep a small entry until they are settled.
The slots from `cursor` on are *fresh*. Those that have left memory are *cold*: one byte each. So a page is
its `entries`, then any cold slots, and then a *tail* of what has been added since.
"""

from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.clock import NEVER
from meshbroker.broker.base.message import Message
from meshbroker.broker.storage import states
from meshbroker.broker.storage.arrivals import STAMP_BYTES, STAMP_EVERY_S, stamped, store_time_of
from meshbroker.broker.storage.bodies import Bodies, PagedBody
from meshbroker.broker.storage.cached import Cached
from meshbroker.broker.storage.journal import Journal
from meshbroker.broker.storage.records import RecordReader, write_record
from meshbroker.broker.storage.sidings import Shelf
from meshbroker.broker.storage.stored import ENTRY_BYTES, Stored
from meshbroker.broker.storage.tally import Tally
from meshbroker.log import log
from meshbroker.store.interface import Batch, Changes, Contents

if TYPE_CHECKING:
    from meshbroker.broker.storage.backlog import Lane

PAGE_BYTES: Final = 256 << 10

_NO_MESSAGE: Final = Message(b"", b"", b"", False)
_LARGE_FILLS_BYTES: Final = PAGE_BYTES // 32  # each large body is in the state, which each ack rewrites
_SLOT_BITS: Final = 16
SLOT_MASK: Final = (1 << _SLOT_BITS) - 1  # of a record's number
_MOST_REUSED: Final = 0xF000  # leaves room for a page's slots within those bits


class Page(Cached):
    def __init__(self, journal: Journal, lane: "Lane", page_id: int) -> None:
        super().__init__(page_id)
        self.lane = lane
        self.reused = 0  # how many messages it held before it last ran empty
        self.entries: list[Stored | None] = []
        self.cursor = 0
        self.live = 0
        self.sealed = False
        self.deep = False  # it began far back in a lane that nobody was reading
        self.expiring = False
        self.bodies: dict[int, PagedBody] = {}  # by slot; this keeps those of cold messages
        self.shelf: Shelf | None = None
        self.waits: dict[int, float] | None = None  # by slot, until when it backs off
        self.notes: dict[int, bytes] | None = None  # by slot
        self.cold_from = 0.0  # when the first of its cold messages expires, or 0 if that is not known
        self.cold_until = NEVER  # by then all its cold messages have expired; not known after a restart
        self._journal = journal
        self._filled_bytes = 0
        self._stamps = b""
        self._stamp_at = -NEVER  # from then on, a new message needs a new one
        self.suspect = False  # any of its messages may have been delivered before a crash
        self._cold_marks = b""
        self._cold_returns: dict[int, int] = {}
        self._cold_body_bytes = 0
        self._cold_durable_bytes = 0
        self._tail: list[Stored | None] = []
        self._spilled = -1  # how many slots it had when it was last spilled
        self._unwritten: list[Stored] = []
        self._stored_bytes = 0
        self._wipe = False  # the next commit starts by dropping what the store has
        self._committing: list[Stored] = []
        self._committing_wipe = False
        self._leaving = 0  # its part of the lane's count
        self._committing_leaving = 0
        self._tally: Tally | None = None  # kept up to date once the page is sealed

    @property
    def has_fresh(self) -> bool:
        return self.cursor < len(self.entries) or len(self._cold_marks) > 0

    @property
    def has_cold(self) -> bool:
        return len(self._cold_marks) > 0

    @property
    def starts_cold(self) -> bool:
        """Whether its first fresh slot is."""
        return self.has_cold and self.cursor >= len(self.entries)

    def expired_cold(self, now: float) -> bool:
        """Whether all its fresh messages are cold, and have expired."""
        return self.starts_cold and not self._tail and self.cold_until < now

    @property
    def _has_frozen(self) -> bool:
        return self.shelf is not None and len(self.shelf.marks) > 0

    @property
    def _slots(self) -> int:
        return len(self.entries) + len(self._cold_marks) + len(self._tail)

    @property
    def _cold_count(self) -> int:
        return len(self._cold_marks) - self._cold_marks.count(states.SETTLED)

    @property
    def end_position(self) -> int:
        """Past all that it has now. A restored page is sealed, and learns `reused` only when read."""
        return (self.id + 1) << _SLOT_BITS if self.sealed else self.position_of(self._slots)

    def position_of(self, slot: int) -> int:
        return (self.id << _SLOT_BITS) + self.reused + slot

    def precedes(self, slot: int, other: "Page", other_slot: int) -> bool:
        """In their queue's order."""
        if self.lane is not other.lane:
            return self.lane.priority > other.lane.priority
        return self.position_of(slot) < other.position_of(other_slot)

    def arrival_of(self, slot: int) -> float:
        return self._journal.epoch + store_time_of(self._stamps, slot)

    def first_fresh_slot(self) -> int:
        """The first that is not settled, or else the end of the cold ones. This reads nothing back."""
        for slot in range(self.cursor, len(self.entries)):
            if self.entries[slot] is not None:
                return slot
        return len(self.entries) + len(self._cold_marks) - len(self._cold_marks.lstrip(b"\0"))

    def _stamp(self, slot: int) -> None:
        now = self._journal.now
        self._stamps = stamped(self._stamps, slot, now - self._journal.epoch)
        self._stamp_at = now + STAMP_EVERY_S

    def append(self, message: Message, durable: bool) -> Stored:
        entry = Stored(message, self, self._slots, durable)
        if self._journal.now >= self._stamp_at:
            self._stamp(entry.slot)
        if self.has_cold:  # a new page each time would cost more memory than its few messages
            self._tail.append(entry)
        else:
            self.entries.append(entry)
        if not self.resident:
            self._journal.admit(self)
        if isinstance(message.body, PagedBody):
            self.bodies[entry.slot] = message.body
            self._filled_bytes += _LARGE_FILLS_BYTES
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
        if self.bodies:
            self.bodies.pop(entry.slot, None)
        if self.waits is not None:
            self.note_wait(entry, 0.0)
        if self.notes is not None:
            self._set_notes(entry.slot, b"")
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

    def note_wait(self, entry: Stored, due_at: float) -> None:
        """It is stored with the next change of the page."""
        entry.due_at = due_at
        waits = self.waits or {}
        if due_at:
            waits[entry.slot] = due_at
        else:
            waits.pop(entry.slot, None)
        self.waits = waits or None

    def annotate(self, slot: int, notes: bytes) -> None:
        """They are stored with the next change of the page, and never leave memory."""
        if self._journal.has_room_for_notes():
            self._set_notes(slot, notes)

    def _set_notes(self, slot: int, notes: bytes) -> None:
        by_slot = self.notes or {}
        self._journal.note_bytes += _cost_of(notes) - _cost_of(by_slot.pop(slot, b""))
        if notes:
            by_slot[slot] = notes
        self.notes = by_slot or None

    def note_rejection(self, entry: Stored) -> None:
        """After a restart it counts as expired, and so is dead-lettered on reaching the head."""
        entry.rejected = entry.redelivered = self.expiring = True
        self.note_return(entry)

    def purge_fresh(self) -> None:
        self._drop_cold()
        for entry in self.entries[self.cursor :]:
            if entry is not None:
                self.remove(entry)
        self.cursor = len(self.entries)
        if not self.live and not self.dropped:
            self.drop()

    def purge_aside(self) -> None:
        shelf, self.shelf = self.shelf, None
        if shelf is None:
            return
        self.lane.shelves -= 1
        aside = [each for each in self.entries if each is not None and shelf.siding_at(each.slot) is not None]
        durable = shelf.marks.count(states.DURABLE)
        self.lane.taken -= durable
        self._leave(durable)
        self._lose(shelf.count - len(aside), bytes(shelf.marks))
        for entry in aside:
            self.remove(entry)

    def expire_cold(self) -> None:
        self.lane.count_out(self._cold_count, self._cold_body_bytes)
        self._leave(self._cold_count)
        self._drop_cold()
        self.cursor = len(self.entries)

    def drop(self) -> None:
        """The page is over, and so is any entry that is still out."""
        self.dropped = self.sealed = True
        self._account(-self.resident_bytes)
        for entry in self.entries + self._tail:
            if entry is not None:
                entry.message = None
        self.entries = []  # they refer to the page, and the cycle would keep them all
        self._tail = []
        self.bodies = {}
        self._tally = self.shelf = self.waits = None
        for slot in list(self.notes or ()):
            self._set_notes(slot, b"")
        self._forget()
        self._journal.forget(self)
        self.lane.forget(self)

    # Leaving memory, and coming back

    def spare_bytes(self, keep_bytes: int) -> int:
        return max(self.resident_bytes - keep_bytes, 0) if self.cursor else self.resident_bytes

    def leaves_early(self) -> bool:
        """A deep one does, once it is full, unless that would write transient messages."""
        if not self.deep or not self.sealed:
            return False
        self.deep = False
        return not self.cursor and all(each.saved for each in self.entries + self._tail if each is not None)

    def spill(self) -> int:
        if not self.live:
            self.drop()
        self._spilled = self._slots
        size_bytes = 0
        for entry in self.entries + self._tail:
            if entry is not None and not entry.saved:
                self._save(entry)
                size_bytes += entry.cost_bytes
        return size_bytes

    def evict(self, keep_bytes: int) -> None:
        entries, spilled, unwritten = self.entries, self._spilled, self._unwritten
        if self._wipe or self.cursor > spilled or (len(unwritten) > 0 and unwritten[0].slot < spilled):
            self.sealed = True  # so that it holds still next time
            return
        shelf = self.shelf
        for entry in entries[: self.cursor]:
            if entry is None:
                continue
            if entry.message is not None:
                self._let_go(entry)
            if shelf is not None and (siding := shelf.siding_at(entry.slot)) is not None and siding.freezes:
                shelf.freeze(entry)
                entries[entry.slot] = None
                self.resident = False
        stop = self.cursor
        while self.cursor and stop < min(len(entries), spilled):
            entry = entries[stop]
            keep_bytes -= 0 if entry is None else entry.cost_bytes
            if keep_bytes < 0:
                break
            stop += 1
        if self.has_cold:
            count = spilled - len(entries) - len(self._cold_marks)
            self._freeze(entries[stop:], self._tail[:count])
            self.entries, self._tail = entries[:stop], self._tail[count:]
        elif entries[stop:spilled]:
            self.cold_until = 0.0
            self._freeze(entries[stop:spilled], [])
            self.entries, self._tail = entries[:stop], entries[spilled:]
        elif not self.resident:
            self.sealed = True
        self._tally = None

    def _freeze(self, before: list[Stored | None], after: list[Stored | None]) -> None:
        """Add these to the cold slots, on either side."""
        self.resident = False
        for entry in before:
            if entry is not None:
                self.cold_from = entry.expires_at
                break
        self._cold_marks = self._marks_of(before) + self._cold_marks + self._marks_of(after)

    def _marks_of(self, leaving: list[Stored | None]) -> bytes:
        marks = bytearray(len(leaving))
        for at, entry in enumerate(leaving):
            if entry is not None:
                marks[at] = states.DURABLE if entry.durable else states.TRANSIENT
                self.cold_until = max(self.cold_until, entry.expires_at)
                self._cold_body_bytes += entry.body_bytes
                self._cold_durable_bytes += entry.body_bytes if entry.durable else 0
                if entry.redelivered:
                    self._cold_returns[entry.slot] = entry.history
                self._let_go(entry)
        return bytes(marks)

    def _let_go(self, entry: Stored) -> None:
        entry.message = None
        self._account(-entry.cost_bytes)
        self.resident = False

    def fill(self, contents: Contents) -> None:
        """Messages that are missing were damaged, and are gone."""
        first, marks, missing = len(self.entries), self._cold_marks, self._cold_count
        shelf = self.shelf or Shelf()
        self._make_room_for_cold()
        for payload in contents.payloads:
            reader = RecordReader(payload, self._journal.epoch)
            while (message := reader.read()) is not None:
                message.redelivered = reader.redelivered  # its dead letter may be a repeat too
                self.reused = reader.number >> _SLOT_BITS
                slot = reader.number & SLOT_MASK
                if reader.large_bytes:
                    if slot not in self.bodies:
                        continue
                    message.body = self.bodies[slot]
                    self.bodies[slot].digest = reader.digest
                entry = self.entries[slot] if slot < len(self.entries) else None
                if entry is not None:
                    if entry.message is not None:
                        continue
                    entry.message = message
                elif 0 <= slot - first < len(marks) and marks[slot - first] != states.SETTLED:
                    entry = self._thaw(
                        message, slot, marks[slot - first], self._cold_returns, reader.expires_at
                    )
                    self._cold_body_bytes -= entry.body_bytes
                    missing -= 1
                elif slot < len(shelf.marks) and shelf.marks[slot] != states.SETTLED:
                    entry = self._thaw(message, slot, shelf.marks[slot], shelf.histories, reader.expires_at)
                    shelf.body_bytes -= entry.body_bytes
                else:
                    continue
                self._account(entry.cost_bytes)
        self.resident = True
        self._stand_in_for_damaged(shelf)
        self.lane.count_out(missing, self._cold_body_bytes)
        lost = missing + sum([each.message is None for each in self.entries[:first] if each is not None])
        self._clear_cold(missing, bytes(first) + marks)
        _report_damage(self, lost, contents.damaged)
        self.lane.owner.wake()

    def _stand_in_for_damaged(self, shelf: Shelf) -> None:
        """An entry with no message is dropped when its siding lets it go."""
        for slot, mark in enumerate(shelf.marks):
            if mark != states.SETTLED and self.entries[slot] is None:
                entry = self._thaw(_NO_MESSAGE, slot, mark, shelf.histories, NEVER)
                entry.message = None
                entry.body_bytes, shelf.body_bytes = shelf.body_bytes, 0
        shelf.forget_frozen()

    def _thaw(
        self, message: Message, slot: int, mark: int, histories: dict[int, int], expires_at: float
    ) -> Stored:
        entry = self.entries[slot] = Stored(message, self, slot, mark == states.DURABLE)
        entry.saved = True
        history = histories.get(slot, 0)
        entry.returns = history & (states.RELEASED - 1)
        entry.rejected = history & states.REJECTED != 0
        entry.redelivered = self.suspect or slot in histories
        entry.released = history & states.RELEASED != 0 and not self.suspect
        entry.expires_at = 0.0 if entry.rejected else expires_at
        if self.waits is not None:
            entry.due_at = self.waits.get(slot, 0.0)
        return entry

    # The store's copy

    @property
    def sparse(self) -> bool:
        if not self.sealed or self._cold_marks or self._has_frozen or self._stored_bytes < PAGE_BYTES // 16:
            return False
        return self._tallied().live_bytes * 4 < self._stored_bytes

    def rewrite(self) -> None:
        self._forget()
        for entry in self.entries:
            if entry is not None and entry.saved:
                self._save(entry)

    def collect(self, changes: Changes) -> None:
        """Messages that were settled in the meantime are never written."""
        self.dirty = False
        self._committing_wipe = self._wipe
        if self._wipe:
            self._wipe = False
            if self.dropped:
                self._journal.drop(self.id, changes)
            else:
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
                if isinstance(message.body, PagedBody):
                    message.body.save()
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
        if not self._wipe:  # a later wipe has already listed all that is to be kept
            self._unwritten = self._committing + self._unwritten
        self._wipe = self._wipe or self._committing_wipe
        self._committing = []
        self._journal.touch(self)

    def restore(self, state: states.State, suspect: bool, bodies: Bodies) -> None:
        """Become the cold page that `state` describes."""
        self.expiring = state.expiring
        self._stamps = state.stamps
        if not state.stamps:  # an earlier release stored it
            self._stamp(0)
        self._cold_marks = state.marks
        self._cold_returns = states.read_histories(state.histories)
        self._cold_body_bytes = self._cold_durable_bytes = state.body_bytes
        self._stored_bytes = state.stored_bytes
        self.bodies = {slot: bodies.restore(first, size_bytes) for slot, first, size_bytes in state.bodies}
        self.waits = {slot: self._journal.epoch + due_ms / 1000 for slot, due_ms in state.waits} or None
        for slot, notes in state.notes.items():
            self._set_notes(slot, notes)
        self.suspect = suspect
        self.sealed = True
        self.resident = False
        self.live = self._cold_marks.count(states.DURABLE)
        self.lane.count_out(-self.live, -state.body_bytes)
        if not self.live:
            self.drop()
        elif self.expiring:
            self.lane.owner.watch_expiry()

    def _state(self) -> bytes:
        """What a restart should find, so transient messages count as settled."""
        tally = self._tallied()
        state = states.State(self.lane.key, self.lane.priority, bytes(tally.marks))
        state.expiring = self.expiring
        state.stamps = self._stamps
        state.stored_bytes = self._stored_bytes
        state.body_bytes = tally.durable_bytes
        histories = list(tally.returns.values())
        shelf = self.shelf
        if shelf is not None and self._has_frozen:
            frozen = states.durable_only(bytes(shelf.marks)).ljust(len(state.marks), b"\0")[
                : len(state.marks)
            ]
            state.marks = (int.from_bytes(state.marks) | int.from_bytes(frozen)).to_bytes(len(frozen))
            state.body_bytes += shelf.durable_bytes
            histories += [states.write_history(slot, each) for slot, each in shelf.histories.items()]
        if self.waits is not None:
            epoch = self._journal.epoch
            state.waits = [(slot, max(int((at - epoch) * 1000) + 1, 0)) for slot, at in self.waits.items()]
        if self.has_cold:
            tail = Tally(self._tail, len(self.entries) + len(self._cold_marks))
            state.marks += states.durable_only(self._cold_marks) + bytes(tail.marks)
            state.body_bytes += self._cold_durable_bytes + tail.durable_bytes
            histories += [states.write_history(slot, each) for slot, each in self._cold_returns.items()]
            histories += tail.returns.values()
        state.histories = b"".join(histories)
        if self.notes is not None:
            state.notes = {
                slot: each for slot, each in self.notes.items() if state.marks[slot] == states.DURABLE
            }
        for slot, body in self.bodies.items():
            if state.marks[slot] == states.DURABLE:
                state.bodies.append((slot, body.first, body.size_bytes))
        return state.encode()

    def _tallied(self) -> Tally:
        tally = self._tally or Tally(self.entries, 0)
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
        if self.sealed or not self.resident or self.reused >= _MOST_REUSED:
            self.drop()
            return
        # A queue whose consumers keep up runs empty at every message, so its page is used again.
        self.reused += len(self.entries)
        self.entries.clear()
        self.cursor = self._filled_bytes = 0
        if len(self._stamps) > STAMP_BYTES:  # a lone one is for the first slot, and still right
            self._stamps, self._stamp_at = b"", -NEVER
        self._spilled = -1
        if self._stored_bytes or self._unwritten:
            self._forget()

    def _drop_cold(self) -> None:
        self.sealed = True
        count, marks = self._cold_count, bytes(len(self.entries)) + self._cold_marks
        self._make_room_for_cold()
        self._clear_cold(count, marks)

    def _make_room_for_cold(self) -> None:
        self.entries.extend([None] * len(self._cold_marks))
        self.entries += self._tail
        self._tail = []
        self._tally = None

    def _clear_cold(self, gone: int, marks: bytes) -> None:
        self._cold_marks = b""
        self._cold_returns = {}
        self._cold_body_bytes = self._cold_durable_bytes = 0
        self._lose(gone, marks)

    def _lose(self, count: int, marks: bytes) -> None:
        """So many of the marked slots have no entry, and are gone."""
        if not count:
            return
        for slot, mark in enumerate(marks if self.bodies or self.waits or self.notes else b""):
            if mark != states.SETTLED and self.entries[slot] is None:
                self.bodies.pop(slot, None)
                self._set_notes(slot, b"")
                if self.waits is not None:
                    self.waits.pop(slot, None)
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


def _cost_of(notes: bytes) -> int:
    return len(notes) + ENTRY_BYTES if notes else 0


def _report_damage(page: Page, lost: int, damaged: list[tuple[int, int]]) -> None:
    if lost:
        log.error(
            "%s: lost %d messages of page %d to damage in the store",
            page.lane.owner.describe(),
            lost,
            page.id,
        )
    for first, last in damaged:
        log.error(
            "%s: messages %d to %d of page %d failed their checksum; "
            "they are kept in the store's table 'damaged' and will not be delivered",
            *(page.lane.owner.describe(), first, last, page.id),
        )
