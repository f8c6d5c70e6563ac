"""What a seed decides before the run: the mesh, its settings, and how rough the run will be.

The mesh is made of *regions*. Each is a virtual host, most often on a node of its own name.
"""

from dataclasses import dataclass, replace
from itertools import pairwise, permutations

from meshbroker.broker.base.clock import STEPS_PER_TURN
from meshbroker.config.addresses import Url
from meshbroker.config.remotes import UpstreamSettings
from meshbroker.config.topology import PolicySettings

SHORT_CUTS, LONG_CUTS, RESTARTS = "short cuts", "long cuts", "restarts"

JOBS = "jobs"  # federated, and published to by name
TWIN = "twin"  # federated, and bound to the exchange at some nodes
AUDIT = "audit"  # plain, and bound to the exchange at some nodes
REPLIES = "replies"  # plain; each node's has a name of its own
RECEIPTS = "receipts"  # plain, and published to in transactions
DEAD = "dead"  # a plain queue, and the dead-letter exchange that feeds it
OUTBOX, INBOX = "outbox", "inbox"  # plain; what a route takes from, and brings to
DELAYS = ("wait.1", "wait.2")  # plain; a message expires from each into the next, and then into RETRIES
RETRIES = "retries"
LATER = "later"  # a federated delayed exchange, and a plain queue that is bound to it
TASKS, FAILED = "tasks", "failed"  # a federated queue that passes over messages, and its dead letters
PARKED, REPLAYED = "parked", "replayed"  # plain; an operator moves from one to the other
OBITUARIES = "obituaries"  # a federated exchange that dead letters pass, and a queue that drops them
EVENTS = "events"  # the federated exchange
BY_SETTING, BY_POLICY, BY_PATTERNS, NOT_AT_ALL = "setting", "policy", "patterns", "not at all"
CONSUMER_TIMEOUT = "x-consumer-timeout"
DELAY_MS = 300
LARGE_BYTES = 150_000
SIZES = (2000, LARGE_BYTES, LARGE_BYTES, 2 * LARGE_BYTES)  # of the messages that are not tiny
SINGLE_ACTIVE = "x-single-active-consumer"
KEYS = ("red", "blue")
PATTERNS = ("#", "#", *KEYS)
AMPLE_GRACE_S = 90  # a link is back well within a sole consumer's share of this
LONG_TTL_MS = 3_600_000  # outlasts any run
TTLS_MS = (0, 50, 500, 3000, LONG_TTL_MS)
MILD_EDITS = ("move", "rank", "compress", "pattern", "exclude")  # of an upstream; the last is soon undone
RESHAPING_EDITS = ("hops", "remove", "undo")  # these add one that is not there
EDITS = MILD_EDITS + RESHAPING_EDITS
NO_POLICY = PolicySettings("limits", JOBS)


def place_of(region, queue):
    return queue if queue in (JOBS, TWIN) else f"{queue} at {region}"


@dataclass
class Route:
    direction: str
    source: str
    target: str
    key: str | None  # with which it publishes to the exchange there; without one it fills the inbox
    port: int = 5672
    edited: bool = False  # in a way that changes nothing, but makes its node start it afresh


