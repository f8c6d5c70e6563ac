"""Each case takes a run and a size, and marks the steps to measure with their units of work."""

import itertools
import random
import time

from pamqp.commands import Basic, Channel, Queue
from pamqp.encode import field_table

from benchmarks.scale_client import PAYLOAD, bind, consume, declare, message
from tests.support.clients import dead_letter_to
from tests.support.raw import method
from tests.support.waiting import wait_until

SHORT_LIVED = b"\x11\x00\x02\x011"  # persistent, with an expiration of 1 ms


def names(count):
    return [f"q.{number}" for number in range(count)]


def delete(queue):
    return method(Queue.Delete(queue=queue, nowait=True))


def queues(run, size):
    client = run.client(run.node())
    with run.step("declare", size):
        client.do(map(declare, names(size)))
    with run.step("publish", 10 * size):
        client.do([message(queue) for queue in names(size)] * 10)
    with run.step("consume", 10 * size):
        client.do(map(consume, names(size)), 10 * size)
    with run.step("delete", size):
        client.do(map(delete, names(size)))


def bindings(run, size):
    client = run.client(run.node())
    targets = names(100)
    client.do([*map(declare, targets), *map(consume, targets)])
    shapes = ["eu.{}.*", "*.{}.new", "eu.{}.#", "#.{}.new"]
    with run.step("bind", size):
        client.do(bind(targets[n % 100], "amq.topic", shapes[n % 4].format(n)) for n in range(size))
    with run.step("route", size):
        client.do((message(f"eu.{n}.new", "amq.topic") for n in range(size)), size)
    with run.step("delete", size):
        client.do(map(delete, targets))


def connections(run, size):
    node = run.node()
    publisher = run.client(node)
    publisher.do([declare("shared")])
    with run.step("connect and consume", size):
        clients = [run.client(node, heartbeat=60) for _ in range(size)]
        for client in clients:
            client.call(Basic.Consume(queue="shared", no_ack=True), Basic.ConsumeOk)
    with run.step("deliver", 5 * size):
        for _ in range(5):
            publisher.do([message("shared")] * size)
            for client in clients:
                client.wait_for({PAYLOAD: 1})
    with run.step("drop", size):
        for client in random.sample(clients, size):
            client.close()
        passive = Queue.Declare(queue="shared", passive=True)
        wait_until(lambda: not publisher.call(passive, Queue.DeclareOk).consumer_count, "the consumers to go")


def borrowers(run, size):
    """As many consumers as there are connections above, on one federated queue."""
    home, borrower = (run.mesh.node(name, federated=["jobs"]) for name in ("home", "borrower"))
    borrower.add_upstream(home)
    run.mesh.start()
    publisher, consumer = run.client(home), run.client(borrower)
    consumer.do([consume("jobs")] * size)
    with run.step("move singly", 1000):
        for _ in range(1000):
            publisher.send(message("jobs"))
            consumer.wait_for({PAYLOAD: 1})


def consumers(run, size):
    node = run.node()
    client = run.client(node)
    client.do([declare("jobs"), *[consume("jobs")] * size])
    with run.step("close their channel", size, watched=node):
        client.call(Channel.Close(200, "", 0, 0), Channel.CloseOk)


def header_bindings(run, size):
    node = run.node()
    client = run.client(node)
    client.do([declare("matched"), consume("matched")])
    client.do(bind("matched", "amq.headers", arguments={"tenant": n, "kind": "order"}) for n in range(size))
    properties = (b"\x20\x00" + field_table({"tenant": n % size, "kind": "order"}) for n in range(3000))
    messages = [message("", "amq.headers", each) for each in properties]
    with run.step("route", 3000, watched=node):
        client.do(messages, 3000)


def overflow(run, size):
    node = run.node()
    client = run.client(node)
    limited = dead_letter_to("dead") | {"x-max-length": 1000}
    client.do(
        [declare("dead"), *(declare(queue, limited) + bind(queue, "amq.fanout") for queue in names(20))]
    )
    with run.step("publish, per copy", 20 * size, watched=node):
        client.do([message("", "amq.fanout") * size])
    assert client.depth("q.0") == 1000


