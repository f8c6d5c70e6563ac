"""Zstandard. The core may import no third-party package, so this module stays plain Python."""

import sys
from functools import cache
from importlib import import_module
from typing import Any

from meshbroker.log import log

_LEVEL = 1  # on batches of JSON, higher ones only take longer
_MOST_WINDOW_LOG = 18  # or a frame's header alone could ask for 128 MiB


@cache
def is_available() -> bool:
    """Python 3.14 and later have it only if they were built with libzstd."""
    try:
        _library()
    except ImportError as error:
        log.warning("this node's links are not compressed, as its Python has no zstd (%s)", error)
        return False
    return True


def compress(data: bytes) -> bytes:
    """With a fresh context, so its size depends on nothing else."""
    frame: bytes = _library().compress(data, _LEVEL)
    return frame


def expand(frame: bytes, size_bytes: int) -> bytes:
    """Raises ValueError unless it is one frame of just that size. It never makes more."""
    library = _library()
    reader = library.ZstdDecompressor(
        options={library.DecompressionParameter.window_log_max: _MOST_WINDOW_LOG}
    )
    try:
        data: bytes = reader.decompress(frame, size_bytes + 1)
    except library.ZstdError as error:
        raise ValueError(str(error)) from None
    if len(data) != size_bytes or not reader.eof or reader.unused_data:
        raise ValueError(f"it is not one frame of {size_bytes} bytes")
    return data


@cache
def _library() -> Any:
    # Many nodes never need it, and a wheel's build does not have it.
    return import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
