"""With this folder on its PYTHONPATH, a node answers SIGUSR1 by logging what it keeps in memory."""

import gc
import os
import signal
import sys
import weakref

_BLOCKS_PER_MARK = 5


def report(*_):
    gc.collect()
    kinds = [(type(each).__name__, each) for each in gc.get_objects() if _is_ours(each)]
    queues = sum(kind == "Queue" for kind, _ in kinds)
    # A far binding that is yet to be withdrawn, or a commit on its way, holds memory for a while only.
    busy = sum(kind in ("Tap", "Job") or (kind == "Journal" and not each.settled) for kind, each in kinds)
    # These come and go, within bounds: a link's notes of unconfirmed bytes, and SQLite's of old cursors.
    passing = _BLOCKS_PER_MARK * sum(kind == "_Mark" for kind, _ in kinds)
    passing += sum(type(each) is weakref.ref and each() is None for each in gc.get_objects())
    del kinds
    blocks = sys.getallocatedblocks() - passing
    os.write(2, f"census of queues, unfinished work, blocks: {queues} {busy} {blocks}\n".encode())


def _is_ours(each):
    return str(type(each).__module__).startswith("meshbroker.")


signal.signal(signal.SIGUSR1, report)
