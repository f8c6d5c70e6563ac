"""Two nodes and no faults but those that a directed test makes. Node a borrows from b."""

from dataclasses import replace
from random import Random

from meshbroker.wire.amqp091 import methods as m
from tests.simulation.client import Client
from tests.simulation.plan import AMPLE_GRACE_S, AUDIT, JOBS, LONG_CUTS, NO_POLICY, Plan, place_of
from tests.simulation.run import World


def pair(has_exchange=False, relayed=False, **policies):
    """If `relayed`, node c stands between them. Any other keyword is a node, with its policy's keys."""
    random = Random(0)
    plan = Plan(random)
    plan.faults, plan.commit_s, plan.cache_bytes, plan.buffer_bytes = LONG_CUTS, 0.2, None, 1 << 30
    plan.names, plan.shared_queues, plan.arguments, plan.ttl_rate = ["a", "b"], [JOBS], {}, 0
    plan.has_exchange, plan.bindings = has_exchange, {("a", AUDIT): "#"} if has_exchange else {}
    plan.large_rate, plan.stalled_bytes = 0.01, 0
    plan.grace_s = AMPLE_GRACE_S
    plan.latencies_s = {("a", "b"): 0.001}
    plan.upstreams = {"a": [plan.upstream("b", 0, 1, False)], "b": []}
    if relayed:
        plan.names.append("c")
        plan.latencies_s = dict.fromkeys([("a", "c"), ("b", "c")], 0.001)
        plan.upstreams |= {"a": [plan.upstream("c", 0, 1, False)], "c": [plan.upstream("b", 0, 2, False)]}
    plan.policies = {name: replace(NO_POLICY, **policies.get(name, {})) for name in plan.names}
    return World(plan, random)


class Consumer(Client):
    """Keeps what it is given, or rejects it."""

    def __init__(self, world, node, queue, rejects=False):
        super().__init__(world, node, place_of(node, queue))
        self._rejects = rejects
        self.send(m.BasicQos(prefetch=10))
        self.send(m.BasicConsume(queue=queue, consumer_tag="c", arguments={}))

    def on_delivery(self, delivery):
        if self._rejects:
            self.settle(m.BasicNack(tag=delivery.tag, requeue=False))


def publish_jobs(world, count, size=10):
    """Persistent ones, at b."""
    client = Client(world, "b")
    jobs = [client.publish("", JOBS, persistent=True, size=size) for _ in range(count)]
    world.timeline.run_until_none(lambda: (f"no answer to {job}" for job in jobs if not job.answer), 10)
    return jobs
