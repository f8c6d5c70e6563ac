"""From a node's file and those that it includes to one document."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from meshbroker.config.document import MAX_FILE_BYTES, parse, read_text
from meshbroker.config.errors import BadValue, ConfigError
from meshbroker.config.origins import Origins
from meshbroker.config.os_errors import in_words
from meshbroker.config.settings import Settings
from meshbroker.config.structure import all_keys, anchored, check_outline, make_converter, under

MOST_FILES = 1000
MOST_DEPTH = 8


def read_merged(path: Path) -> tuple[dict[str, Any], Origins]:
    merger = _Merger(path)
    merger.read((path,))
    return merger.document, merger.origins


def read_one(path: Path) -> dict[str, Any]:
    with blaming(Origins(path)):
        return parse(read_text(path), known_keys=set(all_keys(Settings)))


@contextmanager
def blaming(origins: Origins) -> Iterator[None]:
    try:
        yield
    except BadValue as error:
        raise ConfigError(origins.describe(error)) from None


class _Merger:
    def __init__(self, source: Path) -> None:
        self.document: dict[str, Any] = {}
        self.origins = Origins(source)
        self._read: set[str] = set()
        self._bytes = 0

    def read(self, chain: tuple[Path, ...]) -> None:
        """Add the last file, which the others have led to, and then what it includes."""
        file = chain[-1]
        document = read_one(file)
        self._read.add(os.path.realpath(file))
        with blaming(Origins(file)):
            check_outline(document, Settings)
            patterns = document.pop("include", [])
            self._add(document, file, included=len(chain) > 1)
            structure = make_converter(file.parent).structure
            for index, pattern in enumerate(under("include", structure, patterns, tuple[str, ...])):
                under(f"include[{index}]", self._include, pattern, chain)

    def _include(self, pattern: str, chain: tuple[Path, ...]) -> None:
        for file in _matches(chain[-1].parent, pattern):
            real = os.path.realpath(file)
            if not _is_wild(pattern) and real in map(os.path.realpath, chain):
                circle = " includes ".join(map(str, (*chain, file)))
                raise BadValue(f"closes a circle: {circle}; remove it")
            if real not in self._read:
                self._admit(file, len(chain))
                self.read((*chain, file))

    def _admit(self, file: Path, depth: int) -> None:
        if not str(file).isprintable():
            raise BadValue(f"names {str(file)!r}, which holds a control character; rename it")
        try:
            self._bytes += file.stat().st_size
        except OSError as error:
            mend = "copy the file that it links to" if os.path.islink(file) else "correct the path"
            raise BadValue(f"names {file}, which cannot be read ({in_words(error)}); {mend}") from None
        if not file.is_file():
            raise BadValue(f'names {file}, which is not a plain file; for a folder, write "FOLDER/*.toml"')
        if depth > MOST_DEPTH:
            raise BadValue(f"nests includes more than {MOST_DEPTH} deep; name the file in an outer one")
        if len(self._read) > MOST_FILES or self._bytes > MAX_FILE_BYTES:
            raise BadValue(
                f"brings the included files to more than {MOST_FILES}, or {MAX_FILE_BYTES >> 20} MiB; "
                "check that it names the right ones"
            )

    def _add(self, document: dict[str, Any], file: Path, included: bool) -> None:
        if included and "node" in document:
            # A command finds its node by that file alone, whatever is wrong with the others.
            raise BadValue(f"belongs in the node's own file; move it to {self.origins.source}", key="node")
        if included:
            document = anchored(document, Settings, file.absolute().parent)
        for table, content in document.items():
            if isinstance(content, list):
                items = self.document.setdefault(table, [])
                for index, item in enumerate(content):
                    self.origins.parts[f"{table}[{len(items)}]"] = file, f"{table}[{index}]"
                    items.append(item)
                continue
            keys = self.document.setdefault(table, {})
            for key, value in content.items():
                name = f"{table}.{key}"
                if key in keys:
                    earlier = self.origins.find(name)[0]
                    raise BadValue(f"is set in {earlier} too; keep one of them", key=name)
                self.origins.parts[name] = file, name
                keys[key] = value


def _is_wild(text: str) -> bool:
    return any(character in text for character in "*?[")


def _matches(folder: Path, pattern: str) -> list[Path]:
    """Not `glob`, to which a folder that is missing or unreadable is empty: a reload would drop its users."""
    if not pattern or not pattern.isprintable():
        raise BadValue("is empty or holds a control character; write a path with /")
    if "**" in pattern or "\\" in pattern:
        raise BadValue('holds ** or \\; write each level of folders with /, as in "teams/*/*.toml"')
    found, wild = [folder], False
    parts = Path(os.path.expanduser(pattern)).parts
    for depth, part in enumerate(parts, 1):
        if _is_wild(part):
            found = [each / name for each in found for name in _names(each, part)]
        else:
            found = [each / part for each in found if not wild or part in _names(each, part)]
        wild = wild or _is_wild(part)
        if wild and depth < len(parts):
            found = [each for each in found if not os.path.isfile(each)]
        if len(found) > MOST_FILES:
            raise BadValue(f"matches more than {MOST_FILES} files; check that it names the right ones")
    return found


def _names(folder: Path, pattern: str) -> list[str]:
    """In order. Hidden files, such as editors leave, match only a pattern that starts with a dot."""
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise BadValue(
            f"names the folder {folder}, which cannot be read ({in_words(error)}); "
            "create it, or correct the path"
        ) from None
    return [name for name in names if fnmatchcase(name, pattern) and (name[0] != "." or pattern[0] == ".")]
