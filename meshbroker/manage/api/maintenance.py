"""Reloading and backing up."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from meshbroker.config.errors import ConfigError
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.replies import reply
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.logins import ADMINISTRATOR
from meshbroker.store.interface import BackupError

_CHUNK_BYTES = 256 << 10
_SCRATCH = ".unfinished-backup-"


def remove_unfinished_backups(data_dir: Path) -> None:
    """A crash during a backup leaves one."""
    for folder in data_dir.glob(f"{_SCRATCH}*"):
        shutil.rmtree(folder, ignore_errors=True)


async def _reload(call: Call) -> Response:
    try:
        return reply({"changes": await call.backend.controls.reload(call.caller.name)})
    except ConfigError as error:
        raise ApiError(400, str(error)) from None


async def _try_reload(call: Call) -> Response:
    """It has a path of its own, as an older node would ignore a parameter and reload."""
    try:
        return reply({"changes": await call.backend.controls.try_reload(), "dry_run": True})
    except ConfigError as error:
        raise ApiError(400, str(error)) from None


async def _backup(call: Call) -> Response:
    try:
        # Beside the store, as the system's temporary folder may be small, or in memory.
        with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=call.context.settings.node.data_dir) as folder:
            path = Path(folder, "store")
            await call.backend.controls.backup(path)
            copy = path.open("rb")  # it outlives its name, so nothing is left however the download ends
    except (BackupError, OSError) as error:
        raise ApiError(503, str(error)) from None
    headers = {
        "content-length": str(os.fstat(copy.fileno()).st_size),
        "content-disposition": 'attachment; filename="store.sqlite3"',
    }
    return _Download(copy, headers)


class _Download(StreamingResponse):
    def __init__(self, file: BinaryIO, headers: dict[str, str]) -> None:
        chunks: Iterator[bytes] = iter(lambda: file.read(_CHUNK_BYTES), b"")
        super().__init__(chunks, headers=headers, media_type="application/octet-stream")
        self._file = file

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._file:
            await super().__call__(scope, receive, send)


ROUTES = [
    route("POST", "/api/reload", _reload, ADMINISTRATOR),
    route("POST", "/api/reload/dry-run", _try_reload, ADMINISTRATOR),
    route("GET", "/api/backup", _backup, ADMINISTRATOR),
]
