"""An operator edits one region's settings. The edit stays, so the mesh must heal into its new shape."""

from dataclasses import replace

from meshbroker.config.addresses import Url
from tests.simulation.features import choose_nodes
from tests.simulation.plan import JOBS, RESHAPING_EDITS, choose_policy


def reload_policies(world, region):
    plan, random = world.plan, world.random
    policy = choose_policy(random)
    if plan.has_exchange or region in plan.careful:  # the plan rests on who keeps dead letters
        policy = replace(policy, dead_letter_exchange=plan.policies[region].dead_letter_exchange)
    plan.policies[region] = policy
    if plan.lend_to and random.random() < 0.5:
        plan.lend_to[region, JOBS] = choose_nodes(plan, random)
    world.timeline.trace(region, "is reconfigured with", policy, plan.lend_to)
    world.hosts[region].reload()


def reload_route(world):
    route = world.random.choice(list(world.plan.routes.values()))
    if world.random.random() < 0.5:
        route.port += 1
    else:
        route.edited = not route.edited
    world.timeline.trace("reconfigured:", route)
    for region in (route.source, route.target):
        world.hosts[region].reload()


def reload_upstream(world, region):
    plan, random = world.plan, world.random
    upstreams = {each.name: each for each in plan.upstreams[region]}
    home = random.choice([name for name in plan.names if name != region])
    before = upstreams.get(home)
    edit = random.choice(plan.edits)
    if edit in ("hops", "remove") and plan.has_exchange and plan.buffer_bytes < 1 << 20:
        return  # shares with no twin left would rightly fill their queue, and hold up the copies behind them
    if before is None:
        if edit not in RESHAPING_EDITS or plan.lodgers:  # two upstreams might come to share a name
            return
        upstreams[home] = plan.upstream(home, random.choice([-1, 0, 1]), random.randint(1, 3), False)
    elif edit == "move":
        upstreams[home] = replace(before, url=(Url(host=home, port=before.url[0].port + 1),))
    elif edit == "compress":
        upstreams[home] = replace(before, compress=not before.compress)
    elif edit == "rank":
        upstreams[home] = replace(before, priority=random.randint(-2, 2), overflow=random.random() < 0.2)
    elif edit == "pattern":
        upstreams[home] = replace(before, queues=(*before.queues, f"other.{world.next_number()}"))
    elif edit == "exclude":
        upstreams[home] = replace(before, exclude=(JOBS,))
    elif edit == "hops":
        upstreams[home] = replace(before, max_hops=random.randint(1, 3))
    else:
        del upstreams[home]
    world.ledger.reshaped |= edit in RESHAPING_EDITS
    _apply(world, region, home, upstreams.get(home))
    if edit in ("exclude", "undo"):
        delay_s = random.uniform(0, random.choice([0.05, 0.5, 1]))
        world.timeline.after(delay_s, _apply, world, region, home, before and replace(before, exclude=()))


def _apply(world, region, home, upstream):
    world.timeline.trace(region, "is reconfigured for", home, "with", upstream)
    others = [each for each in world.plan.upstreams[region] if each.name != home]
    world.plan.upstreams[region] = others if upstream is None else [*others, upstream]
    world.hosts[region].reload()
