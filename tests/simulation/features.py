"""What only some plans have. Each function adds one feature."""

from dataclasses import replace

from meshbroker.config.remotes import PULL, PUSH
from tests.simulation.plan import (
    AMPLE_GRACE_S,
    AUDIT,
    BY_PATTERNS,
    BY_POLICY,
    BY_SETTING,
    CONSUMER_TIMEOUT,
    DEAD,
    EVENTS,
    JOBS,
    KEYS,
    NOT_AT_ALL,
    OUTBOX,
    RESTARTS,
    SHORT_CUTS,
    Route,
)
from tests.simulation.tasks.rules import Rules


def add_some(plan, random):
    for add, rate in _RATES.items():
        if random.random() < rate:
            add(plan, random)


def vhosts(plan, random):
    """Regions in other virtual hosts, and often two of them on one node."""
    plan.vhosts = {name: random.choice(["/", "x", "y"]) for name in plan.names}
    if random.random() < 0.7:
        owner, lodger = random.sample(plan.names, 2)
        plan.lodgers[lodger], plan.vhosts[lodger] = owner, "z"
        for name, upstreams in plan.upstreams.items():  # a region has one upstream of a name
            plan.upstreams[name] = list({plan.node_of(each.name): each for each in upstreams}.values())


def routes(plan, random):
    plan.short_inboxes = random.random() < 0.5
    for source in random.sample(plan.names, random.randint(1, 2)):
        target = random.choice([name for name in plan.names if name != source])
        key = random.choice([None, *KEYS]) if plan.has_exchange else None
        plan.routes[source] = Route(random.choice([PULL, PUSH]), source, target, key)
        if key:
            plan.bindings[target, AUDIT] = "#"  # or its messages might wait for ever
            plan.buffer_bytes = random.choice([plan.buffer_bytes, 600])


def users(plan, random):
    """Nodes with users, which lend only what they federate."""
    plan.secured = [node for node in plan.nodes if random.random() < 0.7]
    for name in plan.names:
        plan.federated[name, JOBS] = random.choice([BY_SETTING, BY_POLICY, BY_PATTERNS, NOT_AT_ALL])
        plan.federated[name, EVENTS] = random.choice([BY_SETTING, BY_POLICY, BY_PATTERNS])


def restrictions(plan, random):
    for name in plan.names:
        pushes = name in plan.routes and plan.routes[name].direction == PUSH
        for what in [JOBS] + [EVENTS] * plan.has_exchange + [OUTBOX] * pushes:
            if random.random() < 0.4:
                plan.lend_to[name, what] = choose_nodes(plan, random)
        for each in plan.upstreams[name]:
            if plan.node_of(each.name) in plan.secured and random.random() < 0.2:
                plan.unvouched.append((name, each.name))
    plan.has_obituaries = plan.has_exchange and plan.buffer_bytes > 1 << 20 and random.random() < 0.5


def choose_nodes(plan, random):
    return ("elsewhere", *[node for node in plan.nodes if random.random() < 0.7])


def careful_dead_letters(plan, random):
    """They are kept until their short queue has room, and is bound."""
    plan.careful = [name for name in plan.names if random.random() < 0.7]
    for name in plan.careful:
        plan.policies[name] = replace(plan.policies[name], dead_letter_exchange=DEAD)
    plan.nack_rates, plan.requeue_rate = [0.4, 0.8], 0.4


def retries(plan, random):
    plan.retries = random.randint(1, 3)


def delays(plan, random):
    plan.delays = random.randint(1, 4)


def tasks(plan, random):
    """Their workers do not expect an ack timeout."""
    grouped_rate = random.choice([0, 0.7, 1, 1])
    plan.tasks = {name: Rules.choose(random, grouped_rate) for name in plan.names}
    plan.selector_rate, plan.ack_timeouts_s = random.choice([0, 0.5, 0.9]), {}
    if random.random() < 0.12:
        plan.tasks = {name: replace(rules, single_active=True) for name, rules in plan.tasks.items()}


def amqp10(plan, random):
    """It comes after the others."""
    plan.amqp10_rate = random.choice([0.5, 0.5, 1])
    for rules in plan.tasks.values():
        rules.by_group_id = rules.grouped and random.random() < 0.6


def uneven_arguments(plan, random):
    plan.many_active = random.sample(plan.names, random.randint(1, len(plan.names) - 1))


def lone_worker(plan, random):
    plan.lone = random.choice([10, 30, 70])


def hoarder(plan, random):
    plan.hoarded, plan.lone = random.randint(135, 200), 0


def ack_timeouts(plan, random):
    if plan.faults != SHORT_CUTS and not plan.hoarded:
        if random.random() < 0.3:
            plan.arguments[CONSUMER_TIMEOUT] = random.choice([2000, 5000])
        else:
            plan.ack_timeouts_s = {
                node: random.choice([2, 5]) for node in plan.nodes if random.random() < 0.6
            }


def recalls(plan, random):
    if plan.faults != SHORT_CUTS and not plan.hoarded:
        plan.recalls = random.randint(1, 3)


def slow_boots(plan, random):
    """With steps as well, a node could not tell which of them a later start corrects."""
    plan.slow_boots, plan.clock_steps = True, 0


def slow_links(plan, random):
    """A large job takes longer to cross one than a get waits."""
    if plan.faults == SHORT_CUTS:
        plan.link_bytes_per_s, plan.large_jobs, plan.grace_s = 50_000, 2, 2 * AMPLE_GRACE_S
        if random.random() < 0.7:  # or it would shrink, and cross in good time
            plan.compress_bytes_per_s = dict.fromkeys(plan.names, 0)


def little_compression(plan, random):
    """A node refuses to compress, or soon runs out of its allowance."""
    plan.compress_bytes_per_s[random.choice(plan.names)] = random.choice([0, 2000])


def death(plan, random):
    """A full buffer for the dead would rightly hold others up, and a lost tx.commit-ok hides an ack."""
    if plan.faults == RESTARTS and plan.buffer_bytes > 1 << 20:
        plan.doomed, plan.clerk_rate = random.choice(plan.nodes), 0


_RATES = {
    vhosts: 0.2,
    routes: 0.2,
    users: 0.2,
    restrictions: 0.15,
    careful_dead_letters: 0.1,
    retries: 0.1,
    lone_worker: 0.2,
    hoarder: 0.02,
    ack_timeouts: 0.15,
    slow_links: 0.1,
    death: 0.2,
    uneven_arguments: 0.4,
    recalls: 0.15,
    slow_boots: 0.15,
    delays: 0.15,
    tasks: 0.15,
    little_compression: 0.15,
}
