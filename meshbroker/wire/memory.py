"""The node's account of what it holds for its peers. Messages in queues are the journal's to count."""

from typing import Final

_TIGHT_DIVISOR: Final = 32


class Memory:
    """Nobody can make a stalled peer free what it holds, so each gets less once they hold much together."""

    def __init__(self, budget_bytes: int) -> None:
        self.budget_bytes = budget_bytes
        self.held_bytes = 0

    @property
    def tight(self) -> bool:
        return self.held_bytes > self.budget_bytes // 4

    def allowance(self, usual_bytes: int) -> int:
        """For a buffer that one peer fills."""
        return usual_bytes // _TIGHT_DIVISOR if self.tight else usual_bytes


class Holding:
    """One buffer's part of the account."""

    def __init__(self, memory: Memory) -> None:
        self.size_bytes = 0
        self._memory = memory
        self._open = True

    def add(self, delta_bytes: int) -> None:
        self.size_bytes += delta_bytes
        if self._open:
            self._memory.held_bytes += delta_bytes

    def reaches(self, usual_bytes: int) -> bool:
        return self.size_bytes >= self._memory.allowance(usual_bytes)

    def close(self) -> None:
        """Its peer has gone. What is added from now on no longer counts."""
        if self._open:
            self._open = False
            self._memory.held_bytes -= self.size_bytes
