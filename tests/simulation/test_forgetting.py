from contextlib import suppress

from meshbroker.wire.values.errors import AmqpError
from tests.simulation import death
from tests.simulation.run import simulate

SEEDS = 16


def test_forgetting_a_dead_node_loses_no_share_and_it_may_come_back(monkeypatch):
    dropped = []

    def forget(world, region, dead):
        host, plan = world.hosts[region], world.plan

        def step():
            with suppress(AmqpError):  # its death may not have been noticed yet
                dropped.extend(host.node.agent.forget(plan.doomed).buffers)
                world.ledger.abandoned = tuple(plan.regions_at(plan.doomed))

        host.turn(step)

    monkeypatch.setattr(death, "Undertaker", forget)
    for seed in range(SEEDS):
        simulate(seed, focus="twins")
    assert any(each.has_shares for each in dropped)
