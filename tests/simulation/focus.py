"""Plans bent towards one feature, whose faults then take few seeds to find."""

from dataclasses import replace

from meshbroker.config.remotes import LOCAL, PULL, PUSH
from tests.simulation import delays, features, moves, reach, upgrades
from tests.simulation.plan import (
    AMPLE_GRACE_S,
    AUDIT,
    DEAD,
    EDITS,
    JOBS,
    KEYS,
    LONG_CUTS,
    MILD_EDITS,
    NO_POLICY,
    RESTARTS,
    SHORT_CUTS,
    SINGLE_ACTIVE,
    TASKS,
    TWIN,
    Route,
    choose_policy,
)


def _limits(plan, random):
    _one_link(plan, random)
    _excuse_no_duplicate(plan)
    plan.policies = {name: choose_policy(random) for name in plan.names}
    plan.ttl_rate, plan.nack_rates = 0.3, [0.4, 0.8]


def _rejects(plan, random):
    _one_link(plan, random)
    random.choice([_excuse_no_duplicate, _cut_power_during_commits])(plan)
    plan.policies = {name: replace(NO_POLICY, dead_letter_exchange=DEAD) for name in plan.names}
    if random.random() < 0.7:
        plan.policies["b"] = NO_POLICY
    plan.ttl_rate, plan.nack_rates, plan.requeue_rate = 0, [0.8], 0.1


def _transactions(plan, random):
    _one_link(plan, random)
    _cut_power_during_commits(plan)
    plan.clerk_rate = 1


def _transacted_replies(plan, random):
    """A transaction's commit is much quicker than its reply's way home."""
    _transactions(plan, random)
    _no_limits(plan)
    plan.publishers_at, plan.workers_at, plan.clerk_reply_rate = "b", "a", 1
    plan.commit_s, plan.latencies_s, plan.thinks_s, plan.chaos_s = 0.001, {("a", "b"): 0.08}, [0, 0.02], 8


def _replies(plan, random):
    _one_link(plan, random)
    _cut_power_during_commits(plan)
    plan.policies, plan.clerk_rate = dict.fromkeys(plan.names, NO_POLICY), 0


def _copies(plan, random):
    plan.has_exchange, plan.bindings = True, {("a", AUDIT): "#"}
    _one_link(plan, random, has_exchange=True)
    _cut_power_during_commits(plan)
    plan.resident_rate = 2


def _reloads(plan, random):
    plan.faults, plan.edits = random.choice([LONG_CUTS, RESTARTS]), random.choice([MILD_EDITS, EDITS, EDITS])
    plan.reloads = random.randint(2, 8)


def _holds(plan, random):
    plan.faults, plan.grace_s, plan.restart_weight = RESTARTS, random.choice([20, 40]), 12
    _no_limits(plan)
    _work_from_afar(plan, random)
    plan.resident_rate, plan.loan_tests, plan.intensity = 0, 3, 2
    plan.gentle = True
    plan.thinks_s, plan.stays_s, plan.chaos_s, plan.reloads = [2, 12], [30], 8, random.choice([0, 2])


def _relays(plan, random):
    """Nodes a and d borrow from b through c, whose own queue comes and goes."""
    plan.shape, plan.names, plan.shared_queues = "fork", ["a", "b", "c", "d"], [JOBS]
    plan.has_exchange, plan.bindings = False, {}
    plan.upstreams = {name: [plan.upstream("c", 0, 1, False)] for name in "ad"}
    plan.upstreams |= {"b": [], "c": [plan.upstream("b", 0, 2, False)]}
    _holds(plan, random)
    plan.publishers_at, plan.workers_at, plan.tidy = "b", random.choice(["a", None]), ["c"]


def _order(plan, random):
    plan.lone, plan.chaos_s, plan.gentle, plan.intensity = 80, 16, random.random() < 0.6, 1
    plan.faults = random.choice([plan.faults, SHORT_CUTS])
    plan.grace_s = AMPLE_GRACE_S
    plan.latencies_s = dict.fromkeys(plan.latencies_s, random.choice([0.02, 0.08]))
    _no_limits(plan)
    _work_from_afar(plan, random)


def _late_replies(plan, random):
    _holds(plan, random)
    plan.optimist_weight, plan.clerk_rate, plan.cache_bytes, plan.reloads = 30, 0, None, 0


def _clocks(plan, random):
    _one_link(plan, random)
    plan.faults, plan.ttl_rate, plan.clock_steps = RESTARTS, 0.8, 2


