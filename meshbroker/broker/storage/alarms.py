"""When publishers must wait: memory is over its budget, or the disk is nearly full."""

from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.clock import Clock
from meshbroker.broker.storage.journal import Journal
from meshbroker.config.settings import LimitSettings
from meshbroker.log import log
from meshbroker.wire.memory import Memory

_MEMORY_LOG_EVERY_S: Final = 60.0  # a slow disk raises and clears that alarm all the time


class Alarms:
    def __init__(self, limits: LimitSettings, journal: Journal, memory: Memory, clock: Clock) -> None:
        self.free_disk_bytes = 0
        self.retiring = False  # it blocks clients and routes, but not what links still owe
        self._memory = memory
        self._min_free_bytes = limits.min_free_disk_bytes
        self._journal = journal
        self._clock = clock
        self._disk_low = False
        self._quiet_until = 0.0
        self._waiters: dict[int, Callable[[], None]] = {}
        journal.after_job = self.review

    @property
    def memory_low(self) -> bool:
        """Peers take at most half of the room from messages, so that stalled ones block nobody."""
        room_bytes = self._memory.budget_bytes * 3 // 4  # a commit under way needs the rest
        return self._journal.resident_bytes > room_bytes - min(self._memory.held_bytes, room_bytes // 2)

    @property
    def raised(self) -> bool:
        return self.memory_low or self._disk_low or self._journal.refusal is not None

    @property
    def blocks_clients(self) -> bool:
        return self.retiring or self.raised

    def set_retiring(self, retiring: bool) -> None:
        self.retiring = retiring
        self.review()

    @property
    def kinds(self) -> list[str]:
        """Those that are raised, of memory, disk and store."""
        journal = self._journal
        states = {
            "memory": self.memory_low,
            "disk": self._disk_low,
            "store": journal.refusal is not None,
        }
        return [kind for kind, raised in states.items() if raised]

    @property
    def reason(self) -> str:
        if self.retiring and not self.raised:
            return "retiring"
        return "low on disk" if self._disk_low or self._journal.refusal is not None else "low on memory"

    def report_free_disk(self, free_bytes: int) -> None:
        self.free_disk_bytes = max(free_bytes, 0)
        low = free_bytes < self._min_free_bytes
        if low and not self._disk_low:
            log.warning(
                "publishers are blocked: %d bytes of disk are free, less than limits.min_free_disk_bytes, %d",
                *(self.free_disk_bytes, self._min_free_bytes),
            )
        elif self._disk_low and not low:
            log.info("the disk has room again")
        self._disk_low = low
        self.review()

    def wait(self, waiter: int, callback: Callable[[], None]) -> None:
        self._waiters[waiter] = callback
        if self.memory_low and self._clock.now >= self._quiet_until:
            self._quiet_until = self._clock.now + _MEMORY_LOG_EVERY_S
            log.warning("publishers are blocked while messages past limits.memory_bytes go to the store")

    def forget(self, waiter: int) -> None:
        self._waiters.pop(waiter, None)

    def review(self) -> None:
        while self._waiters and not self.blocks_clients:
            self._waiters.pop(next(iter(self._waiters)))()
