"""When the cycle collector runs.

Messages are freed by reference counts, so collecting by the number of allocations only costs time while
many are queued. Closed connections and deleted queues are cycles, though, and are collected by the clock.
"""

import gc
import time
from typing import NoReturn

import trio

_EVERY_S = 5.0
_TIME_SHARE = 0.005


def start_collecting() -> None:
    """Call before any node is built: what exists now, the modules, is never looked at again."""
    gc.freeze()
    gc.set_threshold(100_000, 10, 10)
    trio.lowlevel.spawn_system_task(_collect)


async def _collect() -> NoReturn:
    pause_s = _EVERY_S
    while True:
        await trio.sleep(pause_s)
        began = time.thread_time()
        gc.collect()
        pause_s = max(_EVERY_S, (time.thread_time() - began) / _TIME_SHARE)
