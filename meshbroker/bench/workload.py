"""What to send, and what came of it."""

from dataclasses import dataclass

STAMP_BYTES = 16  # each body starts with its number and the time that it was sent


class BenchError(Exception):
    """The run cannot go on."""


@dataclass(frozen=True)
class Workload:
    count: int = 100_000
    size: int = 256
    persistent: bool = False
    confirms: int = 0  # how many may be outstanding; 0 for none
    in_flight: int = 0  # published and not yet received; 0 for no limit
    prefetch: int = 1000
    quorum: bool = False
    features: bool = False  # through a topic exchange, with headers, a TTL and a dead-letter exchange
    queue: str | None = None  # by default one of its own, deleted afterwards
    publish_only: bool = False
    stall_s: float = 30.0
    protocol: str = "0-9-1"
    orders: bool = False  # JSON, in place of random bytes
    consume_only: bool = False  # what an earlier run left in the queue


@dataclass(frozen=True)
class Outcome:
    per_second: int
    seconds: float
    sent: int
    confirmed: int
    nacked: int
    received: int
    missing: int
    duplicated: int
    damaged: int
    reordered: int
    # From publish to delivery or, with no consumer, to confirm. None if the run saw only one of the two.
    median_ms: float | None
    p99_ms: float | None

    @property
    def faults(self) -> list[str]:
        counts = {name: getattr(self, name) for name in ("nacked", "missing", "duplicated", "damaged")}
        return [f"{count} {name}" for name, count in counts.items() if count]
