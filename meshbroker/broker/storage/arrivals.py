"""When a page's messages arrived, in a few bytes that stay in memory and are stored with its state.

A *stamp* is a slot and a time, and stands for the slots up to the next stamp. So a message may seem older
than it is, but never younger.
"""

import struct
from typing import Final

STAMP: Final = struct.Struct(">HQ")  # the time is in ms of the store's time
STAMP_BYTES: Final = 10
STAMP_EVERY_S: Final = 1.0
MOST_STAMPS: Final = 32


def stamped(stamps: bytes, slot: int, store_time_s: float) -> bytes:
    """Past the limit, the stamp goes whose loss adds least to its messages' ages, in proportion."""
    now_ms = max(int(store_time_s * 1000), 0)
    stamps += STAMP.pack(slot, now_ms)
    if len(stamps) <= MOST_STAMPS * STAMP_BYTES:
        return stamps
    times: list[int] = [at for _, at in STAMP.iter_unpack(stamps)]
    errors = [
        (times[at + 1] - times[at - 1]) / (abs(now_ms - times[at + 1]) + 1) for at in range(1, MOST_STAMPS)
    ]
    start = (errors.index(min(errors)) + 1) * STAMP_BYTES
    return stamps[:start] + stamps[start + STAMP_BYTES :]


def store_time_of(stamps: bytes, slot: int) -> float:
    found_ms: int = 0
    for first, at_ms in STAMP.iter_unpack(stamps):
        if first <= slot:
            found_ms = at_ms
    return found_ms / 1000
