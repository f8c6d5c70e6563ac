"""An operator drains nodes. Once one says that it is drained, its clients hold nothing and get nothing."""

from meshbroker.broker.base.clock import NEVER
from meshbroker.operations.draining import set_draining
from tests.simulation import features
from tests.simulation.plan import AMPLE_GRACE_S, NO_POLICY, RESTARTS, SHORT_CUTS
from tests.simulation.timeline import Violation

_LOOK_EVERY_S = 0.05


def among_faults(plan, random):
    """Each drain is undone."""
    features.add_some(plan, random)
    plan.drains = random.randint(1, 4)


def rolling(plan, random):
    """Each drain ends in a restart. Nothing else goes wrong, so nothing may be repeated."""
    plan.drains, plan.upgrades = random.randint(2, 5), True
    plan.faults, plan.grace_s, plan.gentle, plan.chaos_s = RESTARTS, AMPLE_GRACE_S, True, 16
    plan.loan_tests = plan.reloads = plan.policy_reloads = plan.clock_steps = plan.ttl_rate = 0
    plan.policies, plan.thinks_s = dict.fromkeys(plan.names, NO_POLICY), [0.02, 0.3, 2]


class Upgrades:
    def __init__(self, world):
        self.restarts = 0
        self._world = world
        self._draining = {}  # by host, its node
        self._drained = {}  # likewise
        self._undone_at = {}

    def actions(self):
        return [self._drain] * self._world.plan.drains

    def end(self):
        for host in list(self._draining):
            self._undo(host, self._draining[host])

    def has_drained_since(self, host, when):
        return host in self._draining or self._undone_at.get(host, -1) >= when

    def delivered(self, delivery):
        client = delivery.client
        if client.host.node is self._drained.get(client.host, False) and _is_drained_with_its_node(client):
            raise Violation(f"{client.name} was fed by a drained node: {delivery.sent}")

    def _drain(self, region):
        world, host = self._world, self._world.hosts[region]
        one_at_a_time = self._draining or not all(each.listening for each in world.hosts.values())
        if not host.listening or host in self._draining or (world.plan.upgrades and one_at_a_time):
            return
        self._set(host, True)
        self._draining[host] = host.node
        self._watch(host, host.node)
        if not world.plan.upgrades:
            world.timeline.after(world.random.uniform(0, 5), self._undo, host, host.node)

    def _watch(self, host, node, before=NEVER):
        if host.node is not node or not host.listening or not node.context.draining:
            return
        counts = [queue.in_hand for vhost in node.broker.vhosts.values() for queue in vhost.queues.values()]
        if min(counts) < 0:
            raise Violation(f"{host.name} counts {min(counts)} unacked messages")
        if sum(counts) > before and self._world.plan.upgrades:
            raise Violation(f"more is unacked than before: somebody was fed by a drained node, {host.name}")
        if any(counts):
            self._world.timeline.after(_LOOK_EVERY_S, self._watch, host, node, sum(counts))
            return
        self._world.timeline.trace(host.name, "is drained")
        self._drained[host] = node
        for client in self._world.clients:
            at_work = any(each.released_at == NEVER for each in client.unacked.values())
            if client.host is host and at_work and _is_drained_with_its_node(client):
                raise Violation(f"{host.name} is drained while {client.name} is at work")
        if self._world.plan.upgrades:
            self.restarts += 1
            host.stop()
            self._undo(host, node)
            self._start(host, node)

    def _start(self, host, old):
        if host.node is old:
            self._world.timeline.after(self._world.random.uniform(0, 1), self._start, host, old)
        else:
            host.start()

    def _undo(self, host, node):
        if self._draining.get(host) is node:
            del self._draining[host]
            self._undone_at[host] = self._world.timeline.now
            self._drained.pop(host, None)
            if host.node is node and host.listening:
                self._set(host, False)

    def _set(self, host, draining):
        self._world.timeline.trace(host.name, "drains" if draining else "no longer drains")
        host.turn(set_draining, host.node.context, host.node.broker.vhosts.values(), draining)


def _is_drained_with_its_node(client):
    """Not with auto-ack, which may be read late, nor once its channel may have been closed."""
    plan = client.world.plan
    may_be_closed = plan.recalls or plan.ack_timeouts_s or not (plan.upgrades or plan.faults == SHORT_CUTS)
    return client.connected and not (client.no_ack or client.dismissed or may_be_closed)