class Plan:
    def __init__(self, random):
        self.faults = random.choice([SHORT_CUTS, SHORT_CUTS, LONG_CUTS, RESTARTS, RESTARTS, RESTARTS])
        self.chaos_s = random.choice([1, 3, 8, 16])
        self.grace_s = AMPLE_GRACE_S if self.faults == SHORT_CUTS else random.choice([0.5, 3, 20, 40])
        self.intensity = random.choice([1, 1, 1, 2, 5])
        self.commit_s = random.choice([0.001, 0.02, 0.2])
        self.cache_bytes = random.choice([None, None, 1, 2000])
        self.buffer_bytes = random.choice([1 << 30] * 5 + [400])
        self.arguments = {SINGLE_ACTIVE: True} if random.random() < 0.15 else {}
        self.arguments |= {"x-max-priority": 1} if random.random() < 0.15 else {}
        self.shape, self.names, pairs = _choose_shape(random)
        self.has_exchange = random.random() < 0.5
        self.bindings = {
            (name, queue): random.choice(PATTERNS)
            for name in self.names
            for queue in (AUDIT, TWIN)
            if self.has_exchange and random.random() < 0.7
        }
        self.shared_queues = [JOBS, TWIN] if self.has_exchange else [JOBS]
        self.latencies_s = {(min(pair), max(pair)): random.choice([0.001, 0.02, 0.08]) for pair in pairs}
        hops = random.choice([[1], [2], [4], [1, 2, 3]])
        priorities = random.choice([[0], [-1, 0, 1]])
        self.upstreams = {name: [] for name in self.names}
        for borrower, home in pairs:
            choices = random.choice(priorities), random.choice(hops), random.random() < 0.2
            self.upstreams[borrower].append(self.upstream(home, *choices))
        limited = random.random() < 0.4
        # Those of "abcde", so that a directed test may choose its own nodes.
        self.policies = {name: choose_policy(random) if limited else NO_POLICY for name in "abcde"}
        self.ttl_rate = random.choice([0, 0.3]) * limited  # of jobs with a time to live of their own
        self.nack_rates, self.requeue_rate = [0, 0.1, 0.4], 0.6 if limited else 0.8
        self.thinks_s = [0, 0.02, 0.3, 2, 12]  # the most that a visiting worker takes over a message
        self.stays_s = random.choice([[0.1, 1, 5, 30], [0.1, 1, 5, 30], [30]])  # and stays
        self.optimist_weight = 1  # among the visiting workers
        self.resident_rate = 1  # multiplies the workers that stay
        self.publishers_at = self.workers_at = None  # a region, or any
        self.restart_weight, self.partition_weight = 5, 1  # among the faults
        self.power_cut_rate = 0.15  # at the moments when a node relies on its store
        self.clerk_rate = random.choice([0, 0, 0.5])  # of visiting workers that use transactions
        self.clerk_reply_rate = 0.4  # of those, the ones that answer requests
        self.reloads = random.choice([0, 0, 0, 1, 4])
        self.edits = random.choice([MILD_EDITS, EDITS])
        self.gentle = random.random() < 0.2  # whether the faults that follow are the only ones
        self.loan_tests = random.choice(
            [3 if self.gentle else 0, 1, 3]
        )  # faults while a consumer holds a loan
        self.clock_steps = random.choice([0, 0, 1, 3])
        self.exclusive_rate = random.choice([0, 0, 0, 0.4])  # of visiting workers
        self.policy_reloads = random.choice([0, 0, 1, 3]) * limited
        self.steps_per_turn = random.choice([STEPS_PER_TURN, STEPS_PER_TURN, 1, 5])
        self.large_rate = random.choice([0.01, 0.01, 0.01, 0.1])  # of messages
        self.stalled_bytes = random.choice([0, 0, 0, 100 << 20])  # as if stalled peers held them
        # The rest is for `features` to add.
        self.vhosts = {}  # by region
        self.lodgers = {}  # regions on another's node
        self.routes = {}  # by source
        self.short_inboxes = False
        self.orderly = False  # whether nothing happens that lets a route repeat a message
        self.secured = []  # nodes with users
        self.federated = {}  # by region and name: how, if not by its setting
        self.lend_to = {}  # by region and name
        self.unvouched = []  # links whose login does not vouch for the borrower's name
        self.has_obituaries = False
        self.compress_bytes_per_s = {}  # by node, where it is short
        self.delays = 0  # how much is published to the delayed exchange
        self.moves = 0  # how much an operator moves
        self.drains = 0
        self.upgrades = False  # whether a node restarts once it is drained
        self.tasks = {}  # by region, the rules of its queue of tasks
        self.only_tasks = False  # whether the other applications stay away
        self.selector_rate = 0  # of their workers
        self.many_active = []  # regions that leave out the others' x-single-active-consumer
        self.careful = []  # regions whose dead letters are at-least-once
        self.retries = 0  # of each message
        self.lone = 0  # a flood of jobs; then one worker at a time takes them, and all others
        self.hoarded = 0  # jobs for a worker that acks none until it has them all
        self.ack_timeouts_s = {}  # by node
        self.link_bytes_per_s = None
        self.large_jobs = 0
        self.doomed = None  # a node
        self.recalls = 0
        self.tidy = []  # regions whose queue of jobs is purged or replaced while loans are out
        self.slow_boots = False  # whether a node may start with its clock hours behind
        self.amqp10_rate = 0  # of the clients that can speak it

    @property
    def limited_queues(self):
        """No client can tell where an event's home is, so its limits apply only if every home keeps it."""
        return (
            [JOBS, TWIN] if all(self.policies[each].dead_letter_exchange for each in self.names) else [JOBS]
        )

    def upstream(self, home, priority, max_hops, overflow):
        return UpstreamSettings(
            name=home,
            url=(Url(host=home),),
            priority=priority,
            exchanges=(EVENTS,) if self.has_exchange else (),
            max_hops=max_hops,
            overflow=overflow,
        )

    def __str__(self):
        facts = [
            f"{name} = {value}" for name, value in vars(self).items() if name not in ("upstreams", "policies")
        ]
        facts += [f"{name} has {self.policies[name]}" for name in self.names]
        for borrower, upstreams in self.upstreams.items():
            facts += [
                f"{borrower} borrows from {each.name}: priority {each.priority}, "
                f"max_hops {each.max_hops}, overflow {each.overflow}"
                for each in upstreams
            ]
        return "\n".join(facts)

    def latency_s(self, one, other):
        return self.latencies_s.get((min(one, other), max(one, other)), 0.02)

    @property
    def nodes(self):
        return [name for name in self.names if name not in self.lodgers]

    def arguments_at(self, region):
        return {
            key: value
            for key, value in self.arguments.items()
            if key != SINGLE_ACTIVE or region not in self.many_active
        }

    def node_of(self, region):
        return self.lodgers.get(region, region)

    def vhost_of(self, region):
        return self.vhosts.get(region, "/")

    def regions_at(self, node):
        return [name for name in self.names if self.node_of(name) == node]


def choose_policy(random):
    return replace(
        NO_POLICY,
        dead_letter_exchange=random.choice([DEAD, DEAD, None]),
        message_ttl_ms=random.choice(TTLS_MS) if random.random() < 0.3 else None,
        max_length=random.choice([None, None, None, 1, 4]),
        overflow=random.choice(["drop-head", "drop-head", "reject-publish", "reject-publish-dlx"]),
        delivery_limit=random.choice([None, None, 0, 1]),
    )


def _choose_shape(random):
    """Its name, its nodes, and a (borrower, home) for each link."""
    shape = random.choice(["pair", "pair", "chain", "ring", "hub", "full mesh"])
    sizes = {"pair": [2], "full mesh": [3, 3, 3, 4]}.get(shape, [3, 3, 4, 5])
    names = list("abcde"[: random.choice(sizes)])
    if shape == "full mesh":
        return shape, names, list(permutations(names, 2))
    if shape == "hub":
        pairs = [(names[0], name) for name in names[1:]]
    else:
        pairs = list(pairwise(names + names[:1] if shape == "ring" else names))
    both_ways = 1 if shape == "hub" else random.choice([0, 0.5, 1])
    return shape, names, pairs + [pair[::-1] for pair in pairs if random.random() < both_ways]
