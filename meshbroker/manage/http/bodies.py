"""The bound on the memory that all request bodies take together."""

from meshbroker.manage.http.errors import ApiError

_FREE_BYTES = 16 << 10  # so that uploads never keep an operator out


class Bodies:
    """A body counts as it arrives, so a client that only announces a large one takes no room."""

    def __init__(self) -> None:
        self._held: dict[object, int] = {}

    def hold(self, request: object, size: int, most_bytes: int) -> None:
        """One that is alone is always admitted, or a low budget would refuse it for good."""
        if size <= _FREE_BYTES:
            return
        self._held[request] = size
        if len(self._held) > 1 and sum(self._held.values()) > most_bytes:
            self.release(request)
            raise ApiError(503, "other requests' bodies fill a quarter of limits.memory_bytes; try again")

    def release(self, request: object) -> None:
        self._held.pop(request, None)
