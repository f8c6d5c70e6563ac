"""Cases in which a client could freeze, starve or bloat a node. `scale_cases` says how they work."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from pamqp.commands import Basic, Channel, Queue, Tx

from benchmarks.scale_cases import names
from benchmarks.scale_client import PAYLOAD, bind, consume, declare, large_message, message
from benchmarks.scale_nodes import disk_mb, read_bytes
from tests.support.node import amqp_url
from tests.support.postgres import running_server
from tests.support.proxy import Proxy
from tests.support.raw import method
from tests.support.waiting import wait_until

KIB, MIB = 1 << 10, 1 << 20
PATIENCE_S = 120


def shared_prefetch(run, size):
    client = run.client(run.node())
    client.do(declare(queue) + message(queue) * size for queue in names(4))
    client.call(Basic.Qos(prefetch_count=2, global_=True), Basic.QosOk)
    with run.step("deliver from four backlogs", size) as remarks:
        client.send(b"".join(consume(queue, no_ack=False) for queue in names(4)))
        shares = Counter()
        for _ in range(size):
            delivery, _ = client.receive_message()
            shares[delivery.routing_key] += 1
            client.send(method(Basic.Ack(delivery.delivery_tag)))
        remarks.append(" ".join(str(shares[queue]) for queue in names(4)))


def slow_connection(run, size):
    node = run.node()
    publisher, worker = run.client(node), run.client(node)
    publisher.do([declare("urgent"), declare("bulk"), large_message("bulk", 4 * KIB) * size])
    with run.step("deliver until an urgent message has passed the backlog", 1) as remarks:
        worker.send(consume("urgent") + consume("bulk"))
        wait_until(lambda: publisher.depth("bulk") < size, "the worker's socket to fill")
        publisher.do([message("urgent")])
        before = 0
        while worker.receive_message()[0].routing_key == "bulk":
            before += 1
        remarks.append(f"behind {before} of 4 KiB")


def large_publishers(run, size):
    node = run.node()
    clients = [run.client(node).be_patient(PATIENCE_S) for _ in range(size)]
    clients[0].do([declare("large")])
    request = [large_message("large", 16 * MIB)]
    with run.step("publish 16 MiB each", size, watched=node), ThreadPoolExecutor(size) as pool:
        list(pool.map(lambda client: client.do(request), clients))
    assert clients[0].depth("large") == size


def _stall(run, size, size_bytes, each):
    """Every consumer has a queue of its own, with more in it than a socket takes."""
    node = run.node()
    publisher = run.client(node)
    for queue in names(size):
        publisher.do([declare(queue), large_message(queue, size_bytes) * each])
    clients = [run.client(node) for _ in range(size)]
    with run.step("consume, and read nothing", size, watched=node):
        for queue, client in zip(names(size), clients, strict=True):
            client.stall()
            client.send(consume(queue, no_ack=False))
        wait_until(lambda: publisher.depth(f"q.{size - 1}") < each, "the last consumer to be served")
        time.sleep(3)
    with run.step("serve another beside them", 10):
        publisher.do([declare("healthy"), consume("healthy"), large_message("healthy", size_bytes) * 10], 10)


def stalled_large(run, size):
    _stall(run, size, 16 * MIB, 1)


def stalled_many(run, size):
    _stall(run, size, 64 * KIB, 80)


def spread(run, size):
    node = run.node()
    client = run.client(node)
    with run.step("declare", size):
        client.do(map(declare, names(size)))
    with run.step("publish 20 to each, in turns", 20 * size, watched=node):
        for _ in range(20):
            client.do(map(message, names(size)))


def backlogged(run, size):
    node = run.node()
    client = run.client(node)
    for queue in names(size):
        client.do([declare(queue), message(queue) * 2000])
    client.call(Basic.Qos(prefetch_count=1), Basic.QosOk)
    client.do([consume(queue, no_ack=False) for queue in names(size)], size)
    with run.step("consume from each in turn", 500 * size) as remarks:
        before = read_bytes(node)
        for number in range(1, 501):
            client.send(method(Basic.Ack(number * size, multiple=True)))
            client.wait_for({PAYLOAD: size})
        remarks.append(f"{(read_bytes(node) - before) / (500 * size):.0f} bytes read for each")


def transaction(run, size):
    node = run.node()
    client = run.client(node).be_patient(PATIENCE_S)
    client.do(declare(queue) + bind(queue, "amq.fanout") for queue in names(100))
    client.call(Tx.Select(), Tx.SelectOk)
    with run.step("publish to 100 queues and commit, per copy", 100 * size, watched=node):
        client.do([message("", "amq.fanout") * size])
        client.call(Tx.Commit(), Tx.CommitOk)
    assert client.depth("q.99") == size


def shared_body(run, size):
    node = run.node()
    client = run.client(node)
    client.do(declare(queue) + bind(queue, "amq.fanout") for queue in names(size))
    with run.step("publish 16 MiB to all, per copy", size, watched=node) as remarks:
        before_mb = disk_mb(node)
        client.do([large_message("", 16 * MIB, "amq.fanout")])
        client.commit()
        remarks.append(f"{disk_mb(node) - before_mb:.0f} MB of disk")


def large_purge(run, size):
    node = run.node()
    client = run.client(node)
    client.do([declare("deep")])
    for _ in range(size // 100):
        client.do([large_message("deep", 64 * KIB) * 100])
    with run.step("purge, per 64 KiB message", size, watched=node):
        client.call(Queue.Purge(queue="deep"), Queue.PurgeOk)
        time.sleep(3)


def waiting_to_expire(run, size):
    client = run.client(run.node())
    client.do([declare("waiting", {"x-max-priority": 10, "x-message-ttl": 3_600_000})])
    for priority in range(size):
        client.do([large_message("waiting", 8 * MIB, properties=b"\x18\x00\x02" + bytes([priority]))])
    with run.step("idle with 8 MiB at each priority, per second", 3):
        time.sleep(3)


def slow_pattern(run, size):
    node = run.mesh.node("alone")
    node.config["policies"] = [{"name": "dotted", "pattern": r"^([a-z0-9]+\.?)+$", "max_length": 1}]
    client = run.client(node.start())
    with run.step("declare a queue whose name is that long", 1, watched=node):
        client.send(method(Queue.Declare(queue="a" * (size - 1) + "-")))
        assert isinstance(client.receive(), Queue.DeclareOk | Channel.Close)


def _narrow_link(run, bulk):
    home, borrower = (run.mesh.node(name, federated=["bulk", "urgent"]) for name in ("home", "borrower"))
    proxy = run.mesh.enter_context(closing(Proxy(home.start().port, delay_s=0.04)))
    proxy.bytes_per_s = 10_000_000 / 8
    borrower.add_upstream(home, url=amqp_url(proxy.port), compress=False)  # or the zeros would not fill it
    publisher, worker, watcher = run.client(home), run.client(borrower.start()), run.client(borrower)
    watcher.do([consume("urgent")])
    publisher.do([message("urgent"), bulk])
    watcher.wait_for({PAYLOAD: 1})
    with ThreadPoolExecutor(1) as pool, run.step("an urgent message at 10 Mbit/s and 80 ms", 10) as remarks:
        done = pool.submit(worker.be_patient(PATIENCE_S).do, [consume("bulk")], bulk.count(PAYLOAD))
        began, waits = time.monotonic(), []
        for _ in range(10):
            time.sleep(0.1)
            sent_at = time.monotonic()
            publisher.send(message("urgent"))
            watcher.wait_for({PAYLOAD: 1})
            waits.append(time.monotonic() - sent_at)
        done.result()
        rate = len(bulk) * 8 / (time.monotonic() - began) / 1e6
        remarks.append(f"{max(waits):.2f} s at most, beside {rate:.1f} Mbit/s")


def link_backlog(run, size):
    _narrow_link(run, large_message("bulk", 64 * KIB) * size)


def link_large(run, size):
    _narrow_link(run, large_message("bulk", size * KIB))


def slow_database(run, size):
    server = run.mesh.enter_context(running_server())
    proxy = run.mesh.enter_context(closing(Proxy(server.port)))
    proxy.bytes_per_s = 100_000_000 / 8
    node = run.mesh.node("alone")
    node.config["node"]["store"] = server.url().replace(f":{server.port}/", f":{proxy.port}/")
    client = run.client(node.start()).be_patient(PATIENCE_S)
    client.do(declare(queue) + bind(queue, "amq.fanout") for queue in names(10))
    with run.step("publish 64 KiB to PostgreSQL at 100 Mbit/s", size):
        client.do([large_message("q.0", 64 * KIB) * size])
        client.commit()
    with run.step("publish 16 MiB to ten queues", 1) as remarks:
        began = time.monotonic()
        client.do([large_message("", 16 * MIB, "amq.fanout")])
        client.commit()
        remarks.append(f"{time.monotonic() - began:.1f} s")
    assert client.depth("q.0") == size + 1
    node.stop()


CASES = {
    "shared_prefetch": (shared_prefetch, 300, 3000),
    "slow_connection": (slow_connection, 4000, 40_000),
    "large_publishers": (large_publishers, 10, 100),
    "stalled_large": (stalled_large, 6, 60),
    "stalled_many": (stalled_many, 200, 2000),
    "spread": (spread, 5000, 50_000),
    "backlogged": (backlogged, 60, 600),
    "transaction": (transaction, 5000, 50_000),
    "shared_body": (shared_body, 10, 100),
    "large_purge": (large_purge, 3000, 30_000),
    "waiting_to_expire": (waiting_to_expire, 1, 10),
    "slow_pattern": (slow_pattern, 4, 38),
    "link_backlog": (link_backlog, 100, 1000),
    "link_large": (link_large, 1638, 16_384),
    "slow_database": (slow_database, 400, 4000),
}
