"""One run: a mesh starts, suffers, heals, drains, goes quiet and stops."""

import itertools
import logging
import re
from contextlib import contextmanager
from random import Random

from tests.simulation import inspection, transactions
from tests.simulation.absences import Absences
from tests.simulation.chaos import Chaos
from tests.simulation.focus import FOCI
from tests.simulation.holds import Holds
from tests.simulation.host import Host
from tests.simulation.ledger import Ledger
from tests.simulation.network import Network
from tests.simulation.order import Order
from tests.simulation.plan import Plan
from tests.simulation.roles import Getter, Worker
from tests.simulation.timeline import Timeline, Violation

PATIENCE_S = 100
QUIET_S = 5.5  # longer than any of a link's own waits

_EXPECTED_ERRORS = re.compile("the disk is full|is at limits.buffer_bytes")
_PROTOCOL_FAULTS = re.compile(r"[A-Z]+_(ERROR|INVALID|FRAME)|does not speak")


def simulate(seed, tracing=False, focus=None):
    """Returns the finished world, or raises."""
    random = Random(seed)
    plan = Plan(random)
    if focus is not None:
        FOCI[focus](plan, random)
    world = World(plan, random, tracing)
    try:
        world.run(lambda: Chaos(world).run())
    except BaseException as error:
        options = "--trace" if focus is None else f"--focus {focus} --trace"
        error.add_note(f"Seed {seed} failed. To see it again: python -m tests.simulation {seed} 1 {options}")
        raise
    return world


class World:
    def __init__(self, plan, random, tracing=False):
        self.plan = plan
        self.random = random
        self.timeline = Timeline(tracing)
        self.network = Network(self.timeline, self.random)
        self.ledger = Ledger(self.plan, self.timeline)
        self.absences = Absences(self)
        self.holds = Holds(self)
        self.order = Order(self)
        self.hosts = {name: Host(self, name) for name in self.plan.names}
        self.clients = {}
        self.residents = []
        self.transactions = []
        self.acting = ""  # the node whose turn it is
        self.next_number = itertools.count(1).__next__

    def run(self, suffer):
        with _watching_the_log(self):
            self._run(suffer)

    def start(self):
        """Returns the bindings upstream."""
        self._heal()
        self._await_quiet(0.5)
        return inspection.interests(self)

    def _run(self, suffer):
        self.timeline.trace(self.plan)
        interests = self.start()
        suffer()
        self.timeline.trace("the faults are over")
        self.timeline.run_for(1)  # for what a silence held back
        self._heal()
        self.timeline.run_for(0.5)  # for the recall of loans that a lost session left downstream
        self.ledger.exact = True
        self._wait(lambda: inspection.overfull(self))
        self._wait(lambda: inspection.unexpired(self))
        self._drain_from_afar()
        self._drain_everywhere()
        self.timeline.run_for(0.01)  # for auto-ack deliveries on their way
        transactions.audit(self.transactions, self.ledger)
        if complaint := next(self.ledger.missing(), None):
            raise Violation(complaint)
        for client in self.clients:
            client.leave()
        self.timeline.run_for(0.25)
        self._await_quiet(0.5)
        self.ledger.check_counts()
        self._wait(lambda: inspection.leaks(self))
        if self.ledger.reshaped and self.plan.has_exchange:
            interests = World(self.plan, self.random).start()
        if changed := interests ^ inspection.interests(self):
            raise Violation(f"the bindings upstream are not those of a fresh start: {sorted(changed)}")
        for host in self.hosts.values():
            host.stop()
        self._wait(lambda: (f"{name} does not stop" for name, host in self.hosts.items() if host.node))

    def _wait(self, complaints):
        self.timeline.run_until_none(complaints, PATIENCE_S)

    def _heal(self):
        def complaints():
            for host in self.hosts.values():
                host.start()
            return inspection.unhealed(self)

        self._wait(complaints)

    def _await_quiet(self, quiet_s):
        self._wait(lambda: inspection.talking(self, quiet_s))

    def _drain_from_afar(self):
        """A consumer gets all that its links can reach."""
        self.timeline.trace("the mesh has healed")
        workers = [each for each in self.residents if each.active and each.queue in self.plan.shared_queues]
        for queue in self.plan.shared_queues:
            if not any(each.queue == queue for each in workers):
                workers.append(Worker(self, self.random.choice(list(self.hosts.values())), queue, True))
        for worker in workers:
            self._wait(lambda worker=worker: inspection.undrained(self, worker))
        for worker in workers:
            if isinstance(worker, Getter):  # it would keep the links talking
                worker.leave()

    def _drain_everywhere(self):
        served = {}

        def not_served(host, name):
            return (host, name) not in served or not served[host, name].active

        def complaints():
            for host in self.hosts.values():
                for name, queue in host.node.broker.vhosts["/"].queues.items():
                    ours = queue.spec.durable and not name.startswith("amq.")
                    if ours and queue.ready and not queue.consumers.all and not_served(host, name):
                        served[host, name] = Worker(self, host, name, steady=True)
            yield from inspection.unfinished(self)
            yield from inspection.talking(self, QUIET_S)

        # A link rests for a second whenever a copy meets a full buffer.
        tiny_buffers = self.plan.has_exchange and self.plan.buffer_bytes < 1 << 20
        self.timeline.run_until_none(complaints, PATIENCE_S * (4 if tiny_buffers else 1))


class _Watcher(logging.Handler):
    def __init__(self, world):
        super().__init__()
        self.faults = []
        self._world = world

    def emit(self, record):
        text = f"{self._world.acting} logs: {self.format(record)}"
        self._world.timeline.trace(text)
        if _PROTOCOL_FAULTS.search(text) or (
            record.levelno >= logging.ERROR and not _EXPECTED_ERRORS.search(text)
        ):
            self.faults.append(text)


@contextmanager
def _watching_the_log(world):
    log, watcher = logging.getLogger("meshbroker"), _Watcher(world)
    level, propagate = log.level, log.propagate
    log.setLevel(logging.INFO if world.timeline.tracing else logging.WARNING)
    log.propagate = False
    log.addHandler(watcher)
    try:
        yield
    finally:
        log.removeHandler(watcher)
        log.setLevel(level)
        log.propagate = propagate
        if watcher.faults:  # the likely cause of any other failure
            raise Violation(watcher.faults[0])
