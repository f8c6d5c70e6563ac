"""`backup` and `reload`."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from meshbroker.cli.client import Client, api
from meshbroker.cli.commands.remote import remote
from meshbroker.cli.options import file_argument, option
from meshbroker.cli.terminal.failures import Failure
from meshbroker.cli.terminal.output import Result, text
from meshbroker.cli.terminal.wording import size
from meshbroker.config.os_errors import in_words
from meshbroker.store.blocks import MAGIC
from meshbroker.store.disk import sync

_COPY_TIMEOUT_S = 3600.0  # the node sends nothing until it has made its copy


@remote
def reload(
    client: Client,
    dry_run: Annotated[bool, option("--dry-run", "List what would change, and change nothing.")] = False,
) -> Result:
    """Make a running node apply its changed file."""
    if dry_run:
        answer = client.post(api("reload", "dry-run"))
        verdict = "a dry run: none of that was applied" if answer["changes"] else "nothing would change"
        return Result(answer, lambda: map(text, [*answer["changes"], verdict]))
    answer = client.post(api("reload"))
    return Result(answer, lambda: map(text, answer["changes"] or ["nothing has changed"]))


@remote
def backup(
    client: Client,
    file: Annotated[Path, file_argument("Where to write the copy.")],
    force: Annotated[bool, option("--force", "Replace FILE if it exists.")] = False,
) -> Result:
    """Save a consistent copy of a running node's store."""
    client.timeout_s = _COPY_TIMEOUT_S
    try:
        if file.exists() and not file.is_file():
            raise Failure(f"{file} is not a plain file; name the file to write")
        if file.exists() and not force:
            raise Failure(f"{file} exists; choose another name, or replace it with --force")
        if Path(f"{file}-wal").exists():
            raise Failure(f"{file} is a store in use, as {file}-wal shows; choose another name")
        written = _save(client.download(api("backup")), file)
    except OSError as error:
        raise Failure(f"cannot write {file}: {in_words(error)}") from None
    return Result({"file": str(file), "bytes": written}, f"wrote {file} ({size(written)})")


def _save(chunks: Iterable[bytes], file: Path) -> int:
    """The file appears whole, synced and private, or not at all. Returns its size."""
    descriptor, partial = tempfile.mkstemp(dir=file.parent, prefix=".meshbroker-", suffix=".partial")
    try:
        with open(descriptor, "w+b") as stream:
            written = sum(map(stream.write, chunks))
            stream.seek(0)
            if stream.read(len(MAGIC)) != MAGIC:
                raise Failure(f"the answer is not a store, so {file} was not written")
            os.fsync(descriptor)
        os.replace(partial, file)
    finally:
        Path(partial).unlink(missing_ok=True)
    sync(file.parent)
    return written
