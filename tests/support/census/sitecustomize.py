"""With this folder on its PYTHONPATH, a node answers SIGUSR1 by logging what it keeps in memory."""

import gc
import os
import signal
import sys


def report(*_):
    gc.collect()
    queue_type = sys.modules["meshbroker.broker.queue"].Queue
    queues = sum(type(each) is queue_type for each in gc.get_objects())
    os.write(2, f"census of queues and allocated blocks: {queues} {sys.getallocatedblocks()}\n".encode())


signal.signal(signal.SIGUSR1, report)
