"""Standard output. Whatever came from a node or a user is escaped here, and is never read as markup."""

import fcntl
import json
import os
import select
import stat
import sys
import termios
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from rich.console import Console
from rich.text import Text

from meshbroker.cli.terminal.escaping import escaped
from meshbroker.cli.terminal.failures import Failure
from meshbroker.config.os_errors import in_words

_GAP = "  "
_WIDEST = 40
_LOOK_EVERY_MS = 5


def text(value: object, style: str = "") -> Text:
    return Text(escaped(str(value)), style)


def table(
    headings: Sequence[str], rows: Iterable[Sequence[Text | str]], widest: int | None = None
) -> list[Text]:
    """Aligned lines. A heading that starts with > aligns right. `widest` cuts all but the last column.

    Without it nothing is cut: a very long cell pushes along the rest of its own line only.

    Not rich's Table, which takes many seconds over ten thousand rows.
    """
    grid = [[Text(heading.removeprefix(">"), "bold") for heading in headings]]
    grid += [[cell if isinstance(cell, Text) else text(cell) for cell in row] for row in rows]
    for index, heading in enumerate(headings):
        cells = [row[index] for row in grid]
        if widest is not None and index < len(headings) - 1:
            for cell in cells:
                cell.truncate(widest, overflow="ellipsis")
        width = max(length for cell in cells if (length := cell.cell_len) <= (widest or _WIDEST))
        for cell in cells:
            pad = cell.pad_left if heading.startswith(">") else cell.pad_right
            pad(max(0, width - cell.cell_len))
    lines = [Text(_GAP).join(row) for row in grid]
    for line in lines:
        line.rstrip()
    return lines


def hanging(label: Text, sentence: Text) -> list[Text]:
    """On a terminal the sentence wraps at words, clear of its label. Elsewhere it stays one line."""
    console = Console()
    width = max(20, console.width - label.cell_len)
    first, *rest = sentence.wrap(console, width) if console.is_terminal else [sentence]
    return [Text.assemble(label, first), *(Text.assemble(" " * label.cell_len, line) for line in rest)]


def _show_lines(lines: Iterable[Text]) -> None:
    console = Console()
    if console.is_terminal:
        with console.capture() as captured:
            for line in lines:
                console.print(line, soft_wrap=True)
        write(captured.get())
    else:
        write("".join(f"{line.plain}\n" for line in lines))


def show_json(value: object, indent: int | None = 2) -> None:
    write(json.dumps(value, indent=indent) + "\n")  # ASCII only, so no control character gets through


@dataclass(frozen=True)
class Result:
    """What a command did or found: facts for a script, and for a person a sentence, or what makes lines."""

    facts: object
    words: str | Callable[[], Iterable[Text]]
    has_problem: bool = False
    is_empty: bool = False

    def show(self, as_json: bool) -> None:
        if as_json:
            show_json(self.facts)
        elif isinstance(self.words, str):
            write(escaped(self.words) + "\n")
        else:
            _show_lines(self.words())


def is_file() -> bool:
    """Whether the output stays where it is written. What a pipe takes, its reader may never use."""
    return stat.S_ISREG(os.fstat(_descriptor()).st_mode)


def is_pipe() -> bool:
    return stat.S_ISFIFO(os.fstat(_descriptor()).st_mode)


def wait_until_read() -> None:
    """Returns once the reader of the output, a pipe, has taken all that was written."""
    closing = select.poll()
    closing.register(_descriptor(), select.POLLERR)
    closed = False
    while any(fcntl.ioctl(_descriptor(), termios.FIONREAD, bytes(4))):
        if closed:
            raise _unwritable("its reader has left")
        closed = bool(closing.poll(_LOOK_EVERY_MS))


def is_terminal() -> bool:
    return os.isatty(_descriptor())


def sync() -> None:
    """Returns once the output, a file, is on its disk."""
    try:
        os.fsync(_descriptor())
    except OSError as error:
        raise _unwritable(in_words(error)) from None


def write(data: str | bytes) -> None:
    """Returns only once the system has taken all of it."""
    descriptor = _descriptor()
    rest = memoryview(data.encode(sys.stdout.encoding, "backslashreplace") if isinstance(data, str) else data)
    try:
        # Past Python's buffer, which would keep what failed and try it again at exit.
        while rest:
            rest = rest[os.write(descriptor, rest) :]
    except OSError as error:
        raise _unwritable(in_words(error)) from None


def _descriptor() -> int:
    if sys.stdout is None:
        raise _unwritable("standard output is closed")
    return sys.stdout.fileno()


def _unwritable(why: str) -> Failure:
    return Failure(f"cannot write the output: {why}")
