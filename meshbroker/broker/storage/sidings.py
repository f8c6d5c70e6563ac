"""How a message is passed over: it stays in its page, and its slot names the *siding* that it waits in.

A siding knows only which pages have some of its messages. So those leave memory with their page, as any do.
"""

from typing import TYPE_CHECKING, Final

from meshbroker.broker.storage import states

if TYPE_CHECKING:
    from meshbroker.broker.storage.page import Page
    from meshbroker.broker.storage.stored import Stored

_FEW_PAGES: Final = 16


class Shelf:
    """What one page has in sidings. Those that have left memory are *frozen*: they have no entry."""

    def __init__(self) -> None:
        self.sidings: list[Siding | None] = []  # by slot
        self.count = 0
        self.marks = bytearray()  # of the frozen ones, by slot
        self.histories: dict[int, int] = {}
        self.body_bytes = 0
        self.durable_bytes = 0

    def siding_at(self, slot: int) -> "Siding | None":
        return self.sidings[slot] if slot < len(self.sidings) else None

    def first_slot(self) -> int:
        return next(slot for slot, siding in enumerate(self.sidings) if siding is not None)

    def freeze(self, entry: "Stored") -> None:
        self.marks += bytes(len(self.sidings) - len(self.marks)) if len(self.marks) <= entry.slot else b""
        self.marks[entry.slot] = states.DURABLE if entry.durable else states.TRANSIENT
        self.body_bytes += entry.body_bytes
        self.durable_bytes += entry.body_bytes if entry.durable else 0
        if entry.redelivered:
            self.histories[entry.slot] = entry.history

    def forget_frozen(self) -> None:
        self.marks = bytearray()
        self.histories = {}
        self.body_bytes = self.durable_bytes = 0


class Siding:
    """Its messages are in their queue's order."""

    def __init__(self, freezes: bool) -> None:
        self.freezes = freezes  # otherwise someone holds on to their entries
        self.count = 0
        self.slot = 0  # with `first_page`, the first message
        self._pages: list[Page] = []  # in order; some may have none any more
        self._tidy_at = _FEW_PAGES

    def add(self, entry: "Stored") -> None:
        """It has been taken from its lane."""
        page = entry.page
        shelf = page.shelf
        if shelf is None:
            shelf = page.shelf = Shelf()
            page.lane.shelves += 1
        if len(shelf.sidings) <= entry.slot:
            shelf.sidings.extend([None] * (len(page.entries) - len(shelf.sidings)))
        shelf.sidings[entry.slot] = self
        shelf.count += 1
        self.count += 1
        if not self._pages or self._pages[-1] is not page:
            self._insert(page)
        if self._pages[0] is page:
            self.slot = min(self.slot, entry.slot)

    def remove(self, entry: "Stored") -> None:
        page = entry.page
        shelf = page.shelf
        assert shelf is not None
        shelf.sidings[entry.slot] = None
        shelf.count -= 1
        self.count -= 1
        if not shelf.count:
            page.shelf = None
            page.lane.shelves -= 1

    def first_page(self) -> "Page":
        """It must not be empty. This brings `slot` up to date."""
        while True:
            page = self._pages[0]
            if page.shelf is not None:
                sidings, slot = page.shelf.sidings, self.slot
                while slot < len(sidings):
                    if sidings[slot] is self:
                        self.slot = slot
                        return page
                    slot += 1
            del self._pages[0]
            self.slot = 0

    def _insert(self, page: "Page") -> None:
        pages = self._pages
        if len(pages) >= self._tidy_at:
            pages = self._pages = [each for each in pages if each.shelf is not None]
            self._tidy_at = _FEW_PAGES + 2 * len(pages)
            self.slot = 0
        low, high = 0, len(pages)
        while low < high:
            middle = (low + high) // 2
            if pages[middle].precedes(0, page, 0):
                low = middle + 1
            else:
                high = middle
        if low == len(pages) or pages[low] is not page:
            pages.insert(low, page)
            self.slot = self.slot if low else len(page.entries)
