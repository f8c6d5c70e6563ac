"""A bound on a queue's ready messages, by count and by body bytes."""

from meshbroker.broker.queues.options import DROP_HEAD, MAX_INTEGER, REJECT_PUBLISH_DLX, QueueOptions
from meshbroker.broker.storage.backlog import Backlog


class LengthLimit:
    def __init__(self, backlog: Backlog, kept: Backlog, options: QueueOptions) -> None:
        self.dead_letters_refused = options.overflow == REJECT_PUBLISH_DLX
        self._backlog = backlog
        self._kept = kept if options.keeps_dead_letters else None  # they count too, as in RabbitMQ
        self._drops_head = options.overflow in (None, DROP_HEAD)
        self._count = MAX_INTEGER if options.max_length is None else options.max_length
        self._body_bytes = MAX_INTEGER if options.max_length_bytes is None else options.max_length_bytes

    def refuses(self, size_bytes: int, count: int = 1) -> bool:
        kept = self._kept
        if self._drops_head:
            return kept is not None and self.clogged()  # a dropped head would only join them
        if kept is None:
            return self._exceeded(count, size_bytes)
        return self._exceeded(count + kept.ready, size_bytes + kept.ready_bytes)

    def would_exceed(self, size_bytes: int, count: int = 1) -> bool:
        """Whether so many more would be refused, or would push another out."""
        return self.refuses(size_bytes, count) or self._exceeded(count, size_bytes)

    def clogged(self) -> bool:
        kept = self._kept
        if kept is None or not kept.ready:
            return False
        return kept.ready >= self._count or kept.ready_bytes >= self._body_bytes

    def must_drop(self) -> bool:
        return self._drops_head and self._exceeded(0, 0)

    def _exceeded(self, more: int, more_bytes: int) -> bool:
        backlog = self._backlog
        return backlog.ready + more > self._count or backlog.ready_bytes + more_bytes > self._body_bytes
