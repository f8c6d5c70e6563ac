"""What a seed decides about one region's queue of tasks, and the selectors that its workers may have."""

from dataclasses import dataclass

from meshbroker.broker.base.clock import NEVER
from meshbroker.config.topology import PolicySettings, QueueSettings
from tests.simulation.plan import FAILED, SINGLE_ACTIVE, TASKS

GROUP_HEADER = "account"
GROUPS = ("x", "y", "z", 7, None)
COLOURS = ("red", "blue", "green", None)

# Each with its meaning. A comparison with a missing header is unknown, and so is its negation.
SELECTORS = {
    "": lambda task: True,
    "colour = 'red'": lambda task: task.colour == "red",
    "NOT (colour = 'red')": lambda task: task.colour in ("blue", "green"),
    "colour IS NULL OR weight > 6": lambda task: task.colour is None or task.weight > 6,
    "colour LIKE '%e_' AND weight BETWEEN 2 AND 7": (
        lambda task: task.colour in ("red", "green") and 2 <= task.weight <= 7
    ),
    "account IN ('x', 'y')": lambda task: task.group in ("x", "y"),
    "weight < 0": lambda task: False,
}


@dataclass
class Rules:
    grouped: bool
    retry_delays_ms: tuple[int, ...] | None  # ascending
    overflow_after_ms: int | None
    by_arguments: bool  # or else by policy
    prioritised: bool
    by_group_id: bool = False  # AMQP 1.0's, which needs no setting
    single_active: bool = False
    ttl_ms: int | None = None
    ttl_rate: float = 0  # of tasks with a time to live of their own
    max_length: int | None = None
    delivery_limit: int | None = None

    @classmethod
    def choose(cls, random, grouped_rate):
        rules = cls(
            grouped=random.random() < grouped_rate,
            retry_delays_ms=random.choice([None, None, (50,), (200, 1500), (100, 700, 4000), (9000,)]),
            overflow_after_ms=random.choice([None, 300, 2000]),
            by_arguments=random.random() < 0.5,
            prioritised=random.random() < 0.25,
        )
        if random.random() < 0.35:
            rules.ttl_ms, rules.ttl_rate = random.choice([None, None, 4000]), random.choice([0, 0.3])
            rules.max_length, rules.delivery_limit = random.choice([None, 6]), random.choice([None, 1, 2])
        return rules

    @property
    def sheds(self):
        """Whether it may give up a task that nobody has rejected."""
        return any([self.ttl_ms, self.ttl_rate, self.max_length, self.delivery_limit])

    @property
    def counts_requeues(self):
        return bool(self.retry_delays_ms or self.delivery_limit)

    @property
    def _by_header(self):
        return self.grouped and not self.by_group_id

    @property
    def spill_s(self):
        never = self.overflow_after_ms is None or self.single_active
        return NEVER if never else self.overflow_after_ms / 1000

    def back_off_s(self, requeues):
        delays_ms = self.retry_delays_ms or (0,)
        return delays_ms[min(requeues, len(delays_ms)) - 1] / 1000

    def queues(self):
        arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": FAILED}
        if self.single_active:
            arguments[SINGLE_ACTIVE] = True
        if self.prioritised:
            arguments |= {"x-max-priority": 1} if self.by_arguments else {"x-queue-type": "quorum"}
        if self.by_arguments and self._by_header:
            arguments["x-group-by"] = GROUP_HEADER
        if self.by_arguments and self.retry_delays_ms:
            arguments["x-retry-delays"] = list(self.retry_delays_ms)
        return QueueSettings(TASKS, True, arguments=arguments), QueueSettings(FAILED)

    def policy(self):
        return PolicySettings(
            TASKS,
            f"^{TASKS}$",
            group_by=GROUP_HEADER if self._by_header and not self.by_arguments else None,
            retry_delays_ms=None if self.by_arguments else self.retry_delays_ms,
            overflow_after_ms=self.overflow_after_ms,
            message_ttl_ms=self.ttl_ms,
            max_length=self.max_length,
            delivery_limit=self.delivery_limit,
        )
