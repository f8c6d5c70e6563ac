"""A virtual host's loan books, by queue name.

What a relay has passed on belongs to its home. So a book that records some outlives its queue, until those
loans are settled or another queue of that name takes it over.
"""

from meshbroker.broker.loan_book import LoanBook, Signer
from meshbroker.broker.options import QueueSpec
from meshbroker.broker.queue import Queue
from meshbroker.broker.vhost import VirtualHost


class LoanBooks:
    def __init__(self, vhost: VirtualHost) -> None:
        self.deleted: dict[str, Queue] = {}  # whose books are still open
        self._vhost = vhost

    def get(self, name: str) -> LoanBook | None:
        queue = self._vhost.queues.get(name) or self.deleted.get(name)
        return None if queue is None or queue.lending is None else queue.lending.book

    def restore(self, name: str, bound: int, in_doubt: bool, borrowers: dict[Signer, int]) -> None:
        vhost = self._vhost
        is_gone = name not in vhost.queues
        if is_gone:
            spec = QueueSpec(name, False, False, 0, {})
            vhost.add_queue(vhost.broker.next_queue_id(), spec, vhost.options_for(spec))
        vhost.queues[name].lends().book.restore(bound, in_doubt, borrowers)
        if is_gone:
            vhost.delete_queue(vhost.queues[name])

    def queue_deleted(self, queue: Queue) -> list[Signer]:
        """Returns those who stay in its book."""
        signers = [] if queue.lending is None else list(queue.lending.book.uses)
        if signers:
            self.deleted[queue.name] = queue
        return signers

    def queue_declared(self, queue: Queue) -> None:
        earlier = self.deleted.pop(queue.name, None)
        if earlier is not None:
            earlier.lends().book.move_to(queue)

    def settled(self) -> list[Queue]:
        return [queue for queue in self.deleted.values() if queue.lends().book.is_settled()]

    def strike(self, signer: Signer, settled: list[Queue]) -> None:
        """The upstreams have heard all that it had settled when those were listed."""
        for queue in settled:
            book = queue.lends().book
            if book.queue is queue and signer in book.uses and book.is_settled():
                book.strike(signer)
        self.deleted = {name: queue for name, queue in self.deleted.items() if queue.lends().book.uses}
