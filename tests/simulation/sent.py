"""A message that a client has published, and what has become of it."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

MARK = re.compile(rb"message#(\d+);")  # how a body begins


@dataclass
class Tally:
    """One message in one place: a plain queue, or a federated one with all its twins."""

    deliveries: int = 0
    unflagged: int = 0
    requeues: int = 0
    rejects: int = 0
    outstanding: int = 0  # deliveries less requeues, while no duplicate is excused
    finished: bool = False
    gone_from: str | None = None  # its home, once a transaction there has settled it
    late: bool = False  # whether it came flagged, after a later one and by another way
    holds: list = field(default_factory=list, repr=False)  # its deliveries that needed an ack


@dataclass
class Sent:
    number: int
    origin: str
    exchange: str
    key: str
    persistent: bool
    size: int  # of the body after its mark
    published_at: float
    publisher: object
    request: object  # the delivery that it is a reply to, if any
    places: list = field(default_factory=list)  # where it should turn up
    route: object = None
    attempt: int = 1  # of a retry
    priority: int = 0
    ttl_ms: int | None = None
    answer: str | None = None
    answered_at: float | None = None
    excused: bool = False  # from turning up
    tallies: dict = field(default_factory=lambda: defaultdict(Tally))
    reasons: dict = field(default_factory=dict)  # of its dead letters, by region
    bare: bytes | None = field(default=None, repr=False)  # if it is published over AMQP 1.0
    presettled: bool = False
    group_id = None

    @property
    def mark(self):
        return b"message#%d;" % self.number

    @property
    def body(self):
        return self.mark + (b"%d " % self.number * self.size)[: self.size]

    def __str__(self):
        return f"message {self.number} (from {self.origin} to {self.exchange}/{self.key}, {self.answer})"
