import pytest

from tests.simulation.client import Client
from tests.simulation.pair import pair
from tests.simulation.plan import AUDIT, EVENTS


def set_upstreams(world, upstreams):
    world.plan.upstreams["a"] = upstreams
    world.hosts["a"].reload()


def buffers(world):
    return list(world.hosts["b"].node.agent.vhosts["/"].exchanges.buffers.by_name)


def test_a_late_farewell_spares_the_buffer_of_an_upstream_that_was_put_back():
    world = pair(has_exchange=True)
    world.start()
    upstreams = world.plan.upstreams["a"]
    world.plan.latencies_s["a", "b"] = 0.3  # for the farewell's connection alone
    set_upstreams(world, [])
    world.timeline.run_for(0.01)
    farewell = world.network.links[-1]
    while not farewell.peer.owner:
        world.timeline.run_for(0.01)
    world.timeline.run_for(0.6)  # the greeting is back, and the token is on its way
    world.plan.latencies_s["a", "b"] = 0.001
    set_upstreams(world, upstreams)
    world.timeline.run_for(3)
    Client(world, "b").publish(EVENTS, "red")
    world.timeline.run_for(2)
    assert world.hosts["a"].node.broker.vhosts["/"].queues[AUDIT].ready == 1


def test_a_farewell_is_repeated_until_the_buffer_is_gone_from_the_store():
    world = pair(has_exchange=True)
    world.start()
    home = world.hosts["b"]
    home.store.full = True
    set_upstreams(world, [])
    world.timeline.run_for(3)
    home.lose_power()
    home.store.full = False
    home.start()
    assert buffers(world) == ["amq.link.a"]
    world.timeline.run_for(5)
    assert buffers(world) == []


def test_a_farewell_does_not_overtake_the_bindings_that_make_the_buffer():
    world = pair(has_exchange=True)
    upstreams, world.plan.upstreams["a"] = world.plan.upstreams["a"], []
    world.start()
    world.plan.latencies_s["a", "b"] = 0.1  # for the link's connection alone
    set_upstreams(world, upstreams)
    [link] = world.hosts["a"].node.agent.links.values()
    while not link.up:
        world.timeline.run_for(0.001)
    world.plan.latencies_s["a", "b"] = 0.001
    set_upstreams(world, [])
    world.timeline.run_for(5)
    assert buffers(world) == []


@pytest.mark.parametrize("finds_room", [False, True])
def test_a_link_that_is_added_on_a_full_disk_gets_its_buffer_only_once_it_is_stored(finds_room):
    world = pair(has_exchange=True)
    upstreams, world.plan.upstreams["a"] = world.plan.upstreams["a"], []
    world.start()
    borrower = world.hosts["a"]
    borrower.store.full = True
    set_upstreams(world, upstreams)
    world.timeline.run_for(3)
    borrower.store.full = not finds_room
    world.timeline.run_for(3)
    assert buffers(world) == ["amq.link.a"] * finds_room
    borrower.lose_power()
    borrower.store.full = False
    world.plan.upstreams["a"] = []
    borrower.start()
    world.timeline.run_for(5)
    assert buffers(world) == []