def fanout(run, size):
    client = run.client(run.node())
    client.do(declare(queue) + bind(queue, "amq.fanout") for queue in names(size))
    with run.step("publish, per copy", 500 * size):
        for _ in range(10):
            client.do([message("", "amq.fanout")] * 50)
            client.commit()
    with run.step("consume", 500 * size):
        client.do(map(consume, names(size)), 500 * size)


def unacked(run, size):
    client = run.client(run.node())
    client.do([declare("held"), *[message("held")] * size])
    client.do([consume("held", no_ack=False)], size)
    with run.step("requeue at once", size):
        client.do([method(Basic.Nack(size, multiple=True, requeue=True))], size)
    acks = [method(Basic.Ack(tag)) for tag in random.sample(range(size + 1, 2 * size + 1), size)]
    with run.step("ack at random, 100 at a time", size):
        for start in range(0, size, 100):
            client.do(acks[start : start + 100])
            time.sleep(0.002)  # as workers would, which gives the node many small commits


def million(run, size):
    node = run.node()
    client = run.client(node)
    client.do([declare("expire"), declare("dead-letter", dead_letter_to("purge")), declare("purge")])
    for queue in ("expire", "dead-letter"):
        # Messages expire only at the head, so the first holds back the others until it is taken.
        client.do([message(queue), message(queue, properties=SHORT_LIVED) * size])
        assert client.depth(queue) == size + 1
        with run.step(queue, size, watched=node):
            client.do([method(Basic.Get(queue=queue, no_ack=True))], 1)
            while client.depth(queue):
                time.sleep(0.05)
    with run.step("purge", size, watched=node):
        assert client.call(Queue.Purge(queue="purge"), Queue.PurgeOk).message_count == size


def flood(run, size):
    node = run.node()
    client = run.client(node)
    client.do([declare("deep")])
    with run.step("publish without confirms", size, watched=node):
        client.do([message("deep") * size])


def federated(run, size):
    home, borrower = run.mesh.node("home"), run.mesh.node("borrower")
    borrower.add_upstream(home, queues=["q.*"])
    run.mesh.start()
    publisher, consumer = run.client(home), run.client(borrower)
    with run.step("declare and want", size):
        publisher.do(declare(queue) + message(queue) for queue in names(size))
        consumer.do((declare(queue) + consume(queue) for queue in names(size)), size)
    with run.step("move, all busy", 100 * size):
        publisher.do([message(queue) for queue in names(size)] * 100)
        consumer.do([], 100 * size)
    with run.step("move singly, the rest idle", 1000):
        for _ in range(1000):
            publisher.send(message("q.0"))
            consumer.wait_for({PAYLOAD: 1})


def mesh(run, size):
    """Every node is an upstream of every other."""
    nodes = [run.mesh.node(f"n{number}", federated=["jobs"]) for number in range(size)]
    for borrower, home in itertools.permutations(nodes, 2):
        borrower.add_upstream(home, exchanges=["amq.fanout"])
    run.mesh.start()
    clients = [run.client(node) for node in nodes]
    with run.step("borrow from all", 20_000 * (size - 1)):
        for client in clients[1:]:
            client.do([message("jobs")] * 20_000)
        clients[0].do([consume("jobs")], 20_000 * (size - 1))
    for client in clients:
        client.do([declare("inbox")])
        client.call(Queue.Bind(queue="inbox", exchange="amq.fanout"), Queue.BindOk)
    with run.step("copy from all to all", 3000 * size * (size - 1)):
        for client in clients:
            client.do([message("", "amq.fanout")] * 3000)
        for client in clients:
            client.do([consume("inbox")], 3000 * size)


# With its small size and its full one. The smallest mesh has two nodes.
CASES = {
    "queues": (queues, 1000, 10_000),
    "bindings": (bindings, 10_000, 100_000),
    "connections": (connections, 500, 5000),
    "borrowers": (borrowers, 500, 5000),
    "consumers": (consumers, 5000, 50_000),
    "header_bindings": (header_bindings, 500, 5000),
    "overflow": (overflow, 5000, 50_000),
    "fanout": (fanout, 100, 1000),
    "unacked": (unacked, 10_000, 100_000),
    "million": (million, 100_000, 1_000_000),
    "flood": (flood, 100_000, 1_000_000),
    "federated": (federated, 100, 1000),
    "mesh": (mesh, 2, 10),
}
