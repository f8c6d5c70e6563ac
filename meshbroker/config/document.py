"""From a file to a parsed TOML document."""

from collections.abc import Container
from pathlib import Path
from typing import Any

import tomli

from meshbroker.config.errors import BadValue

MAX_FILE_BYTES = 16 * 1024 * 1024

# What to do about the parser's commonest complaints, by how they start.
_MENDS = {
    "Invalid value": 'put text in "straight quotes", and write true and false in lower case',
    "Unescaped '\\'": "write a path with / or in 'single quotes'",
    "Invalid hex value": "write a path with / or in 'single quotes'",
    "Illegal character": "close the quotes on that line",
    "Unterminated string": "close the quotes",
    "Cannot overwrite a value": "set each key only once in a table",
    "Cannot declare": "write a [table] only once, and each item of a list under [[double brackets]]",
}
_GENERAL_MEND = "write one key = value, [table] or [[table]] to a line"


def read_bytes(path: Path, most_bytes: int, if_larger: str) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except OSError as error:
        raise BadValue(f"cannot be read ({error.strerror}); give the path of a readable file") from None
    if len(data) > most_bytes:
        raise BadValue(f"is larger than {most_bytes >> 20} MiB; {if_larger}")
    return data


def read_text(path: Path) -> str:
    data = read_bytes(path, MAX_FILE_BYTES, "check that it is the right file")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadValue(f"is not UTF-8 text (line {line}); save it as UTF-8") from None


def parse(text: str, known_keys: Container[str]) -> dict[str, Any]:
    try:
        return tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        # Any text on a broken line may be a password, so only a key that we know is repeated.
        key = error.doc.split("\n")[error.lineno - 1].partition("=")[0].strip()
        place = f"line {error.lineno}, column {error.colno}" + (f", at {key}" if key in known_keys else "")
        raise BadValue(f"is not valid TOML ({place}): {error.msg}; {_mend(error)}") from None
    except (RecursionError, ValueError):
        raise BadValue("holds a number too long or a value nested too deeply; simplify it") from None


def _mend(error: tomli.TOMLDecodeError) -> str:
    character = error.doc[error.pos : error.pos + 1]
    if not character.isprintable() and character not in "\n\t":
        return f"replace the invisible character U+{ord(character):04X} with a plain space or line end"
    return next((mend for start, mend in _MENDS.items() if error.msg.startswith(start)), _GENERAL_MEND)
