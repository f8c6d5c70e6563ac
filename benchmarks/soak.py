"""Mixed load on three nodes, with consumer churn and link cuts: python -m benchmarks.soak [MINUTES]"""

import argparse
import itertools
import random
import statistics
import sys
import threading
import time
import traceback
from collections import defaultdict
from contextlib import closing

import pika
from pamqp.commands import Basic, Confirm

from benchmarks.scale_nodes import cpu_s, disk_mb, rss_mb, scratch_mesh
from tests.support.clients import connect, dead_letter_to
from tests.support.raw import NO_PROPERTIES, PERSISTENT_PROPERTIES, RawClient

BATCH = 50
BATCH_EVERY_S = 0.6
DRAIN_S = 90
FLAT_MB = 3  # the growth that counts as noise


class Load:
    """Each activity is a method that does one round, on a new connection."""

    def __init__(self):
        self.confirmed = defaultdict(set)  # numbers, by where they must turn up
        self.acked = defaultdict(set)
        self.asked = self.answered = self.cuts = self.failures = 0
        self.producers_end = threading.Event()
        self.consumers_end = threading.Event()
        self._numbers = itertools.count()

    def repeat(self, until, activity, *arguments):
        def run():
            while not until.is_set():
                try:
                    activity(*arguments)
                except Exception:
                    self.failures += 1
                    traceback.print_exc()
                    until.wait(5)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread

    def missing(self):
        return sum(len(numbers - self.acked[ledger]) for ledger, numbers in self.confirmed.items())

    def publish(self, node, exchange, key, properties, ledgers):
        with closing(RawClient(node.port)) as client:
            client.open().call(Confirm.Select(), Confirm.SelectOk)
            for first in range(1, 20 * BATCH, BATCH):
                waiting = {tag: next(self._numbers) for tag in range(first, first + BATCH)}
                for number in waiting.values():
                    client.publish(
                        key, b"%-*d" % (random.randint(16, 400), number), properties, exchange=exchange
                    )
                while waiting:
                    ack = client.expect(Basic.Ack)
                    tags = [tag for tag in waiting if tag <= ack.delivery_tag]
                    numbers = [waiting.pop(tag) for tag in (tags if ack.multiple else [ack.delivery_tag])]
                    for ledger in ledgers:
                        self.confirmed[ledger].update(numbers)
                if self.producers_end.wait(BATCH_EVERY_S):
                    return

    def consume(self, node, queue, ledger):
        """Requeue a few, answer requests, and leave with some unacked."""

        def on_message(channel, method, properties, body):
            if time.monotonic() > leave_at:
                return
            if random.random() < 0.02:
                channel.basic_nack(method.delivery_tag)
                return
            if properties.reply_to:
                channel.basic_publish("", properties.reply_to, body)
            channel.basic_ack(method.delivery_tag)
            self.acked[ledger].add(int(body))

        leave_at = time.monotonic() + random.uniform(1, 10)
        with connect(node.port) as connection:
            channel = connection.channel()
            channel.basic_qos(prefetch_count=random.choice([5, 50, 500]))
            channel.basic_consume(queue, on_message)
            connection.sleep(max(0, leave_at + 0.3 - time.monotonic()))
        self.consumers_end.wait(random.uniform(0, 2))

    def call(self, node):
        replies = set()
        with connect(node.port) as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            inbox = channel.queue_declare("", exclusive=True).method.queue
            channel.basic_consume(inbox, lambda *delivery: replies.add(delivery[-1]), auto_ack=True)
            for number in itertools.islice(self._numbers, 50):
                channel.basic_publish("", "rpc", b"%d" % number, pika.BasicProperties(reply_to=inbox))
                self.confirmed["rpc"].add(number)
                self.asked += 1
                connection.sleep(0.05)
            deadline = time.monotonic() + 30
            while len(replies) < 50 and time.monotonic() < deadline:
                connection.sleep(0.1)
        self.answered += len(replies)

    def come_and_go(self, nodes):
        """A queue with a new name and binding, deleted with whatever it has gathered."""
        name = f"passing-{next(self._numbers)}"
        with connect(random.choice(nodes).port) as connection:
            channel = connection.channel()
            channel.queue_declare(name, durable=True, arguments={"x-federated": random.random() < 0.5})
            channel.queue_bind(name, "events", random.choice(["event.#", f"{name}.*"]))
            channel.basic_publish("", name, b"left behind", pika.BasicProperties(delivery_mode=2))
            channel.basic_consume(name, lambda *_: None)
            connection.sleep(0.5)
            channel.queue_delete(name)

    def cut(self, proxies):
        if not self.producers_end.wait(random.uniform(3, 12)):
            proxy = random.choice(proxies)
            proxy.cut()
            self.cuts += 1
            self.producers_end.wait(random.uniform(0, 8))
            proxy.heal()


