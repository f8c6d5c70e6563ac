"""A page's state, as the store has it.

First come its backlog, priority, flags, number of slots, durable body bytes and stored bytes. Then a mark for
each slot; any large bodies, back-offs, notes and stamps, each after their count; and the history of each
message that is redelivered.
"""

import struct
from typing import Final

from meshbroker.broker.storage.arrivals import STAMP_BYTES

# A slot's mark.
SETTLED: Final = 0
DURABLE: Final = 1
TRANSIENT: Final = 2

# In a history, beside the count of requeues.
REJECTED: Final = 1 << 31  # it waits to be dead-lettered
RELEASED: Final = 1 << 30

_EXPIRING: Final = 1
_HAS_BODIES: Final = 2
_HAS_WAITS: Final = 4
_HAS_NOTES: Final = 8
_HAS_STAMPS: Final = 16
_HEAD: Final = struct.Struct(">QBBHQQ")
_COUNT_BYTES: Final = 2
_BODY: Final = struct.Struct(">HQI")
_WAIT: Final = struct.Struct(">HQ")
_NOTE: Final = struct.Struct(">HH")
_HISTORY: Final = struct.Struct(">HI")


class State:
    def __init__(self, key: int, priority: int, marks: bytes) -> None:
        self.key = key
        self.priority = priority
        self.marks = marks
        self.expiring = False
        self.body_bytes = 0
        self.stored_bytes = 0
        self.bodies: list[tuple[int, int, int]] = []  # each a slot, a first piece and a size
        self.waits: list[tuple[int, int]] = []  # each a slot, and when it is due in ms of the store's time
        self.notes: dict[int, bytes] = {}  # by slot
        self.stamps = b""
        self.histories = b""

    def encode(self) -> bytes:
        flags = (_EXPIRING if self.expiring else 0) | (_HAS_BODIES if self.bodies else 0)
        flags |= (_HAS_WAITS if self.waits else 0) | (_HAS_NOTES if self.notes else 0)
        flags |= _HAS_STAMPS if self.stamps else 0
        head = _HEAD.pack(self.key, self.priority, flags, len(self.marks), self.body_bytes, self.stored_bytes)
        parts = [head, self.marks]
        if self.bodies:
            parts += [len(self.bodies).to_bytes(_COUNT_BYTES), *[_BODY.pack(*each) for each in self.bodies]]
        if self.waits:
            parts += [len(self.waits).to_bytes(_COUNT_BYTES), *[_WAIT.pack(*each) for each in self.waits]]
        if self.notes:
            parts.append(len(self.notes).to_bytes(_COUNT_BYTES))
            parts += [_NOTE.pack(slot, len(notes)) + notes for slot, notes in self.notes.items()]
        if self.stamps:
            parts += [(len(self.stamps) // STAMP_BYTES).to_bytes(_COUNT_BYTES), self.stamps]
        return b"".join([*parts, self.histories])


# That of a piece, and of a page whose batches are yet to be dropped. No backlog has its key.
NO_STATE: Final = State(0, 0, b"").encode()


def decode_state(data: bytes) -> State:
    key, priority, flags, slots, body_bytes, stored_bytes = _HEAD.unpack_from(data)
    at = _HEAD.size + slots
    state = State(key, priority, data[_HEAD.size : at])
    state.expiring = flags & _EXPIRING != 0
    state.body_bytes, state.stored_bytes = body_bytes, stored_bytes
    if flags & _HAS_BODIES:
        start = at + _COUNT_BYTES
        at = start + int.from_bytes(data[at:start]) * _BODY.size
        state.bodies = list(_BODY.iter_unpack(data[start:at]))
    if flags & _HAS_WAITS:
        start = at + _COUNT_BYTES
        at = start + int.from_bytes(data[at:start]) * _WAIT.size
        state.waits = list(_WAIT.iter_unpack(data[start:at]))
    if flags & _HAS_NOTES:
        count, at = int.from_bytes(data[at : at + _COUNT_BYTES]), at + _COUNT_BYTES
        for _ in range(count):
            slot, size = _NOTE.unpack_from(data, at)
            at += _NOTE.size + size
            state.notes[slot] = data[at - size : at]
    if flags & _HAS_STAMPS:
        start = at + _COUNT_BYTES
        at = start + int.from_bytes(data[at:start]) * STAMP_BYTES
        state.stamps = data[start:at]
    state.histories = data[at:]
    return state


def write_history(slot: int, history: int) -> bytes:
    return _HISTORY.pack(slot, history)


def read_histories(data: bytes) -> dict[int, int]:
    return dict(_HISTORY.iter_unpack(data))


def durable_only(marks: bytes) -> bytes:
    return marks.replace(bytes([TRANSIENT]), bytes([SETTLED]))
