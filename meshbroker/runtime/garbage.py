"""When the cycle collector runs, and when freed memory goes back to the system.

Messages are freed by reference counts, so collecting by the number of allocations only costs time while
many are queued. Closed connections and deleted queues are cycles, though, and are collected by the clock.
"""

import gc
import time
from typing import NoReturn

import trio

_EVERY_S = 5.0
_TIME_SHARE = 0.005
_SPARE_HEAP_BYTES = 16 << 20


def start_collecting() -> None:
    """Call before any node is built: what exists now, the modules, is never looked at again."""
    gc.freeze()
    gc.set_threshold(100_000, 10, 10)
    # glibc keeps twice the largest block that was ever freed. With less, large messages shrink and grow
    # the heap at every turn, and a third of the time goes to page faults.
    bytes(_SPARE_HEAP_BYTES // 2)
    trio.lowlevel.spawn_system_task(_collect)


async def _collect() -> NoReturn:
    pause_s = _EVERY_S
    while True:
        await trio.sleep(pause_s)
        began = time.thread_time()
        gc.collect()
        pause_s = max(_EVERY_S, (time.thread_time() - began) / _TIME_SHARE)
