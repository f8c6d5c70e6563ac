"""Three regions share one queue. Show where its messages go as consumers come and go, and check it."""

import argparse
import asyncio
import importlib
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
import uuid
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
NODES = EU_WEST, EU_EAST, US_CENTRAL = "eu-west", "eu-east", "us-central"
QUEUE = "orders"
BATCH = 10
PATIENCE_S = 20.0
# Nothing announces that no stray copy is coming, so each step listens this much longer.
SILENCE_S = 0.2
POLL_S = 0.005
# For each protocol, the module beside this one that has its client, and the extra that installs its library.
CLIENTS = {"0-9-1": ("client_091", "demo"), "1.0": ("client_10", "demo-amqp10")}


class DemoError(Exception):
    pass


async def story(mesh: "Mesh") -> None:
    print("Waiting for all six links to carry a probe")
    for borrower in NODES:
        await mesh.start_consumer(borrower)
        for home in NODES:
            if home != borrower:
                await mesh.wait_for_path(home, borrower)
        await mesh.close_consumer(borrower)

    print("\n1. Every region has a consumer, so messages stay where they are sent")
    for node in NODES:
        await mesh.start_consumer(node)
    await mesh.send_batch(EU_WEST, expect_at=EU_WEST)
    await mesh.send_batch(US_CENTRAL, expect_at=US_CENTRAL)

    print("\n2. eu-west's consumer closes, and the other EU region takes over")
    await mesh.close_consumer(EU_WEST)
    # Both other regions have just asked for this queue, and us-central's request may have come first.
    await mesh.wait_for_path(EU_WEST, EU_EAST)
    await mesh.send_batch(EU_WEST, expect_at=EU_EAST)

    print("\n3. us-central's consumer closes, and its messages cross the Atlantic")
    await mesh.close_consumer(US_CENTRAL)
    await mesh.send_batch(US_CENTRAL, expect_at=EU_EAST)

    print("\n4. Both consumers return, and messages stay local again")
    await mesh.start_consumer(EU_WEST)
    await mesh.start_consumer(US_CENTRAL)
    await mesh.send_batch(US_CENTRAL, expect_at=US_CENTRAL)
    await mesh.send_batch(EU_WEST, expect_at=EU_WEST)


class Mesh:
    """A client of each node."""

    def __init__(self, clients: dict[str, Any]) -> None:
        self.clients = clients
        self.consumers: set[str] = set()
        # Nodes started by hand may still hold messages from a run that was interrupted.
        self.run_id = uuid.uuid4().hex
        self.sent = 0
        self.orders: dict[str, list[int]] = {node: [] for node in NODES}
        self.probes: dict[str, str] = {}

    async def start_consumer(self, node: str) -> None:
        await self.clients[node].start_consumer(prefetch=BATCH)
        self.consumers.add(node)

    async def close_consumer(self, node: str) -> None:
        await self.clients[node].close_consumer()
        self.consumers.remove(node)

    async def wait_for_path(self, home: str, borrower: str) -> None:
        """Send probes to `home`, one at a time, until one comes out at `borrower`."""
        deadline = time.monotonic() + PATIENCE_S
        while await self._probe(home) != borrower:
            if time.monotonic() > deadline:
                raise DemoError(f"Nothing sent to {home} reached {borrower} in {PATIENCE_S:.0f} s.")

    async def send_batch(self, home: str, *, expect_at: str) -> None:
        batch = list(range(self.sent + 1, self.sent + BATCH + 1))
        self.sent += BATCH
        await self._publish(home, "order", [str(number) for number in batch])
        await self._listen(lambda: sum(map(len, self.orders.values())) >= BATCH)
        await self._listen(lambda: False, SILENCE_S)

        received, self.orders = self.orders, {node: [] for node in NODES}
        print(f"   sent {batch[0]}-{batch[-1]} to {home}")
        for node, numbers in received.items():
            nothing = "nothing" if node in self.consumers else "nothing (no consumer)"
            print(f"     {node:<10} got {' '.join(map(str, numbers)) or nothing}")
        if any(sorted(received[node]) != (batch if node == expect_at else []) for node in NODES):
            raise DemoError(f"Expected each of these once at {expect_at}, and nothing elsewhere.")

    async def _probe(self, home: str) -> str | None:
        probe = uuid.uuid4().hex
        await self._publish(home, "probe", [probe])
        await self._listen(lambda: probe in self.probes)
        return self.probes.pop(probe, None)

    async def _publish(self, node: str, kind: str, texts: list[str]) -> None:
        await self.clients[node].publish([f"{self.run_id} {kind} {text}" for text in texts])

    async def _listen(self, until: Callable[[], bool], for_s: float = PATIENCE_S) -> None:
        """Give up quietly in the end: the caller reports what is missing."""
        deadline = time.monotonic() + for_s
        while not until() and time.monotonic() < deadline:
            await asyncio.sleep(POLL_S)
            for node, client in self.clients.items():
                for body in client.take():
                    self._note(node, body)

    def _note(self, node: str, body: str) -> None:
        if body.startswith(self.run_id):
            _, kind, text = body.split()
            if kind == "probe":
                self.probes[text] = node
            else:
                self.orders[node].append(int(text))


