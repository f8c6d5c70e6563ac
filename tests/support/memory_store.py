"""A store in a dictionary, for tests that drive a node by hand."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from meshbroker.store.interface import Batch, Changes, CommitError, Contents, Snapshot
from meshbroker.store.sqlite import SqliteStore


class MemoryStore:
    def __init__(self):
        self.full = False
        self.reads = 0
        self.read_bytes = 0
        self.definitions = {}
        self.states = {}
        self.batches = {}

    @property
    def payload_bytes(self):
        return sum(len(payload) for page in self.batches.values() for payload in page.values())

    def load(self):
        return Snapshot(dict(self.definitions), sorted(self.states.items()))

    def commit(self, changes):
        if self.full:
            raise CommitError("the disk is full")
        for key, value in changes.definitions.items():
            if value is None:
                self.definitions.pop(key, None)
            else:
                self.definitions[key] = value
        for page in changes.dropped_pages:
            self.states.pop(page, None)
            self.batches.pop(page, None)
        for batch in changes.batches:
            page = self.batches.setdefault(batch.page, {})
            assert batch.first not in page, "two batches of a page start at one slot"
            page[batch.first] = b"".join(batch.parts)
        self.states.update(changes.states)

    def read(self, page):
        self.reads += 1
        payloads = [payload for _, payload in sorted(self.batches.get(page, {}).items())]
        self.read_bytes += sum(map(len, payloads))
        return Contents(payloads)

    def read_all(self, pages):
        return {page: self.read(page) for page in pages}

    def tidy(self):
        return False

    def backup(self, path, between_steps):
        between_steps()
        batches = [
            Batch(page, first, first, [payload])
            for page, payloads in self.batches.items()
            for first, payload in payloads.items()
        ]
        with TemporaryDirectory() as folder, closing(SqliteStore(Path(folder))) as embedded:
            embedded.commit(Changes(self.definitions, [], batches, list(self.states.items())))
            embedded.backup(path, lambda: None)

    def close(self):
        pass
