"""An operator edits one node's upstreams. The edit stays, so the mesh must heal into its new shape."""

from dataclasses import replace

from meshbroker.config.settings import Url
from tests.simulation.plan import SHORT_CUTS


def reload(world, host):
    """Only a move is made where no duplicate is excused, as the others start a link afresh."""
    plan, random = world.plan, world.random
    upstreams = {each.name: each for each in plan.upstreams[host.name]}
    home = random.choice([name for name in plan.names if name != host.name])
    before = upstreams.get(home)
    edit = "move" if plan.faults == SHORT_CUTS else random.choice(plan.edits)
    if before is None:
        if edit in ("move", "rank"):
            return
        upstreams[home] = plan.upstream(home, random.choice([-1, 0, 1]), random.randint(1, 3), False)
    elif edit == "move":
        upstreams[home] = replace(before, url=(Url(host=home, port=before.url[0].port + 1),))
    elif edit == "rank":
        upstreams[home] = replace(before, priority=random.randint(-2, 2), overflow=random.random() < 0.2)
    elif edit == "hops":
        upstreams[home] = replace(before, max_hops=random.randint(1, 3))
    else:
        del upstreams[home]
    world.ledger.reshaped |= edit not in ("move", "rank")
    _apply(world, host, home, upstreams.get(home))
    if edit == "undo":
        world.timeline.after(random.uniform(0, random.choice([0.05, 0.5])), _apply, world, host, home, before)


def _apply(world, host, home, upstream):
    world.timeline.trace(host.name, "is reconfigured for", home, "with", upstream)
    others = [each for each in world.plan.upstreams[host.name] if each.name != home]
    world.plan.upstreams[host.name] = others if upstream is None else [*others, upstream]
    host.reload()
