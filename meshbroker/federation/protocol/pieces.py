"""Records and bodies that are too large for one frame."""

from typing import Final

from meshbroker.broker.storage.bodies import PagedBody
from meshbroker.wire.values.errors import AmqpError, Code

RECORDS_BYTES: Final = 120 << 10
# The largest message that any node can be set to accept, and some.
MOST_BYTES: Final = 513 << 20


def split(data: bytes, step: int) -> list[tuple[bytes, bool]]:
    """Each piece, and whether more follow."""
    return [(data[at : at + step], at + step < len(data)) for at in range(0, len(data), step)]


def add_piece(body: PagedBody, data: bytes) -> None:
    if len(data) > body.missing_bytes:
        raise AmqpError(Code.SYNTAX_ERROR, "a body is longer than was said")
    body.add(data)


class Joiner:
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._size_bytes = 0
        self._partial = bytearray()

    def add(self, piece: bytes, more: bool) -> bytes | None:
        """Returns the whole with its last piece, or no bytes if it was too large."""
        if not more and not self._size_bytes:
            return piece
        self._size_bytes += len(piece)
        if self._size_bytes <= self._most_bytes:
            self._partial += piece
        else:
            self._partial = bytearray()
        if more:
            return None
        whole = bytes(self._partial)
        self._partial = bytearray()
        self._size_bytes = 0
        return whole
