"""`restore`: a backup takes the place of a stopped node's store."""

import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from meshbroker.cli.commands.store import stopped_database
from meshbroker.cli.finding import node_file
from meshbroker.cli.options import AsJson, file_argument, option
from meshbroker.cli.terminal.failures import Failure, report
from meshbroker.cli.terminal.output import Result, text
from meshbroker.cli.terminal.wording import counted

if TYPE_CHECKING:
    from meshbroker.runtime.restoring import Restored

_REPORT_EVERY_S = 2.0


def restore(
    file: Annotated[Path, file_argument("What `meshbroker backup` wrote.")],
    config: Annotated[
        str | None,
        option("--config -c FILE", "The node's file. Default: ./node.toml, or else the default node."),
    ] = None,
    force: Annotated[bool, option("--force", "Take another node's backup.")] = False,
    salvage: Annotated[bool, option("--salvage", "Take what is readable of a damaged backup.")] = False,
    as_json: AsJson = False,
) -> None:
    """Put a backup in the place of a stopped node's store.

    The store that it replaces is kept in the data folder. If it is interrupted, run it again.
    """
    from meshbroker.config.load import defaults, load, load_node
    from meshbroker.runtime.restoring import Restore
    from meshbroker.store.interface import CommitError, StoreError

    source = node_file(config)
    node = defaults().node if source is None else load_node(source)
    work = Restore(file, node.name, node.data_dir, _reporter())
    work.takes_foreign, work.salvages = force, salvage
    try:
        if source is None or node.store is None:
            done = work.into_folder()
        else:
            with stopped_database(load(source)) as database:
                done = work.into_database(database)
    except (StoreError, CommitError) as error:
        raise Failure(str(error)) from None
    facts = asdict(done) | {"node": node.name, "kept": done.kept and str(done.kept)}
    Result(facts, lambda: map(text, _lines(node.name, done))).show(as_json)


def _lines(node: str, done: "Restored") -> Iterator[str]:
    when = "" if done.taken_at is None else time.strftime(" as of %F %T UTC", time.gmtime(done.taken_at))
    yield f"restored {node}{when}; its messages will be flagged redelivered"
    yield from done.notes
    if done.lost:
        yield f"lost to damage: {counted(done.lost, 'message')}"
    if done.kept:
        yield f"the store that it replaces is kept in {done.kept}"
    if done.buffers_for:
        names = ", ".join(done.buffers_for)
        yield f"it keeps copies for {names}; once it runs, use `meshbroker forget` for any that is gone"


def _reporter() -> Callable[[str], None]:
    due = time.monotonic() + _REPORT_EVERY_S

    def tell(state: str) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _REPORT_EVERY_S
            report(state)

    return tell
