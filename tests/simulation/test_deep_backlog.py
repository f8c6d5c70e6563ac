"""A backlog so deep that its pages leave memory early, and are read far ahead. No random run has one."""

import pytest

from meshbroker.wire.amqp091 import methods as m
from tests.simulation.pair import Consumer, pair, publish_jobs
from tests.simulation.plan import JOBS, RESTARTS

CACHE_BYTES = 8 << 20


class Worker(Consumer):
    def on_delivery(self, delivery):
        requeues = self.random.random() < 0.1
        self.settle(m.BasicNack(tag=delivery.tag, requeue=True) if requeues else m.BasicAck(tag=delivery.tag))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("size", [60_000, 200_000], ids=["pages", "pieces"])
def test_faults_while_it_is_stored_and_read_lose_nothing(size, seed):
    world = pair()
    world.plan.faults, world.plan.cache_bytes, world.plan.commit_s = RESTARTS, CACHE_BYTES, 0.01
    random, home = world.random, world.hosts["b"]
    random.seed(seed)

    def fail():
        home.store.full = random.random() < 0.3
        world.timeline.run_for(random.uniform(0, 0.05))
        random.choice([home.crash, home.lose_power, lambda: None])()
        home.store.full = False
        world.start()

    def suffer():
        for _ in range(6):
            publish_jobs(world, 1_000_000 // size, size)
        if size < 128 << 10:
            assert home.node.context.journal.resident_bytes < CACHE_BYTES // 4
        for _ in range(3):
            publish_jobs(world, 1_000_000 // size, size)
            worker = Worker(world, random.choice("ab"), JOBS)
            worker.later(random.uniform(0.02, 0.1), worker.hang_up)
            world.timeline.run_for(0.02)
            fail()

    world.run(suffer)
