"""Records that are too large for one frame."""

from typing import Final

from meshbroker.wire.errors import AmqpError, Code

PIECE_BYTES: Final = 120 << 10
# The largest message that any node can be set to accept, and some.
_MOST_BYTES: Final = 513 << 20


def split(data: bytes, step: int) -> list[tuple[bytes, bool]]:
    """Each piece, and whether more follow."""
    return [(data[at : at + step], at + step < len(data)) for at in range(0, len(data), step)]


class Joiner:
    def __init__(self) -> None:
        self._partial = bytearray()

    def add(self, piece: bytes, more: bool) -> bytes | None:
        """Returns the whole, with its last piece."""
        if not more and not len(self._partial):
            return piece
        self._partial += piece
        if len(self._partial) > _MOST_BYTES:
            raise AmqpError(Code.RESOURCE_ERROR, "a message on a link has no end")
        if more:
            return None
        whole = bytes(self._partial)
        self._partial = bytearray()
        return whole
