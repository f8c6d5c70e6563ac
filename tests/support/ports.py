"""Loopback ports that stay free while a node is down."""

import random
import socket
from contextlib import ExitStack, contextmanager

HOST = "127.0.0.1"


@contextmanager
def reserved_port(among=range(16000, 25000), offsets=(0,)):
    """Yield a free TCP port, which no parallel test run will pick until the block ends.

    It lies below the range that the kernel gives to outgoing connections. The UDP port of the same
    number is held as a lock. The ports at `offsets` from it are reserved with it.
    """
    for port in random.SystemRandom().sample(among, 100):
        with ExitStack() as locks:
            try:
                for offset in offsets:
                    locks.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind((HOST, port + offset))
                    with socket.socket() as probe:
                        probe.bind((HOST, port + offset))
            except OSError:
                continue
            yield port
            return
    raise RuntimeError("no free loopback port")
