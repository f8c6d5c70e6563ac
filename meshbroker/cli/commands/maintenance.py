"""`backup` and `reload`."""

from pathlib import Path
from typing import Annotated

from meshbroker.cli.client import Client, api
from meshbroker.cli.commands.remote import remote
from meshbroker.cli.options import Force, file_argument, option
from meshbroker.cli.saving import save
from meshbroker.cli.terminal.output import Result, text
from meshbroker.store.blocks import MAGIC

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
    force: Force = False,
) -> Result:
    """Save a consistent copy of a running node's store."""
    client.timeout_s = _COPY_TIMEOUT_S
    return save(client.download(api("backup")), file, force, "a store", MAGIC)
