"""The large bodies that follow their loans to one borrower. They take turns, also with queues."""

from collections.abc import Callable
from itertools import islice
from typing import Final

from meshbroker.broker.base.clock import Chore, Clock
from meshbroker.federation.lend.batches import Batches
from meshbroker.federation.protocol import methods as protocol
from meshbroker.federation.protocol.compression import Run
from meshbroker.federation.protocol.flow import SLICE_BYTES
from meshbroker.wire.body import BodyLost, LargeBody

_MOST_OWED_BYTES: Final = 4 * SLICE_BYTES


class _Stream:
    def __init__(self, source: bytes, body: LargeBody) -> None:
        self.source = source
        self.body = body
        self.at = 0
        self.turn = 0


class Streams:
    def __init__(
        self, clock: Clock, batches: Batches, finished: Callable[[int], None], lost: Callable[[], None]
    ) -> None:
        self.by_want: dict[int, _Stream] = {}
        self._batches = batches
        self._finished = finished
        self._lost = lost
        self._turn = 0
        self._matched_bytes = 0  # of the records so far, by as many of bodies
        self._at_end_of_turn = Chore(clock.last, self._send_more)

    def add(self, want: int, source: bytes, body: LargeBody) -> None:
        self._batches.flush()
        self.by_want[want] = _Stream(source, body)
        self._at_end_of_turn.schedule()

    def review(self) -> None:
        """There may be room again. Bodies get as much as queues have had, and then what those leave."""
        if len(self.by_want):
            batches = self._batches
            self._matched_bytes = max(self._matched_bytes, batches.record_bytes - _MOST_OWED_BYTES)
            while self._matched_bytes < batches.record_bytes and batches.has_room:
                size_bytes = self._send_one()
                if not size_bytes:
                    break
                self._matched_bytes += size_bytes
            self._at_end_of_turn.schedule()

    def _send_more(self) -> None:
        while self._batches.has_room and self._send_one():
            pass

    def _send_one(self) -> int:
        """Returns how many bytes of the link it took."""
        streams = list(islice(self.by_want.items(), self._batches.flow.streams))
        for want, stream in sorted(streams, key=lambda each: each[1].turn):
            try:
                data = stream.body.read(stream.at, SLICE_BYTES, self.review)
            except BodyLost:
                self._lost()
                return 0
            if data:
                self._turn += 1
                stream.turn = self._turn
                stream.at += len(data)
                piece = protocol.Piece(stream=want, size_bytes=len(stream.body), data=data)
                size_bytes = self._batches.push(piece, want, [Run(stream.source, len(data))])
                if stream.at == len(stream.body):
                    del self.by_want[want]
                    self._finished(want)
                return size_bytes
        return 0
