"""A message's body, as those who send it see it."""

from collections.abc import Callable
from typing import TypeAlias


class BodyLost(Exception):
    """A part of it fell to damage in the store."""


class LargeBody:
    """One that need not be in memory, and so is read a part at a time."""

    def __init__(self, size_bytes: int) -> None:
        self.size_bytes = size_bytes

    def __len__(self) -> int:
        return self.size_bytes

    def read(self, at: int, most_bytes: int, wake: Callable[[], None]) -> bytes:
        """If it returns nothing, `wake` says when to ask again. Raises BodyLost."""
        raise NotImplementedError


Body: TypeAlias = bytes | LargeBody
