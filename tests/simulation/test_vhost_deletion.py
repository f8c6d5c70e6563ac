"""A virtual host that was made over HTTP is deleted while it is busy, and made again."""

from dataclasses import replace

import pytest

from meshbroker.config.settings import Settings
from meshbroker.config.stored.entries import VHOST, Key
from meshbroker.config.topology import VhostSettings
from meshbroker.operations.amendment import Amendment
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.values.tables import decode_table
from tests.simulation import configuration
from tests.simulation.client import Client
from tests.simulation.pair import Consumer, pair, publish_jobs
from tests.simulation.plan import AUDIT, EVENTS, JOBS, LATER
from tests.simulation.run import watching_the_log

SHOP = "shop"
KEY = Key(VHOST, SHOP)
AT_ONCE = {"durable": True, "no_wait": True}
EVERYWHERE = {"vhosts": ("*",), "queues": (JOBS,), "exchanges": (EVENTS,)}


class Clerk(Client):
    mode = m.TxSelect()


@pytest.fixture
def world(monkeypatch):
    """Node a holds loans from b, and has a binding there."""
    planned = configuration.settings

    def bare(plan, node):
        file = planned(plan, node)
        shared = tuple(
            replace(each, url=(replace(each.url[0], vhost="/"),), vhost="/", **EVERYWHERE)
            for each in file.upstreams
        )
        return Settings(node=file.node, limits=file.limits, shared_upstreams=shared)

    monkeypatch.setattr(configuration, "settings", bare)
    world = pair(has_exchange=True)
    world.plan.vhosts, world.plan.steps_per_turn = dict.fromkeys("ab", SHOP), 20
    with watching_the_log(world):
        for host in world.hosts.values():
            host.start()
            create(host)
        world.timeline.run_for(1)
        for name in world.hosts:
            declare(world, name)
        world.timeline.run_for(2)
        world.borrower = Consumer(world, "a", JOBS)
        publish_jobs(world, 30)
        world.timeline.run_for(3)
        assert len(world.borrower.unacked) == 10
        yield world


def amend(host, change):
    amendment = Amendment(host.node.catalog.now, "operator")
    change(amendment)
    host.turn(host.node.amend, amendment.edition(), "operator")


def create(host):
    amend(host, lambda each: each.put(KEY, VhostSettings(SHOP)))


def delete(host):
    amend(host, lambda each: each.delete(KEY))


def declare(world, node):
    client, delayed = Client(world, node), {"x-delayed-type": "direct"}
    for exchange, kind, arguments in ((EVENTS, "topic", {}), (LATER, "x-delayed-message", delayed)):
        client.send(m.ExchangeDeclare(exchange=exchange, type=kind, arguments=arguments, **AT_ONCE))
    for queue, exchange, key in ((JOBS, LATER, JOBS), (AUDIT, EVENTS, "#")):
        client.send(m.QueueDeclare(queue=queue, arguments={}, **AT_ONCE))
        client.send(m.QueueBind(queue=queue, exchange=exchange, routing_key=key, no_wait=True, arguments={}))
    world.timeline.run_for(0.01)


def ready(host):
    return {name: each.ready for name, each in host.node.broker.vhosts[SHOP].queues.items() if each.ready}


def stored(host):
    return [key for key in map(decode_table, host.store.definitions) if key.get("vhost") == SHOP]


def restart(host):
    host.lose_power()
    host.start()


@pytest.mark.parametrize("crashes", [False, True])
def test_a_borrowers_deletion_loses_no_loan(world, crashes):
    far, home = world.hosts["a"], world.hosts["b"]
    delete(far)
    if crashes:
        restart(far)
    world.timeline.run_for(world.plan.grace_s + 5)
    assert ready(home) == {JOBS: 30}


def make_busy(world):
    """With copies in a buffer, delayed messages, and a transaction that is committed and not yet placed."""
    world.hosts["a"].lose_power()
    client, clerk = Client(world, "b"), Clerk(world, "b")
    for _ in range(5):
        client.publish(EVENTS, "red", persistent=True)
        client.publish(LATER, JOBS, persistent=True, headers={"x-delay": 20_000})
    for _ in range(200):
        clerk.publish("", JOBS, persistent=True)
        clerk.publish(EVENTS, "red", persistent=True)
    clerk.send(m.TxCommit())
    home = world.hosts["b"]
    while not any(key["kind"] == "transaction" for key in stored(home)):
        world.timeline.run_for(0.01)
    assert home.node.broker.vhosts[SHOP].queues["amq.link.a"].backlog.live()
    return home


def test_a_homes_deletion_leaves_nothing_in_its_store(world):
    home = make_busy(world)
    delete(home)
    world.timeline.run_for(40)
    assert (stored(home), home.store.payload_bytes) == ([], 0)


@pytest.mark.parametrize("crashes", [False, True])
def test_a_vhost_that_is_made_again_inherits_no_message(world, crashes):
    home = make_busy(world)
    delete(home)
    create(home)
    declare(world, "b")
    journal = home.node.context.journal
    committed = []
    journal.when_committed(journal.ticket, lambda: committed.append(True))
    while not committed:
        world.timeline.run_for(0.01)
    if crashes:
        restart(home)
    world.hosts["a"].start()
    world.timeline.run_for(40)
    assert ready(home) == {}
    borrower = Consumer(world, "a", JOBS)
    publish_jobs(world, 3)
    world.timeline.run_for(3)
    assert len(borrower.unacked) == 3


def test_a_loan_that_outlives_its_home_settles_no_new_message(world):
    home, borrower = world.hosts["b"], world.borrower
    old = list(borrower.unacked)
    delete(home)
    create(home)
    declare(world, "b")
    publish_jobs(world, 30)
    world.timeline.run_for(5)
    for tag in old:
        borrower.settle(m.BasicAck(tag=tag))
    world.timeline.run_for(3)
    borrower.leave()
    world.timeline.run_for(10)
    assert ready(home) == {JOBS: 30}
