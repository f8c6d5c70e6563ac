"""Telling systemd how the node is, where it has asked to be told."""

import os
import socket
import time

from meshbroker.config.os_errors import in_words
from meshbroker.log import log


def ready(status: str) -> None:
    _notify("READY=1", f"STATUS={status}")


def reloading() -> None:
    _notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")


def stopping() -> None:
    _notify("STOPPING=1", "STATUS=stopping")


def _notify(*lines: str) -> None:
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.settimeout(1)
            sock.sendto("\n".join(lines).encode(), "\0" + address[1:] if address[0] == "@" else address)
    except OSError as error:
        log.warning("cannot notify systemd at NOTIFY_SOCKET: %s", in_words(error))
