"""Gives a node a disk that only its test fills, and damages stores."""

import shutil
import sqlite3
from contextlib import closing

from meshbroker.store.reserve import file_bytes

BLOCK_BYTES = 8192  # of a store


class Disk:
    """From the node's next start. Reads fail while the file `fail` exists."""

    def __init__(self, shim, node):
        self._folder = node.data_dir
        self._size, self.fail = (node.data_dir.with_name(name) for name in ("disk-size", "disk-fail"))
        paths = {"LD_PRELOAD": shim, "DISK_FOLDER": node.data_dir, "DISK_SIZE": self._size}
        node.environment |= {name: str(path) for name, path in (paths | {"DISK_FAIL": self.fail}).items()}
        self._resize(1 << 40)

    def leave_free(self, free_bytes):
        """As if something else took the rest. What the node frees from now on is its own."""
        self._resize(sum(map(file_bytes, self._folder.iterdir())) + free_bytes)

    def _resize(self, size_bytes):
        self._size.with_suffix(".next").write_text(str(size_bytes))
        self._size.with_suffix(".next").replace(self._size)


class PowerCuts(Disk):
    """For one run of a node. A cut loses all that is not synced, but undoes no removal."""

    def __init__(self, shim, node):
        super().__init__(shim, node)
        self._history = node.data_dir.with_name("disk-history")
        self._history.mkdir()
        node.environment["DISK_HISTORY"] = str(self._history)

    @property
    def steps(self):
        return len(list(self._history.iterdir()))

    def folders(self):
        """The data folder as a cut after each step would leave it."""
        names, contents, folder = set(), {}, self._history.with_name("after-the-cut")
        for step in sorted(self._history.iterdir()):
            _, what, name, size = step.name.split()
            if what == "names":
                names = set(step.read_text().split())
            elif what == "content":
                contents[name] = step.read_bytes()
            elif what == "remove":
                contents.pop(name, None)
            elif name in contents:
                contents[name] = contents[name][: int(size)]
            folder.mkdir()
            for name in names & contents.keys():
                (folder / name).write_bytes(contents[name])
            yield folder
            shutil.rmtree(folder)


def overwrite(path, at, data=bytes(BLOCK_BYTES)):
    with path.open("r+b") as file:
        file.seek(at)
        file.write(data)


def root_of(path, table):
    """Where the table's first block starts."""
    with closing(sqlite3.connect(path)) as db:
        (root,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", (table,)).fetchone()
    return (root - 1) * BLOCK_BYTES
