"""A node and a local RabbitMQ in turns: python -m benchmarks.compare MESHBROKER [PART...]

The RabbitMQ is Debian's, or the one that the command in RABBITMQ_PEER starts: see tests/support/rabbitmq.py.
"""

import argparse
import base64
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.pairs import ROUNDS, add_arguments, compared, head, load, row, scaled, scratch_folder, started
from tests.support.clients import connect
from tests.support.node import amqp_url
from tests.support.ports import HOST, reserved_port
from tests.support.postgres import running_server
from tests.support.proxy import Proxy
from tests.support.rabbitmq import missing_rabbitmq, running_rabbitmq

TRANSIENT = "-n 200000 -i 5000"
DURABLE = "-n 100000 -d -w 1000"
# Each with the kinds of queue that RabbitMQ is given. Its faster one counts.
CLASSIC, QUORUM, EITHER = [""], ["-Q"], ["", "-Q"]
SPEED = {
    "Transient": (TRANSIENT, CLASSIC),
    "Persistent, with confirms": (DURABLE, EITHER),
    "The same, with no consumer": (f"{DURABLE} --publish-only", EITHER),
    "One confirm at a time, no consumer": ("-n 5000 -d -w 1 --publish-only", QUORUM),
    "Topic exchange, headers, TTL, dead-letter exchange": (f"{TRANSIENT} --features", CLASSIC),
    "One message at a time": ("-n 15000 -i 1", CLASSIC),
    "Prefetch 1": ("-n 15000 -f 1", CLASSIC),
    "Transient 64 KiB": ("-n 20000 -s 65536 -i 100", CLASSIC),
    "Transient 1 MB": ("-n 1500 -s 1000000 -i 10", CLASSIC),
}
STORED = {"64 KiB": "-n 10000 -s 65536 -d -w 100", "1 MB": "-n 600 -s 1000000 -d -w 10"}
# Each with its round trip in seconds, and its bits a second.
LINKS = {
    "Across a link": (DURABLE, 0, math.inf),
    "Across 80 ms": (DURABLE, 0.08, math.inf),
    "JSON orders across 80 ms at 10 Mbit/s": ("-n 10000 -s 700 --orders -d -w 1000", 0.08, 10e6),
}
BACKLOG = "-n 2000000 -d -w 1000 --publish-only"
PLUGINS = ("rabbitmq_management", "rabbitmq_federation")


class Bench:
    def __init__(self, command, folder, scale):
        self.command = command
        self.scale = scale
        self._folder = folder

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self._folder))

    @contextmanager
    def node(self, name="node", *, folder=None, more="", command=None):
        """Yield a node's port and process id. It is killed at the end."""
        folder = folder or self.folder()
        with reserved_port() as port, reserved_port() as http_port:
            listeners = f'[amqp]\nlisten = "{HOST}:{port}"\n[http]\nlisten = "{HOST}:{http_port}"\n'
            (folder / "node.toml").write_text(f'{listeners}[node]\nname = "{name}"\n{more}')
            with started(command or [self.command], folder) as pid:
                yield port, pid

    def rabbitmq(self, folder=None, port=None):
        return running_rabbitmq(folder or self.folder(), PLUGINS, frugal=False, port=port)

    def load(self, ports, options):
        return load(self.command, map(amqp_url, ports), scaled(options, self.scale))

    def in_turns(self, title, ours, theirs, options, kinds=CLASSIC, queue=""):
        pairs = []
        for _ in range(ROUNDS):
            node = self.load(ours, f"{options} {queue}")
            others = [self.load(theirs, f"{options} {queue} {kind}") for kind in kinds]
            pairs.append((node, max(others, key=lambda outcome: outcome["per_second"])))
        compared(title, scaled(options, self.scale), pairs)


def speed_head(rabbitmq):
    head("Workload", "Options", "Node", "p50, p99 ms", rabbitmq.name, "p50, p99 ms", "Ratio")


def resident(pid):
    return f"{int(subprocess.check_output(['ps', '-o', 'rss=', '-p', str(pid)])) * 1024 / 1e6:.0f} MB"


def speed(bench, more=""):
    with bench.node() as (port, _), bench.rabbitmq() as rabbitmq:
        if more and rabbitmq.version < (4,):
            sys.exit("amqp10 needs RabbitMQ 4; set RABBITMQ_PEER.")
        speed_head(rabbitmq)
        for title, (options, kinds) in SPEED.items():
            bench.in_turns(title, [port], [rabbitmq.port], f"{options} {more}", kinds)


def amqp10(bench):
    """Before version 4, RabbitMQ's AMQP 1.0 is a plugin that translates."""
    speed(bench, "--protocol 1.0")


def disk(bench):
    """Against a quorum queue, as only that syncs before it confirms."""

    def store_and_read(port, options):
        ways = ("--publish-only", "--consume-only")
        outcomes = [bench.load([port], f"{options} -q backlog {way}") for way in ways]
        with connect(port) as connection:
            connection.channel().queue_delete("backlog")
        return outcomes

    with bench.node() as (port, _), bench.rabbitmq() as rabbitmq:
        speed_head(rabbitmq)
        for size, options in STORED.items():
            rounds = [
                (store_and_read(port, options), store_and_read(rabbitmq.port, f"{options} -Q"))
                for _ in range(ROUNDS)
            ]
            stored, read = zip(*(zip(*pair, strict=True) for pair in rounds), strict=True)
            compared(f"Storing {size}", f"{scaled(options, bench.scale)} --publish-only", stored)
            compared("Reading that back", "--consume-only", read)


