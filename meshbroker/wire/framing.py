"""Cuts what a socket gives into frames."""

from meshbroker.wire.endpoint import Endpoint


class Framing:
    """After `feed`, each `next` leaves a frame in the attributes. Its payload is data[start:stop]."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.kind = self.channel = self.start = self.stop = 0
        self.data = b""
        self.endpoint = endpoint
        self.heartbeat = False  # the frame that was taken last is one
        self._input = b""
        self._at = 0
        self._partial = bytearray()
        self._needed_bytes = 0

    @property
    def has_more(self) -> bool:
        return self._at < len(self._input)

    def feed(self, data: bytes) -> None:
        self._input, self._at = self._input[self._at :] + data if self.has_more else data, 0

    def next(self) -> bool:
        """Heartbeats are passed over. An error from here means that the framing is lost for good."""
        while self.has_more and not self.endpoint.finished:
            if self._needed_bytes:  # only the frame that spans two reads is copied
                piece = self._input[self._at : self._at + self._needed_bytes - len(self._partial)]
                self._at += len(piece)
                if len(self._partial) + len(piece) < self._needed_bytes:
                    self._partial += piece
                    break
                frame, self._partial, self._needed_bytes = b"".join([self._partial, piece]), bytearray(), 0
                self.take(frame, 0)
            else:
                self._at = self.take(self._input, self._at)
            if not self._needed_bytes and not self.heartbeat:
                return True
        self._input = self.data = b""
        return False

    def take(self, data: bytes, at: int) -> int:
        """Set the attributes and return where the frame ends, or else return `keep`."""
        raise NotImplementedError

    def keep(self, data: bytes, at: int, needed_bytes: int) -> int:
        self._partial, self._needed_bytes = bytearray(data[at:]), needed_bytes
        return len(data)