def client_class(protocol: str) -> Any:
    module, extra = CLIENTS[protocol]
    try:
        return importlib.import_module(module).Client
    except ModuleNotFoundError as error:
        raise DemoError(f"{error}; in the repository's root, run: pip install '.[{extra}]'") from None


async def drive(new_client: Any) -> None:
    async with AsyncExitStack() as stack:
        clients = {node: new_client(QUEUE, PATIENCE_S) for node in NODES}
        for node, client in clients.items():
            address = tomllib.loads((HERE / f"{node}.toml").read_text("utf-8-sig"))["amqp"]["listen"]
            try:
                await client.connect(f"amqp://guest:guest@{address}/")
            except new_client.errors:
                raise DemoError(
                    f"Cannot connect to {node} on {address}; start it with: meshbroker run {HERE / node}.toml"
                ) from None
            stack.push_async_callback(client.close)
        try:
            await story(Mesh(clients))
        except new_client.errors as error:
            raise DemoError(f"A node refused a request or went away: {error!r}") from None


@contextmanager
def running_nodes() -> Iterator[None]:
    """Run the nodes on copies of their files, so that their data lands in a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="eu-us-mesh-") as folder:
        logs = {node: Path(folder, f"{node}.log") for node in NODES}
        processes: dict[str, subprocess.Popen[bytes]] = {}
        try:
            for node in NODES:
                shutil.copy(HERE / f"{node}.toml", folder)
                command = [sys.executable, "-m", "meshbroker", "run", f"{node}.toml"]
                with logs[node].open("wb") as log:
                    processes[node] = subprocess.Popen(command, cwd=folder, stderr=log)
            for node in NODES:
                wait_until_ready(node, processes[node], logs[node])
            try:
                yield
            except DemoError as error:
                raise DemoError("\n\n".join([str(error), *map(log_tail, logs.values())])) from None
        finally:
            stop(list(processes.values()))
        for node, process in processes.items():
            if process.returncode != 0:
                raise DemoError(f"{node} stopped with status {process.returncode}.\n{log_tail(logs[node])}")


def wait_until_ready(node: str, process: subprocess.Popen[bytes], log: Path) -> None:
    # The log, and not the port: some other program could be the one that answers there.
    deadline = time.monotonic() + PATIENCE_S
    while f"node {node} is ready" not in log.read_text():
        if process.poll() is not None or time.monotonic() > deadline:
            raise DemoError(
                f"{node} did not start.\n{log_tail(log)}\n"
                "If its port is taken by a node that you started by hand, add --no-server."
            )
        time.sleep(0.02)
    print(f"Started {node}")


def stop(processes: list[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        process.terminate()
    for process in processes:
        try:
            process.wait(PATIENCE_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def log_tail(log: Path) -> str:
    return "\n  ".join([f"{log.stem} said:", *log.read_text().splitlines()[-20:]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-server", action="store_true", help="use nodes that are already running")
    parser.add_argument("--protocol", choices=CLIENTS, default="0-9-1", help="the clients' version of AMQP")
    arguments = parser.parse_args()
    # As for Ctrl-C, so that the nodes are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        new_client = client_class(arguments.protocol)
        with nullcontext() if arguments.no_server else running_nodes():
            asyncio.run(drive(new_client))
    except DemoError as error:
        sys.stdout.flush()
        sys.exit(f"\nFAILED: {error}")
    except KeyboardInterrupt:
        sys.exit("\nInterrupted.")
    print("\nEvery message went where it should, and nowhere else.")


if __name__ == "__main__":
    main()
