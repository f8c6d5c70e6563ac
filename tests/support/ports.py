"""Loopback ports that stay free while a node is down."""

import random
import socket
from contextlib import contextmanager

HOST = "127.0.0.1"


@contextmanager
def reserved_port():
    """Yield a free TCP port, which no parallel test run will pick until the block ends.

    It lies below the range that the kernel gives to outgoing connections. The UDP port of the same
    number is held as a lock.
    """
    for port in random.SystemRandom().sample(range(16000, 25000), 100):
        with socket.socket(type=socket.SOCK_DGRAM) as lock:
            try:
                lock.bind((HOST, port))
                with socket.socket() as probe:
                    probe.bind((HOST, port))
            except OSError:
                continue
            yield port
            return
    raise RuntimeError("no free loopback port")