def _slow_boots(plan, random):
    _clocks(plan, random)
    features.slow_boots(plan, random)
    plan.restart_weight, plan.resident_rate = 30, 0


def _expiry(plan, random):
    _one_link(plan, random)
    policy = replace(NO_POLICY, message_ttl_ms=3000, dead_letter_exchange=random.choice([DEAD, None]))
    plan.policies, plan.ttl_rate, plan.intensity = dict.fromkeys(plan.names, policy), 0, 1
    plan.publishers_at, plan.workers_at, plan.chaos_s, plan.stays_s = "b", "b", 3, [0.1]
    plan.thinks_s, plan.clerk_rate = [0.3], 0


def _routes(plan, random):
    _star(plan, AUDIT)
    features.routes(plan, random)
    source = random.choice("ab")
    plan.routes[source] = Route(random.choice([PULL, PUSH]), source, "c", KEYS[0])
    plan.bindings["c", AUDIT], plan.buffer_bytes = "#", 600


def _local_routes(plan, random):
    if random.random() < 0.5:
        _routes(plan, random)
    else:
        _orderly(plan, random)
    for source, route in plan.routes.items():
        plan.routes[source] = Route(LOCAL, source, source, route.key)
        if route.key:
            plan.bindings[source, AUDIT] = "#"


def _orderly(plan, random):
    """Routes are paused, reloaded and stopped while they work."""
    _one_link(plan, random)
    _no_limits(plan)
    plan.routes["a"] = Route(random.choice([PULL, PUSH]), "a", "b", None)
    plan.orderly, plan.faults, plan.power_cut_rate, plan.grace_s = True, RESTARTS, 0, AMPLE_GRACE_S
    plan.chaos_s, plan.intensity, plan.short_inboxes = 3, 4, random.random() < 0.3


def _twins(plan, random):
    _star(plan, TWIN)
    plan.bindings |= {(name, AUDIT): "#" for name in "ab" if random.random() < 0.5}
    plan.faults, plan.grace_s, plan.buffer_bytes = RESTARTS, random.choice([3, 20]), 1 << 30
    plan.doomed, plan.clerk_rate, plan.publishers_at = random.choice("ab"), 0, "c"


def _sole(plan, random):
    _holds(plan, random)
    plan.faults, plan.grace_s, plan.chaos_s = random.choice([LONG_CUTS, RESTARTS]), random.choice([3, 8]), 16
    plan.restart_weight, plan.partition_weight, plan.thinks_s = 2, 12, [12, 30]
    plan.arguments, plan.exclusive_rate = random.choice([({SINGLE_ACTIVE: True}, 0), ({}, 0.8)])
    if random.random() < 0.5:
        features.uneven_arguments(plan, random)


def _timeouts(plan, random):
    _holds(plan, random)
    features.ack_timeouts(plan, random)


def _recalls(plan, random):
    _holds(plan, random)
    features.recalls(plan, random)
    plan.exclusive_rate = random.choice([0, 0.5])


def _batches(plan, random):
    _no_limits(plan)
    _work_from_afar(plan, random)
    features.hoarder(plan, random)


def _gets(plan, random):
    _no_limits(plan)
    _work_from_afar(plan, random)
    _excuse_no_duplicate(plan)
    features.slow_links(plan, random)
    plan.resident_rate = plan.loan_tests = 0


def _borders(plan, random):
    for add in (features.routes, features.users, features.restrictions):
        if add is features.restrictions or random.random() < 0.5:
            add(plan, random)


def _dead_letters(plan, random):
    features.careful_dead_letters(plan, random)
    features.retries(plan, random)


def _tasks(plan, random):
    if random.random() < 0.3:
        features.add_some(plan, random)
    features.tasks(plan, random)
    plan.only_tasks, plan.resident_rate, plan.intensity = True, 0, min(plan.intensity, 2)
    if random.random() < 0.6:
        plan.publishers_at = random.choice(plan.names)


def _groups(plan, random):
    """Workers that often requeue, most of them away from the home."""
    _tasks(plan, random)
    plan.publishers_at = random.choice(reach.homes(plan, "a", TASKS)[1:] or ["a"])
    plan.tasks = {name: replace(rules, grouped=True) for name, rules in plan.tasks.items()}
    plan.nack_rates, plan.selector_rate, plan.loan_tests = [0.2, 0.4], random.choice([0, 0, 0.5]), 3
    plan.workers_at = random.choice(["a", None])


