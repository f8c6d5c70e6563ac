"""*Notes* are the annotations that a 1.0 consumer adds to a message that it gives up: a map, encoded."""

from typing import Final

from meshbroker.wire.values.conversion import as_field
from meshbroker.wire.values.errors import Refusal
from meshbroker.wire.values.scalars import to_bytes
from meshbroker.wire.values.typed import entries_of, symbol_map

MOST_NOTE_BYTES: Final = 8 << 10  # of one message


def checked_notes(annotations: bytes) -> bytes:
    """Those whose names begin with x-, as the standard reserves all others."""
    if len(annotations) > MOST_NOTE_BYTES:
        raise Refusal(f"an outcome's annotations have {len(annotations)} bytes, more than {MOST_NOTE_BYTES}")
    entries = entries_of(annotations)
    kept = {name: value for name, value in entries.items() if name[:2] == "x-" and len(to_bytes(name)) < 256}
    for value in kept.values():
        as_field(value)
    return symbol_map(kept) if kept else b""


def joined(older: bytes, newer: bytes) -> bytes:
    """The older give way, if there is no room for both."""
    both = symbol_map(entries_of(older) | entries_of(newer)) if older else newer
    return both if len(both) <= MOST_NOTE_BYTES else newer
