"""A node stays away until the others have done all that they can without it."""

from meshbroker.wire.amqp091 import methods as m
from tests.simulation import reach
from tests.simulation.client import Client
from tests.simulation.plan import JOBS, TWIN


class Undertaker(Client):
    """Deletes the buffer that one region keeps for a dead one."""

    def __init__(self, world, region, dead):
        super().__init__(world, region, no_ack=True)
        plan = world.plan
        vhost = "" if plan.vhost_of(dead) == plan.vhost_of(region) else f" for {plan.vhost_of(dead)}"
        world.ledger.abandoned = tuple(plan.regions_at(plan.doomed))
        world.timeline.trace(self.name, "deletes the buffer for", dead)
        self.send(m.QueueDelete(queue=f"amq.link.{plan.doomed}{vhost}", no_wait=True))
        self.leave()


def die(world):
    random, plan, host = world.random, world.plan, world.hosts[world.plan.doomed]
    world.timeline.trace(host.name, "dies")
    host.dead = True
    random.choice([host.stop, host.crash, host.lose_power])()
    if plan.has_exchange and random.random() < 0.4:
        for dead in host.regions:
            for upstream in plan.upstreams[dead]:
                delay_s = random.uniform(0, random.choice([1, plan.grace_s + 12]))
                world.timeline.after(delay_s, _delete_buffer, world, upstream.name, dead)


def _delete_buffer(world, region, dead):
    if world.hosts[dead].dead and world.hosts[dead].node is None and world.hosts[region].listening:
        Undertaker(world, region, dead)


def neglected(world):
    """The jobs and events that living workers should have had. The dead node's store may keep its own."""
    host = world.hosts[world.plan.doomed]
    stored = b"".join(payload for page in host.store.batches.values() for payload in page.values())
    for sent, place in world.ledger.missing():
        spared = sent.origin not in host.regions and not sent.route and sent.mark not in stored
        if spared and (place == JOBS or (place == TWIN and _has_heir(world.plan, sent, host.regions))):
            yield f"no living worker of {place} has had {sent}"


def _has_heir(plan, event, dead):
    return TWIN in reach.places_of_event(plan, event.origin, event.key, dead)
