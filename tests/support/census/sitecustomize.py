"""With this folder on its PYTHONPATH, a node answers SIGUSR1 by logging what it keeps in memory."""

import gc
import os
import signal
import sys
import weakref

# These hold memory for a while only: a far binding that is yet to be withdrawn, a commit on its way, and a
# link's note of bytes whose arrival is yet to be confirmed.
_UNFINISHED = ("Tap", "Job", "_Mark")


def report(*_):
    gc.collect()
    queues, busy = _count_queues_and_unfinished_work()
    # SQLite's notes of old cursors come and go, within bounds.
    passing = sum(type(each) is weakref.ref and each() is None for each in gc.get_objects())
    # The interpreter keeps names that were looked up, and in its free lists what the counting above used.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    gc.collect()
    blocks = sys.getallocatedblocks() - passing
    os.write(2, f"census of queues, unfinished work, blocks: {queues} {busy} {blocks}\n".encode())


def _count_queues_and_unfinished_work():
    kinds = [(type(each).__name__, each) for each in gc.get_objects() if _is_ours(each)]
    queues = sum(kind == "Queue" for kind, _ in kinds)
    busy = sum(kind in _UNFINISHED or (kind == "Journal" and not each.settled) for kind, each in kinds)
    return queues, busy


def _is_ours(each):
    return str(type(each).__module__).startswith("meshbroker.")


signal.signal(signal.SIGUSR1, report)