def start_mesh(mesh):
    nodes = [mesh.node(name, federated=["jobs", "chatter", "rpc"]) for name in "abc"]
    for node in nodes:
        node.add("exchanges", name="events", type="topic")
    proxies = [mesh.link(*pair, exchanges=["events"]) for pair in itertools.permutations(nodes, 2)]
    mesh.start()
    a, b, _ = nodes
    for node in (a, b):
        node.bind(node.declare("inbox"), "events", "event.*")
    b.declare("delayed", {"x-message-ttl": 500, **dead_letter_to(b.declare("expired"))})
    return nodes, proxies


def start_load(load, nodes, proxies):
    """Return the producers' threads and the consumers'."""
    a, b, c = nodes
    producers = [
        (load.publish, a, "", "jobs", PERSISTENT_PROPERTIES, ["jobs"]),
        (load.publish, b, "", "chatter", NO_PROPERTIES, ["chatter"]),
        (load.publish, c, "events", "event.new", PERSISTENT_PROPERTIES, ["inbox at a", "inbox at b"]),
        (load.publish, b, "", "delayed", PERSISTENT_PROPERTIES, ["expired"]),
        (load.call, a),
        (load.come_and_go, nodes),
        (load.cut, proxies),
    ]
    shared = [(b, "jobs"), (c, "jobs"), (a, "chatter"), (b, "chatter"), (b, "expired"), (c, "rpc")]
    consumers = [(load.consume, node, queue, queue) for node, queue in shared]
    consumers += [(load.consume, node, "inbox", f"inbox at {node.name}") for node in (a, b)]
    return (
        [load.repeat(load.producers_end, *each) for each in producers],
        [load.repeat(load.consumers_end, *each) for each in consumers],
    )


def watch(load, nodes, minutes):
    """Print a line each minute, or six in a short run, and return each series of sizes."""
    series = defaultdict(list)
    count = max(6, round(minutes))
    started = time.monotonic()
    for step in range(1, count + 1):
        time.sleep(max(0, started + 60 * minutes * step / count - time.monotonic()))
        line = f"{minutes * step / count:5.1f} min"
        for node in nodes:
            rss, disk = rss_mb(node), disk_mb(node)
            series[f"{node.name} RSS"].append(rss)
            series[f"{node.name} disk"].append(disk)
            line += f" | {node.name}: RSS {rss:.1f} MB, disk {disk:.1f} MB, CPU {cpu_s(node):.0f} s"
        print(f"{line} | {sum(map(len, load.confirmed.values()))} due, {load.cuts} cuts", flush=True)
    return series


def is_flat(name, sizes):
    """Compare the last third of the run with the middle one. The first is for warming up."""
    third = len(sizes) // 3
    middle, last = statistics.median(sizes[third:-third]), statistics.median(sizes[-third:])
    flat = last - middle <= FLAT_MB
    print(f"{name}: {middle:.1f} MB, then {last:.1f} MB: {'flat' if flat else 'GROWING'}")
    return flat


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("minutes", nargs="?", type=float, default=30)
    minutes = parser.parse_args().minutes
    load = Load()
    with scratch_mesh() as mesh:
        nodes, proxies = start_mesh(mesh)
        producers, consumers = start_load(load, nodes, proxies)
        series = watch(load, nodes, minutes)
        load.producers_end.set()
        for thread in producers:
            thread.join(DRAIN_S)
        deadline = time.monotonic() + DRAIN_S
        while load.missing() and time.monotonic() < deadline:
            time.sleep(1)
        load.consumers_end.set()
        for thread in consumers:
            thread.join(DRAIN_S)
        errors = [
            line for node in nodes for line in node.all_lines if " ERROR " in line or "Traceback" in line
        ]
    sys.stdout.writelines(errors)
    growing = [name for name, sizes in series.items() if not is_flat(name, sizes)]
    print(f"{load.missing()} lost of {sum(map(len, load.confirmed.values()))} due from confirmed publishes")
    print(f"{load.answered} of {load.asked} calls answered")
    print(f"{load.failures} client failures, {len(errors)} errors in the nodes' logs")
    failed = growing or load.missing() or load.answered < load.asked or load.failures or errors
    print("FAILED" if failed else "PASSED: nothing lost, memory and disk flat")
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
