"""A node and a local RabbitMQ in turns: python -m benchmarks.compare MESHBROKER [PART...]

MESHBROKER is the command of a compiled install. The parts are speed, links, memory and variants, and
amqp10, which runs only when named and needs RabbitMQ 4. tests/support/rabbitmq.py says how to choose one.
"""

import base64
import json
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.clients import connect
from tests.support.node import amqp_url
from tests.support.ports import HOST, reserved_port
from tests.support.postgres import running_server
from tests.support.proxy import Proxy
from tests.support.rabbitmq import missing_rabbitmq, running_rabbitmq
from tests.support.waiting import wait_until

ROUNDS = 3
TRANSIENT = "-n 300000 -i 5000"
DURABLE = "-n 150000 -d -w 1000"
SPEED = {
    "Transient": TRANSIENT,
    "Persistent, with confirms": DURABLE,
    "The same, with no consumer": f"{DURABLE} --publish-only",
    "Topic, headers, TTL, dead-lettering": f"{TRANSIENT} --features",
    "One message at a time": "-n 20000 -i 1",
    "Prefetch 1": "-n 20000 -f 1",
    "64 KiB bodies": "-n 20000 -s 65536 -i 100",
}
BACKLOG = 2_000_000
PLUGINS = ("rabbitmq_management", "rabbitmq_federation")


class Bench:
    def __init__(self, command, folder):
        self.command = command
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
            log = folder / "log"
            arguments = [*(command or [self.command]), "run", folder / "node.toml"]
            with log.open("w") as output, subprocess.Popen(arguments, stderr=output) as process:
                try:
                    wait_until(lambda: "is ready" in log.read_text(), f"the node to start; see {log}")
                    yield port, process.pid
                finally:
                    process.kill()

    def rabbitmq(self, folder=None):
        return running_rabbitmq(folder or self.folder(), PLUGINS, frugal=False)

    def rate(self, ports, options):
        arguments = [self.command, "bench", *map(amqp_url, ports), *options.split(), "--json"]
        return json.loads(subprocess.check_output(arguments))["per_second"]

    def in_turns(self, title, ours, theirs, options, their_extras=("",)):
        """Where RabbitMQ has several ways, its fastest counts."""
        pairs = [
            (self.rate(ours, options), max(self.rate(theirs, f"{options} {extra}") for extra in their_extras))
            for _ in range(ROUNDS)
        ]
        medians = (f"{statistics.median(side) / 1000:.0f}k/s" for side in zip(*pairs, strict=True))
        row(title, f"`{options}`", *medians, f"{statistics.median(a / b for a, b in pairs):.1f}x")


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def resident(pid):
    return f"{int(subprocess.check_output(['ps', '-o', 'rss=', '-p', str(pid)])) / 1000:.0f} MB"


def speed(bench):
    with bench.node() as (port, _), bench.rabbitmq() as rabbitmq:
        for title, options in SPEED.items():
            bench.in_turns(title, [port], [rabbitmq.port], options, ("", "-Q") if "-d" in options else ("",))


def amqp10(bench):
    """Before version 4, RabbitMQ's AMQP 1.0 is a plugin that translates."""
    with bench.node() as (port, _), bench.rabbitmq() as rabbitmq:
        if rabbitmq.version < (4,):
            sys.exit("amqp10 needs RabbitMQ 4; set RABBITMQ_PEER.")
        for title, options in SPEED.items():
            extras = ("", "-Q") if "-d" in options else ("",)
            bench.in_turns(title, [port], [rabbitmq.port], f"{options} --protocol 1.0", extras)


def links(bench):
    for title, round_trip_s in (("Across a link", 0), ("Across an 80 ms link", 0.08)):
        with ExitStack() as stack:

            def way_to(port, round_trip_s=round_trip_s, stack=stack):
                if not round_trip_s:
                    return amqp_url(port)
                proxy = Proxy(port, round_trip_s / 2)
                stack.callback(proxy.close)
                return amqp_url(proxy.port)

            home, _ = stack.enter_context(bench.node("home"))
            upstream = f'[[upstreams]]\nname = "home"\nurl = "{way_to(home)}"\n'
            borrower, _ = stack.enter_context(bench.node("borrower", more=upstream))
            near, far = stack.enter_context(bench.rabbitmq()), stack.enter_context(bench.rabbitmq())
            put(far, "parameters/federation-upstream/%2F/near", {"value": {"uri": way_to(near.port) + "%2F"}})
            policy = {"pattern": "", "apply-to": "queues", "definition": {"federation-upstream": "near"}}
            put(far, "policies/%2F/all", policy)
            bench.in_turns(title, [home, borrower], [near.port, far.port], DURABLE)


def put(rabbitmq, path, body):
    headers = {
        "Authorization": b"Basic " + base64.b64encode(b"guest:guest"),
        "Content-Type": "application/json",
    }
    url = f"http://{HOST}:{rabbitmq.http_port}/api/{path}"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers, method="PUT")
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()


def memory(bench):
    @contextmanager
    def rabbitmq(folder):
        with bench.rabbitmq(folder) as broker:
            yield broker.port, broker.pid

    columns = []
    for start in (lambda folder: bench.node(folder=folder), rabbitmq):
        folder = bench.folder()
        with start(folder) as (port, pid):
            idle = resident(pid)
            bench.rate([port], f"-n {BACKLOG} -d -w 1000 -q deep --publish-only")
            deep = resident(pid)
        killed_at = time.monotonic()
        with start(folder) as (port, _), connect(port) as connection:
            method, _, _ = connection.channel().basic_get("deep")
            columns.append((idle, deep, f"{time.monotonic() - killed_at:.1f} s"))
            assert method.message_count == BACKLOG - 1
    titles = (
        "Idle, HTTP on",
        f"With {BACKLOG:,} persistent messages",
        "First delivery after `kill -9` with those",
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
        loads = list(SPEED.values())[:3]
        rates = {(title, load): [] for title in ports for load in loads}
        for _ in range(ROUNDS):
            for title, load in rates:
                rates[title, load].append(bench.rate([ports[title]], load))
        first, *others = ports
        for title in others:
            ratios = (map(lambda a, b: a / b, rates[title, load], rates[first, load]) for load in loads)
            row(title, *(f"{statistics.median(each):.2f}" for each in ratios))


def main():
    usual = {part.__name__: part for part in (speed, links, memory, variants)}
    parts = usual | {"amqp10": amqp10}
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(parts):
        sys.exit(__doc__)
    if reason := missing_rabbitmq():
        sys.exit(f"This {reason}.")
    subprocess.run([sys.argv[1], "--version"], check=True)
    # Not the system's temporary folder, which may be in memory, where a sync costs nothing.
    Path("build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=Path("build").absolute()) as folder:
        for name in sys.argv[2:] or usual:
            print(f"\n{name}", flush=True)
            parts[name](Bench(Path(sys.argv[1]).absolute(), folder))


if __name__ == "__main__":
    main()
