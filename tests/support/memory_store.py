"""A store in a dictionary, for tests that drive a node by hand."""

from meshbroker.store.interface import CommitError, Contents, Snapshot


class MemoryStore:
    def __init__(self):
        self.full = False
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
        return Contents([payload for _, payload in sorted(self.batches.get(page, {}).items())])

    def tidy(self):
        return False

    def close(self):
        pass
