"""What is left of a damaged store, as rows for a new one."""

from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from zlib_ng.zlib_ng import crc32

from meshbroker.store.blocks import ALL_IDS, Blocks, hides_commits
from meshbroker.store.interface import StoreDamaged, StoreError
from meshbroker.store.payloads import PayloadReader, extent_in
from meshbroker.store.rows import Row, place_of_batch


def log_of(store: Path) -> Path:
    return store.with_name(f"{store.name}-wal")


@contextmanager
def reading(store: Path, file: int, past_errors: bool = False) -> Iterator[Blocks]:
    """The caller opens and closes the file, since closing it gives up this process's lock on the store."""
    try:
        with ExitStack() as stack:
            log = None
            with suppress(FileNotFoundError):
                log = stack.enter_context(log_of(store).open("rb")).fileno()
            yield Blocks(file, log, past_errors)
    except OSError as error:
        raise StoreError(f"cannot read {store}: {error.strerror}") from error


def check_log(store: Path) -> None:
    """Before SQLite opens the store: it takes a fault in the log for its end, and overwrites the rest."""
    try:
        with suppress(FileNotFoundError), log_of(store).open("rb") as log, store.open("rb") as file:
            if hides_commits(file.fileno(), log.fileno()):
                raise StoreDamaged(f"{log_of(store)} is damaged, and a start would lose its later commits")
    except OSError as error:
        raise StoreError(f"cannot read {store}: {error.strerror}") from error


class Remains:
    """Batches that fail their checksum move to the table 'damaged', which must be asked for after them.

    With `payloads`, the rows take in what the payload files hold. Without, they go on naming those.
    """

    def __init__(
        self, blocks: Blocks, dropped_pages: Container[int] = (), payloads: PayloadReader | None = None
    ) -> None:
        self.pages: set[int] = set()  # those with a sound batch
        self.spoiled: list[int] = []  # the ids of the other batches
        self._blocks = blocks
        self._dropped_pages = dropped_pages
        self._payloads = payloads

    def rows(self, table: str) -> Iterator[Row]:
        if table != "batches":
            yield from self._blocks.rows(table)
        else:
            for row in self._batches(ALL_IDS):
                page = place_of_batch(row[0])[0]
                if crc32(row[3]) != row[2] and not extent_in(row):
                    self.spoiled.append(row[0])
                elif page not in self._dropped_pages:
                    self.pages.add(page)
                    yield row
        if table == "damaged":
            for batch in self.spoiled:
                yield from self._batches((batch, batch))

    def _batches(self, ids: tuple[int, int]) -> Iterator[Row]:
        rows = self._blocks.rows("batches", ids)
        return rows if self._payloads is None else map(self._payloads.whole, rows)
