"""The file by which commands find a node's HTTP listener."""

import fcntl
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from meshbroker.config.os_errors import in_words
from meshbroker.log import log

FILE_NAME = "http.json"


@contextmanager
def announced(folder: Path, url: str, token: str, standby: bool) -> Iterator[None]:
    """Its writer keeps it locked. Where processes share a folder, a standby leaves another's file alone."""
    path = folder / FILE_NAME
    with ExitStack() as stack:
        try:
            if not (standby and is_announced(folder)):
                handle, name = tempfile.mkstemp(dir=folder, prefix=f".{FILE_NAME}.")
                stack.callback(os.close, handle)
                stack.callback(_remove, Path(name), handle)
                stack.callback(_remove, path, handle)
                fcntl.flock(handle, fcntl.LOCK_EX)
                os.write(handle, json.dumps({"url": url, "token": token}).encode())
                os.replace(name, path)
        except OSError as error:  # a node on a full disk must still start, so that its queues can be drained
            stack.close()
            log.warning("cannot write %s: %s; commands need --url to find this node", path, in_words(error))
        yield


def is_announced(folder: Path) -> bool:
    """Whether a running node holds the file."""
    try:
        with (folder / FILE_NAME).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _remove(path: Path, handle: int) -> None:
    with suppress(OSError):
        if os.path.samestat(path.stat(), os.fstat(handle)):
            path.unlink()
