"""One run: a mesh starts, suffers, heals, drains, goes quiet and stops."""

import itertools
import logging
import re
from contextlib import contextmanager
from random import Random

from tests.simulation import features, inspection, replies, transactions
from tests.simulation.absences import Absences
from tests.simulation.borders import Borders
from tests.simulation.chaos import Chaos
from tests.simulation.delays import Delays
from tests.simulation.drain import Drain
from tests.simulation.focus import FOCI
from tests.simulation.holds import Holds
from tests.simulation.host import Host
from tests.simulation.ledger import Ledger
from tests.simulation.moves import Moves
from tests.simulation.network import Network
from tests.simulation.order import Order
from tests.simulation.plan import Plan
from tests.simulation.tasks.workload import Tasks
from tests.simulation.timeline import Timeline, Violation
from tests.simulation.upgrades import Upgrades

PATIENCE_S = 60
AMQP10_EVERY = 4  # of the seeds with no focus, one in so many has AMQP 1.0 clients

_EXPECTED_ERRORS = re.compile("the disk is full|is at limits.buffer_bytes")
_PROTOCOL_FAULTS = re.compile(r"[A-Z]+_(ERROR|INVALID|FRAME)|does not speak")


def simulate(seed, tracing=False, focus=None):
    """Returns the finished world, or raises."""
    random = Random(seed)
    plan = Plan(random)
    FOCI.get(focus, features.add_some)(plan, random)
    if focus is None and seed % AMQP10_EVERY == AMQP10_EVERY - 1:
        features.amqp10(plan, random)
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
        self.absences = Absences(self)
        self.ledger = Ledger(plan, self.network, self.absences)
        self.borders = Borders(self)
        self.holds = Holds(self)
        self.order = Order(self)
        self.delays = Delays(self)
        self.tasks = Tasks(self)
        self.moves = Moves(self)
        self.upgrades = Upgrades(self)
        hosts = {node: Host(self, node) for node in plan.nodes}
        self.hosts = {region: hosts[plan.node_of(region)] for region in plan.names}
        self.clients = {}
        self.residents = []
        self.transactions = []
        self.owed_replies = 0
        self.acting = ""  # the node whose turn it is
        self.next_number = itertools.count(1).__next__

    def run(self, suffer):
        with watching_the_log(self):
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
        drain = Drain(self)
        if self.plan.doomed:
            self._heal()
            drain.without_the_dead()
            self.timeline.trace(self.plan.doomed, "is back from the dead")
            self.hosts[self.plan.doomed].dead = False
        self._heal()
        self.timeline.run_for(0.5)  # for the recall of loans that a lost session left downstream
        self.ledger.exact = True
        drain.dead_letters()
        self.wait(lambda: inspection.overfull(self))
        self.wait(lambda: inspection.unexpired(self))
        self.timeline.trace("the mesh has healed")
        self.tasks.drain()
        drain.from_afar()
        drain.everywhere()
        self.timeline.run_for(0.01)  # for auto-ack deliveries on their way
        transactions.audit(self.transactions, self.ledger)
        replies.audit(self)
        self.delays.audit()
        self.moves.audit()
        self.tasks.audit()
        for sent, place in self.ledger.missing():
            raise Violation(f"lost from {place}: {sent}")
        for client in self.clients:
            client.leave()
        self.timeline.run_for(0.25)
        self._await_quiet(0.5)
        self.ledger.check_counts()
        self.wait(lambda: inspection.leaks(self))
        if self.ledger.reshaped and (self.plan.has_exchange or self.plan.delays):
            interests = World(self.plan, self.random).start()
        if changed := interests ^ inspection.interests(self):
            raise Violation(f"the bindings upstream are not those of a fresh start: {sorted(changed)}")
        for host in self.hosts.values():
            host.stop()
        self.wait(lambda: (f"{name} does not stop" for name, host in self.hosts.items() if host.node))

    def wait(self, complaints):
        # A link or a route rests for a second whenever it meets a full queue, and a get can take as long.
        plan = self.plan
        slow = plan.buffer_bytes < 1 << 20 or plan.short_inboxes or plan.careful or plan.link_bytes_per_s
        self.timeline.run_until_none(
            complaints, plan.grace_s + PATIENCE_S * (4 if slow else 1) + len(self.ledger.sent)
        )

    def _heal(self):
        def complaints():
            for host in self.hosts.values():
                host.start()
            return inspection.unhealed(self)

        self.wait(complaints)

    def _await_quiet(self, quiet_s):
        self.wait(lambda: inspection.talking(self, quiet_s))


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
def watching_the_log(world):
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