def links(bench):
    with bench.rabbitmq() as near, bench.rabbitmq() as far:
        speed_head(near)
        for number, (title, (options, round_trip_s, bits_per_s)) in enumerate(LINKS.items()):
            with ExitStack() as stack:
                way_to = partial(_way, stack, round_trip_s, bits_per_s)
                name = f"link-{number}"
                queue = f'[[queues]]\nname = "{name}"\nfederated = true\n'
                home, _ = stack.enter_context(bench.node("home", more=queue))
                upstream = f'[[upstreams]]\nname = "home"\nurl = "{way_to(home)}"\n'
                borrower, _ = stack.enter_context(bench.node("borrower", more=queue + upstream))
                upstream = {"value": {"uri": way_to(near.port) + "%2F"}}
                put(far, f"parameters/federation-upstream/%2F/{name}", upstream)
                policy = {"pattern": name, "apply-to": "queues", "definition": {"federation-upstream": name}}
                put(far, f"policies/%2F/{name}", policy)
                sides = [home, borrower], [near.port, far.port]
                for ports in sides:  # so that neither is timed while it dials
                    bench.load(ports, f"-n 1 -q {name}")
                bench.in_turns(title, *sides, options, queue=f"-q {name}")
                with connect(far.port) as connection:  # which ends its link
                    connection.channel().queue_delete(name)


def _way(stack, round_trip_s, bits_per_s, port):
    if not round_trip_s:
        return amqp_url(port)
    proxy = stack.enter_context(closing(Proxy(port, round_trip_s / 2)))
    proxy.bytes_per_s = bits_per_s / 8
    return amqp_url(proxy.port)


def put(rabbitmq, path, body):
    headers = {
        "Authorization": b"Basic " + base64.b64encode(b"guest:guest"),
        "Content-Type": "application/json",
    }
    url = f"http://{HOST}:{rabbitmq.http_port}/api/{path}"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers, method="PUT")
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()


def memory(bench):
    names = []

    @contextmanager
    def node(folder, _):
        with bench.node(folder=folder) as (port, pid):
            yield port, pid, "Node"

    @contextmanager
    def rabbitmq(folder, port):
        with bench.rabbitmq(folder, port) as broker:
            yield broker.port, broker.pid, broker.name

    columns = []
    for start in (node, rabbitmq):
        folder = bench.folder()
        with start(folder, None) as (port, pid, name):
            idle = resident(pid)
            count = bench.load([port], f"{BACKLOG} -q deep")["confirmed"]
            deep = resident(pid)
        killed_at = time.monotonic()
        with start(folder, port) as (port, _, _), connect(port) as connection:
            method, _, _ = connection.channel().basic_get("deep")
            kept = method.message_count + 1 if method else 0
            columns.append((idle, deep, f"{time.monotonic() - killed_at:.1f} s", f"{count - kept:,}"))
        names.append(name)
    head("", *names)
    titles = (
        "Idle, with HTTP on",
        f"With {count:,} persistent messages",
        "First delivery after `kill -9` with those",
        "Confirmed messages lost by that",
    )
    for cells in zip(titles, *columns, strict=True):
        row(*cells)


def variants(bench):
    with running_server(frugal=False) as postgres, ExitStack() as stack:
        nodes = {
            "Compiled, SQLite": bench.node(),
            "Plain Python, SQLite": bench.node(command=[sys.executable, "-m", "meshbroker"]),
            "Compiled, PostgreSQL": bench.node(more=f'store = "{postgres.url()}"\n'),
        }
        ports = {title: stack.enter_context(node)[0] for title, node in nodes.items()}
        loads = [options for options, _ in SPEED.values()][:3]
        rates = {(title, load): [] for title in ports for load in loads}
        for _ in range(ROUNDS):
            for (title, options), found in rates.items():
                found.append(bench.load([ports[title]], options)["per_second"])
        first, *others = ports
        head("", *list(SPEED)[:3])
        for title in others:
            ratios = (map(lambda a, b: a / b, rates[title, load], rates[first, load]) for load in loads)
            row(title, *(f"{statistics.median(each):.2f}" for each in ratios))


def main():
    usual = {part.__name__: part for part in (speed, disk, links, memory, variants)}
    parts = usual | {"amqp10": amqp10}
    parser = add_arguments(argparse.ArgumentParser(description=__doc__))
    parser.add_argument("part", nargs="*", help=f"{', '.join(usual)}; and amqp10, which runs only when named")
    options = parser.parse_intermixed_args()
    if unknown := set(options.part) - set(parts):
        parser.error(f"there is no part {min(unknown)}")
    if reason := missing_rabbitmq():
        sys.exit(f"This {reason}.")
    subprocess.run([options.meshbroker, "--version"], check=True)
    with scratch_folder() as folder:
        for name in options.part or usual:
            print(f"\n{name}\n", flush=True)
            parts[name](Bench(options.meshbroker, folder, options.scale))


if __name__ == "__main__":
    main()
