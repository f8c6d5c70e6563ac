"""The data folder: who may read it, and how much room it has."""

import shutil
import stat
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import trio

from meshbroker.config.os_errors import in_words
from meshbroker.log import log
from meshbroker.store import reserve
from meshbroker.store.interface import StoreError
from meshbroker.store.sqlite import FILE_NAME

_MEASURE_EVERY_S = 1.0
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def create(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StoreError(f"cannot use the data folder {folder}: {error.strerror}") from error


def make_private(folder: Path) -> None:
    """The store creates its folder and files private, but they may be older than this run."""
    for path in (folder, *folder.glob(f"{FILE_NAME}*"), *folder.glob(reserve.FILE_NAME)):
        try:
            mode = path.stat().st_mode
            if mode & _OTHERS and mode & stat.S_ISVTX:
                log.warning("%s is a shared folder; give the node a data_dir of its own", path)
            elif mode & _OTHERS:
                path.chmod(stat.S_IMODE(mode) & ~_OTHERS)
                log.info("made %s private to its owner", path)
        except OSError as error:
            log.warning("cannot make %s private to its owner: %s", path, in_words(error))


async def watch_free_disk(
    report: Callable[[int], None], folder: Path, task_status: trio.TaskStatus[None]
) -> NoReturn:
    """Counts as started once the node has the first figure."""
    report(await _measure(folder))
    task_status.started()
    while True:
        await trio.sleep(_MEASURE_EVERY_S)
        report(await _measure(folder))


async def _measure(folder: Path) -> int:
    try:
        return await trio.to_thread.run_sync(_free_bytes, folder, abandon_on_cancel=True)
    except OSError as error:
        raise StoreError(f"cannot use the data folder {folder}: {error.strerror}") from error


def _free_bytes(folder: Path) -> int:
    return shutil.disk_usage(folder).free - reserve.owed_bytes(folder / FILE_NAME)
