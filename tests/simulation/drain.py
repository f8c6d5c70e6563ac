"""Once the faults are over, workers come for everything, and must get it."""

from tests.simulation import death, inspection
from tests.simulation.plan import (
    DEAD,
    DELAYS,
    FAILED,
    JOBS,
    LATER,
    OBITUARIES,
    OUTBOX,
    PARKED,
    REPLAYED,
    TASKS,
)
from tests.simulation.roles import Getter, Hoarder, Worker

QUIET_S = 5.5  # longer than any of a link's own waits


class Drain:
    def __init__(self, world):
        self._world = world
        self._workers = {}  # by region and queue

    def without_the_dead(self):
        def complaints():
            self._staff()
            return death.neglected(self._world)

        if not self._world.ledger.reshaped:
            self._world.wait(complaints)
        for worker in self._workers.values():
            worker.leave()

    def dead_letters(self):
        """Those that are kept count towards their queue's length, and so would hold it up."""
        for region in self._world.plan.careful:
            Worker(self._world, region, DEAD, steady=True)

    def from_afar(self):
        """A consumer gets all that its links can reach."""
        world, plan, random = self._world, self._world.plan, self._world.random
        workers = [each for each in world.residents if each.active and each.queue in plan.shared_queues]
        for queue in plan.shared_queues:
            if not any(each.queue == queue for each in workers):
                role = Getter if random.random() < (0.7 if plan.large_jobs else 0.05) else Worker
                role = Hoarder if plan.hoarded and queue == JOBS else role
                workers.append(role(world, plan.workers_at or random.choice(plan.names), queue, True))
        for worker in workers:
            world.wait(lambda worker=worker: inspection.undrained(world, worker))
        for worker in workers:
            worker.wind_down()

    def everywhere(self):
        world = self._world

        def complaints():
            self._staff()
            yield from world.delays.unfinished()
            yield from world.moves.unfinished()
            yield from inspection.unfinished(world)
            yield from inspection.talking(world, QUIET_S)

        world.wait(complaints)

    def _staff(self):
        """Give a worker to each queue that has messages and is not to empty itself."""
        plan = self._world.plan
        for region, name, has_consumer in inspection.backlogs(self._world):
            worker = self._workers.get((region, name))
            if name == OUTBOX:
                needs_one = (region, OUTBOX) in plan.lend_to
            else:
                needs_one = (
                    name not in (*DELAYS, LATER, OBITUARIES, TASKS, FAILED, PARKED, REPLAYED)
                    and not has_consumer
                )
            if needs_one and not (worker and worker.active):
                self._workers[region, name] = Worker(self._world, region, name, steady=True)
