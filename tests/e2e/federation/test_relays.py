"""Demand and loans pass through nodes that have no consumer."""

import itertools

from tests.support.clients import batch, bodies, flagged, take
from tests.support.waiting import stays_true, wait_quiet, wait_until

ORDERS = batch("order", 20)


def nodes(mesh, *names):
    return [mesh.node(name, federated=["orders"]) for name in names]


def chain(mesh):
    home, relay, end = nodes(mesh, "home", "relay", "end")
    proxies = [mesh.link(relay, home, max_hops=2), mesh.link(end, relay)]
    mesh.start()
    return home, relay, end, proxies


def test_a_chain_moves_nothing_without_a_consumer_and_settles_at_home_what_it_relays(mesh):
    home, relay, end, proxies = chain(mesh)
    home.publish("orders", ORDERS)
    assert stays_true(lambda: home.ready_count("orders") == len(ORDERS))
    assert b"orders" not in proxies[0].traffic

    worker = end.worker("orders", prefetch=3, stuck=True)
    assert worker.wait_for(3) == ORDERS[:3]
    worker.call(lambda channel: channel.basic_cancel(worker.received[0].method.consumer_tag))
    home.wait_demand(end, "orders", False)
    worker.call(lambda channel: channel.basic_ack(2))
    worker.close()
    left = home.collect("orders", len(ORDERS) - 1)
    assert (bodies(left), flagged(left)) == (ORDERS[:1] + ORDERS[2:], [ORDERS[0], ORDERS[2]])
    assert relay.ready_count("orders") == 0

    home.publish("orders", [b"for a get"])
    assert take(end.channel(), "orders").body == b"for a get"


def test_a_relay_serves_its_own_consumers_first_and_relays_again_when_they_leave(mesh):
    home, relay, end, _ = chain(mesh)
    far = end.worker("orders")
    home.wait_demand(end, "orders")
    near = relay.worker("orders")
    home.wait_demand(end, "orders", False)
    home.publish("orders", ORDERS)
    assert near.finish(len(ORDERS)) == ORDERS
    home.wait_demand(relay, "orders", False)
    home.publish("orders", [b"later"])
    assert far.wait_for(1) == [b"later"]


def test_resets_on_both_sides_of_a_relay_repeat_nothing_and_its_crash_loses_nothing(mesh):
    home, relay, end, proxies = chain(mesh)
    sent = batch("order", 200)
    home.publish("orders", sent)
    worker = end.worker("orders", prefetch=5, work_s=0.05)
    for proxy in proxies * 2:
        worker.wait_for(len(worker.received) + 15)
        proxy.reset()
    received = worker.wait_for(len(worker.received) + 15)
    assert (len(set(received)), flagged(worker.received)) == (len(received), [])
    relay.kill()
    relay.start()
    wait_until(lambda: set(worker.bodies) == set(sent), "every message")
    unflagged = [each.body for each in worker.received if not each.method.redelivered]
    assert len(unflagged) == len(set(unflagged))


def test_the_link_nearest_the_home_decides_how_far_a_message_goes(mesh):
    home, first, second, third = nodes(mesh, "home", "first", "second", "third")
    first.add_upstream(home, max_hops=2)
    second.add_upstream(first, max_hops=9)
    third.add_upstream(second, max_hops=9)
    mesh.start()
    home.publish("orders", [b"from home"])
    first.publish("orders", [b"from first"])
    too_far = third.worker("orders")
    assert too_far.wait_for(1) == [b"from first"]
    assert stays_true(lambda: home.ready_count("orders") == 1)
    assert second.worker("orders").wait_for(1) == [b"from home"]


def test_a_ring_delivers_from_every_node_and_goes_quiet(mesh):
    ring = nodes(mesh, "a", "b", "c")
    proxies = [mesh.link(*pair, max_hops=10) for pair in itertools.pairwise([*ring, ring[0]])]
    mesh.start()
    for node in ring:
        node.publish("orders", batch(node.name, 20))
    worker = ring[0].worker("orders", prefetch=5)
    assert sorted(worker.finish(60)) == batch("a", 20) + batch("b", 20) + batch("c", 20)
    for node in ring[1:]:
        node.wait_demand(ring[0], "orders", False)
    for node in ring:
        node.publish("orders", [b"unwanted"])
    wait_quiet(proxies)
    assert [node.ready_count("orders") for node in ring] == [1, 1, 1]
    assert not any(b"unwanted" in proxy.traffic for proxy in proxies)


def test_spokes_reach_each_other_through_a_hub_by_the_lowest_priority_on_the_path(mesh):
    hub, *spokes = nodes(mesh, "hub", "home", "better", "worse")
    home, better, worse = spokes
    for spoke in spokes:
        hub.add_upstream(spoke, max_hops=2, priority=5)
        spoke.add_upstream(hub, max_hops=2, priority=-1 if spoke is worse else 0)
    mesh.start()
    workers = [node.worker("orders", prefetch=5) for node in (worse, better)]
    for node in (worse, better):
        home.wait_demand(node, "orders")
    home.publish("orders", ORDERS)
    assert workers[1].finish(len(ORDERS)) == ORDERS
    home.wait_demand(better, "orders", False)
    home.publish("orders", [b"later"])
    assert workers[0].wait_for(1) == [b"later"]
