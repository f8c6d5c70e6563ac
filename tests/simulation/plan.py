"""What a seed decides before the run: the mesh, its settings, and how rough the run will be."""

from dataclasses import replace
from itertools import pairwise, permutations

from meshbroker.config.settings import (
    BindingSettings,
    ExchangeSettings,
    LimitSettings,
    NodeSettings,
    PolicySettings,
    QueueSettings,
    Settings,
    UpstreamSettings,
    Url,
)

SHORT_CUTS, LONG_CUTS, RESTARTS = "short cuts", "long cuts", "restarts"

JOBS = "jobs"  # federated, and published to by name
TWIN = "twin"  # federated, and bound to the exchange at some nodes
AUDIT = "audit"  # plain, and bound to the exchange at some nodes
REPLIES = "replies"  # plain; each node's has a name of its own
RECEIPTS = "receipts"  # plain, and published to in transactions
DEAD = "dead"  # a plain queue, and the dead-letter exchange that feeds it
EVENTS = "events"  # the federated exchange
SINGLE_ACTIVE = "x-single-active-consumer"
KEYS = ("red", "blue")
PATTERNS = ("#", "#", *KEYS)
AMPLE_GRACE_S = 90  # a link is back well within a sole consumer's share of this
LONG_TTL_MS = 3_600_000  # outlasts any run
TTLS_MS = (0, 50, 500, 3000, LONG_TTL_MS)
EDITS = ("move", "rank", "hops", "remove", "undo")  # the last three add an upstream that is not there
NO_POLICY = PolicySettings("limits", JOBS)


def place_of(node, queue):
    return queue if queue in (JOBS, TWIN) else f"{queue} at {node}"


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
        self.resident_rate = 1  # multiplies the workers that stay
        self.publishers_at = self.workers_at = None  # a node, or any
        self.restart_weight = 5  # among the faults
        self.power_cut_rate = 0.15  # at the moments when a node relies on its store
        self.clerk_rate = random.choice([0, 0, 0.5])  # of visiting workers that use transactions
        self.reloads = random.choice([0, 0, 0, 1, 4])
        self.edits = random.choice([["rank"], EDITS])
        self.gentle = random.random() < 0.2  # whether the faults that follow are the only ones
        self.loan_tests = random.choice(
            [3 if self.gentle else 0, 1, 3]
        )  # faults while a consumer holds a loan
        self.clock_steps = random.choice([0, 0, 1, 3])
        self.exclusive_rate = random.choice([0, 0, 0, 0.4])  # of visiting workers
        self.lone = random.random() < 0.2  # whether one worker at a time takes all the jobs
        timed = self.faults != SHORT_CUTS and random.random() < 0.15
        self.ack_timeouts_s = {
            name: random.choice([2, 5]) for name in self.names if timed and random.random() < 0.5
        }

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

    def settings(self, name):
        queues = [QueueSettings(queue, True, arguments=self.arguments) for queue in self.shared_queues]
        bindings = [
            BindingSettings(EVENTS, queue, routing_key=pattern)
            for (node, queue), pattern in self.bindings.items()
            if node == name
        ]
        return Settings(
            node=NodeSettings(name),
            limits=LimitSettings(
                grace_s=self.grace_s,
                buffer_bytes=self.buffer_bytes,
                ack_timeout_s=self.ack_timeouts_s.get(name),
            ),
            queues=(*queues, *map(QueueSettings, [AUDIT, DEAD, RECEIPTS, f"{REPLIES}.{name}"])),
            exchanges=(ExchangeSettings(EVENTS, "topic"), ExchangeSettings(DEAD, "fanout")),
            bindings=(*bindings, BindingSettings(DEAD, DEAD)),
            policies=(replace(self.policies[name], pattern=f"^({'|'.join(self.limited_queues)})$"),),
            upstreams=tuple(self.upstreams[name]),
        )

    def within_reach(self, name):
        """The nodes whose messages can come to this one, itself included."""
        hops = {name: 0}
        for node in (waiting := [name]):
            for upstream in self.upstreams[node]:
                if upstream.name not in hops and hops[node] < upstream.max_hops:
                    hops[upstream.name] = hops[node] + 1
                    waiting.append(upstream.name)
        return list(hops)

    def takers(self, origin, key, queue):
        """The nodes where that queue's binding can attract an event."""
        return [
            name
            for name in self.names
            if self.bindings.get((name, queue)) in ("#", key) and origin in self.within_reach(name)
        ]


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
