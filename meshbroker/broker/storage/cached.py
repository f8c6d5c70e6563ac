"""What the journal moves between memory and the store: a page of a queue, or a piece of a large body."""

from meshbroker.store.interface import Changes, Contents


class Cached:
    def __init__(self, page_id: int) -> None:
        self.id = page_id  # to the store, both are pages
        self.resident = True  # all of it
        self.resident_bytes = 0
        self.dropped = False
        self.dirty = False

    def spare_bytes(self, keep_bytes: int) -> int:
        """About how much `evict` would free."""
        return self.resident_bytes

    def leaves_early(self) -> bool:
        """Whether to drop it from memory after the next commit, though the cache has room."""
        return False

    def spill(self) -> int:
        """Have the next commit write all that is only in memory. Returns about how much that adds."""
        raise NotImplementedError

    def evict(self, keep_bytes: int) -> None:
        """Follows the commit that followed `spill`. It may keep so much of what is needed next."""
        raise NotImplementedError

    def fill(self, contents: Contents) -> None:
        """It has been read back."""
        raise NotImplementedError

    def collect(self, changes: Changes) -> None:
        """Add what changed to a commit."""
        raise NotImplementedError

    def committed(self) -> None:
        raise NotImplementedError

    def refused(self) -> None:
        """The commit failed: its part goes into the next."""
        raise NotImplementedError

    @property
    def sparse(self) -> bool:
        """Whether rewriting would free most of its space on disk."""
        return False

    def rewrite(self) -> None:
        raise NotImplementedError
