"""The loan books of a relay's deleted queues.

What a relay has passed on belongs to its home, so the book outlives the relay's queue until those loans are
settled. It has nothing to do with a later queue of the same name.
"""

from collections.abc import Callable

from meshbroker.broker.base.clock import Chore, Clock
from meshbroker.broker.queues.loan_book import LoanBook, Signer
from meshbroker.broker.queues.queue import Queue


class DeletedQueues:
    def __init__(self, clock: Clock, finish: Callable[[set[Signer]], None]) -> None:
        """`finish` is told which borrowers may leave a book once the upstreams have their settlements."""
        self.books: dict[str, list[LoanBook]] = {}  # by queue name
        self.review = Chore(clock.last, self._review)
        self._finish = finish

    def add(self, queue: Queue) -> None:
        if queue.lending is not None and queue.lending.book.uses:
            self.books.setdefault(queue.name, []).append(queue.lending.book)
            queue.observer = self.review.schedule

    def settled(self) -> list[LoanBook]:
        books = [book for named in self.books.values() for book in named]
        return [book for book in books if not book.awaited and not book.queue.lends().loans]

    def _review(self) -> None:
        signers: set[Signer] = set()
        for book in self.settled():
            signers.update(book.uses)
            if not book.uses:
                self.books[book.queue.name].remove(book)
        self.books = {name: books for name, books in self.books.items() if books}
        self._finish(signers)
