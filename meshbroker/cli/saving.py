"""Saving what a node sends to a file."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from meshbroker.cli.terminal.failures import Failure
from meshbroker.cli.terminal.output import Result
from meshbroker.cli.terminal.wording import size
from meshbroker.config.os_errors import in_words
from meshbroker.store.disk import sync


def save(chunks: Iterable[bytes], file: Path, force: bool, what: str, start: bytes) -> Result:
    """The file appears whole, synced and private, or not at all. `what` it holds begins with `start`."""
    try:
        if file.exists() and not file.is_file():
            raise Failure(f"{file} is not a plain file; name the file to write")
        if file.exists() and not force:
            raise Failure(f"{file} exists; choose another name, or replace it with --force")
        if Path(f"{file}-wal").exists():
            raise Failure(f"{file} is a store in use, as {file}-wal shows; choose another name")
        written = _write(chunks, file, what, start)
    except OSError as error:
        raise Failure(f"cannot write {file}: {in_words(error)}") from None
    return Result({"file": str(file), "bytes": written}, f"wrote {file} ({size(written)})")


def _write(chunks: Iterable[bytes], file: Path, what: str, start: bytes) -> int:
    descriptor, partial = tempfile.mkstemp(dir=file.parent, prefix=".meshbroker-", suffix=".partial")
    try:
        with open(descriptor, "w+b") as stream:
            written = sum(map(stream.write, chunks))
            stream.seek(0)
            if stream.read(len(start)) != start:
                raise Failure(f"the answer is not {what}, so {file} was not written")
            os.fsync(descriptor)
        os.replace(partial, file)
    finally:
        Path(partial).unlink(missing_ok=True)
    sync(file.parent)
    return written
