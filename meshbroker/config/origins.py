"""Where each part of the settings was written, so that a message names the right file and key."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from meshbroker.config.errors import BadValue

# An item of a list of tables, or a key of a single table.
_PART = re.compile(r"\w+(\[\d+\]|\.[\w-]+)?")


@dataclass(frozen=True)
class Origins:
    """`parts` has the file and the name there of each part that is not where its key says in `source`."""

    source: Path | None = None
    parts: dict[str, tuple[Path | None, str]] = field(default_factory=dict)

    def find(self, key: str) -> tuple[Path | None, str]:
        """The file that holds a key of the merged settings, and the key as that file has it."""
        part = match[0] if (match := _PART.match(key)) else ""
        file, local = self.parts.get(part, (self.source, part))
        return file, local + key.removeprefix(part)

    def start(self, key: str) -> str:
        """For the start of a message: "teams/a.toml: queues[0].name"."""
        file, local = self.find(key)
        return f"{file}: {local}"

    def mention(self, key: str, within: Path | None = None) -> str:
        """For a message that is about the file `within`, or else the node's own."""
        file, local = self.find(key)
        return local if file == (within or self.source) else f"{local} in {file}"

    def describe(self, error: BadValue) -> str:
        if not error.key:
            return f"{self.source} {error}"
        problem = error.problem
        if error.other:
            before, _, after = problem.rpartition(error.other)
            problem = before + self.mention(error.other, self.find(error.key)[0]) + after
        return f"{self.start(error.key)} {problem}"

    def renumbered(self, table: str, indexes: list[int]) -> "Origins":
        """For a list whose items now are, in order, those that had these indexes."""
        moved = {f"{table}[{new}]": self.find(f"{table}[{old}]") for new, old in enumerate(indexes)}
        return Origins(self.source, self.parts | moved)