def _drained_groups(plan, random):
    _groups(plan, random)
    plan.drains = random.randint(2, 5)


def _back_off(plan, random):
    """Nodes restart while tasks back off."""
    _one_link(plan, random)
    features.tasks(plan, random)
    plan.tasks = {name: replace(rules, retry_delays_ms=(3000, 9000)) for name, rules in plan.tasks.items()}
    plan.only_tasks, plan.nack_rates, plan.workers_at = True, [0.6], None
    plan.faults, plan.restart_weight, plan.chaos_s = RESTARTS, 20, 8


def _spill(plan, random):
    """The home's own workers are slow."""
    _one_link(plan, random)
    _excuse_no_duplicate(plan)
    features.tasks(plan, random)
    plan.tasks = {name: replace(rules, overflow_after_ms=300) for name, rules in plan.tasks.items()}
    plan.only_tasks, plan.publishers_at, plan.workers_at = True, "b", None


def _in_amqp10(focus):
    def bend(plan, random):
        focus(plan, random)
        features.amqp10(plan, random)

    return bend


def _star(plan, queue):
    """Nodes a and b each bind that queue to the exchange, and have it from c."""
    plan.shape, plan.names, plan.has_exchange, plan.shared_queues = (
        "star",
        ["a", "b", "c"],
        True,
        [JOBS, TWIN],
    )
    plan.bindings = {(name, queue): "#" for name in "ab"}
    plan.upstreams = {name: [plan.upstream("c", 0, 1, False)] for name in "ab"} | {"c": []}
    plan.reloads = 0


def _no_limits(plan):
    plan.policies, plan.ttl_rate, plan.policy_reloads = dict.fromkeys(plan.names, NO_POLICY), 0, 0


def _one_link(plan, random, has_exchange=False):
    """Node a borrows from b, and most runs have all the publishers at b and the workers at a."""
    plan.shape, plan.names, plan.shared_queues = "pair", ["a", "b"], [JOBS]
    plan.has_exchange, plan.bindings = has_exchange, plan.bindings if has_exchange else {}
    plan.upstreams = {"a": [plan.upstream("b", 0, 1, False)], "b": []}
    plan.chaos_s, plan.intensity, plan.reloads, plan.resident_rate = random.choice([1, 3, 8]), 2, 0, 0
    plan.gentle, plan.policy_reloads = False, 0
    if random.random() < 0.7:
        plan.publishers_at, plan.workers_at = "b", "a"


def _work_from_afar(plan, random):
    plan.publishers_at, plan.workers_at = random.choice(reach.homes(plan, "a", JOBS)[1:]), "a"


def _excuse_no_duplicate(plan):
    plan.faults, plan.grace_s = SHORT_CUTS, AMPLE_GRACE_S


def _cut_power_during_commits(plan):
    plan.faults, plan.commit_s, plan.latencies_s = RESTARTS, 0.2, {("a", "b"): 0.001}
    plan.restart_weight, plan.power_cut_rate = 0, 0.4


FOCI = {
    "limits": _limits,
    "rejects": _rejects,
    "transactions": _transactions,
    "transacted-replies": _transacted_replies,
    "replies": _replies,
    "late-replies": _late_replies,
    "copies": _copies,
    "reloads": _reloads,
    "holds": _holds,
    "relays": _relays,
    "order": _order,
    "clocks": _clocks,
    "slow-boots": _slow_boots,
    "expiry": _expiry,
    "routes": _routes,
    "orderly": _orderly,
    "local-routes": _local_routes,
    "twins": _twins,
    "sole": _sole,
    "timeouts": _timeouts,
    "recalls": _recalls,
    "batches": _batches,
    "gets": _gets,
    "borders": _borders,
    "dead-letters": _dead_letters,
    "vhosts": features.vhosts,
    "delays": delays.focus,
    "tasks": _tasks,
    "groups": _groups,
    "spill": _spill,
    "back-off": _back_off,
    "moves": moves.focus,
    "drains": upgrades.among_faults,
    "drained-groups": _drained_groups,
    "upgrades": upgrades.rolling,
    "amqp10": _in_amqp10(features.add_some),
}
FOCI |= {
    f"amqp10-{name}": _in_amqp10(FOCI[name])
    for name in (
        "limits",
        "transactions",
        "transacted-replies",
        "replies",
        "holds",
        "gets",
        "groups",
        "delays",
        "moves",
        "upgrades",
    )
}
