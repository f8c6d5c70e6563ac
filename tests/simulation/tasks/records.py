"""A task, and each time that a client was given it."""

from dataclasses import dataclass, field

from meshbroker.broker.base.clock import NEVER
from tests.simulation.client import Client
from tests.simulation.plan import TASKS
from tests.simulation.tasks.rules import GROUP_HEADER, Rules


@dataclass(eq=False)
class Task:
    number: int
    sender: Client
    rules: Rules  # its home's
    published_at: float
    group: str | int | None
    colour: str | None
    weight: int
    priority: int
    ttl_ms: int | None
    size: int
    confirmed_at: float = NEVER
    handouts: list = field(default_factory=list)
    buried: bool = False
    bare: bytes | None = None
    persistent, presettled = True, False

    @property
    def group_id(self):
        return str(self.group) if self.rules.by_group_id and self.group is not None else None

    @property
    def origin(self):
        return self.sender.region

    @property
    def body(self):
        return b"%d;" % self.number + bytes(self.size)

    @property
    def headers(self):
        headers = {GROUP_HEADER: self.group, "colour": self.colour, "weight": self.weight}
        return {name: value for name, value in headers.items() if value is not None}

    @property
    def ttl_s(self):
        return min(NEVER if each is None else each for each in (self.ttl_ms, self.rules.ttl_ms)) / 1000

    @property
    def finished(self):
        return self.buried or any(each.acked for each in self.handouts)

    def precedes(self, other):
        """For certain, at their home."""
        in_turn = self.sender is other.sender or self.confirmed_at < other.published_at
        return self.number < other.number and in_turn and self.priority >= other.priority

    def __str__(self):
        return f"task {self.number} (from {self.origin}, priority {self.priority}, {self.headers})"


@dataclass(eq=False)
class Handout:
    """It has what `Holds` asks of a delivery."""

    client: Client
    sent: Task
    at: float
    released_at: float = NEVER  # when the client settled it, or left
    requeued_by: float = NEVER  # when the client knew that its node had taken it back
    acked: bool = False
    rejected: bool = False
    place = TASKS

    @property
    def kept(self):
        return self.released_at == NEVER and self.client.connected
