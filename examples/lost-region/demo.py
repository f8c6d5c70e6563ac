"""Lose a region, node and database together, and check that no confirmed message is missing."""

import itertools
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import tomllib
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import pika
from databases import REPLICA, Database, programs
from pika.adapters.blocking_connection import BlockingChannel
from pika.adapters.utils.connection_workflow import AMQPConnectorException
from pika.exceptions import AMQPError

HERE = Path(__file__).parent
LEADER, STANDBY, OTHER = "eu-west", "eu-west-standby", "us-central"
QUEUE = "orders"
STRETCH = 50  # how many orders make a stretch of normal work
CUT_OFF_S = 1.0
PATIENCE_S = 60.0


class DemoError(Exception):
    pass


class Shop(threading.Thread):
    """Publishes numbered orders to whichever process of eu-west answers, and notes those confirmed."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.confirmed: list[int] = []
        self.closing = threading.Event()

    def run(self) -> None:
        numbers = itertools.count()
        persistent = pika.BasicProperties(delivery_mode=2)
        for process in itertools.cycle([LEADER, STANDBY]):
            with suppress(AMQPError, AMQPConnectorException, OSError), connect(process) as connection:
                channel = connection.channel()
                channel.confirm_delivery()
                while not self.closing.wait(0.01):
                    number = next(numbers)
                    channel.basic_publish("", QUEUE, b"%d" % number, persistent)
                    self.confirmed.append(number)
            if self.closing.wait(0.1):
                return

    def sell(self) -> None:
        wanted = len(self.confirmed) + STRETCH
        wait_for("more confirms", lambda: len(self.confirmed) >= wanted)


class Worker:
    def __init__(self, channel: BlockingChannel) -> None:
        self.done: set[int] = set()
        self.unflagged: Counter[int] = Counter()
        self._channel = channel
        channel.basic_qos(prefetch_count=10)

    def work_until(self, enough: Callable[[], bool]) -> None:
        for method, _, body in self._channel.consume(QUEUE, inactivity_timeout=PATIENCE_S / 4):
            if method is None:
                return
            self.done.add(int(body))
            self.unflagged[int(body)] += not method.redelivered
            self._channel.basic_ack(method.delivery_tag)
            if enough():
                return


def story(folder: Path, stack: ExitStack) -> None:
    primary, replica = start_databases(folder, stack)
    leader = start_node(folder, stack, LEADER, " is ready on ")
    start_node(folder, stack, STANDBY, "another process leads")
    start_node(folder, stack, OTHER, " is up at ")
    say("West has eu-west and its database; east has a standby and a synchronous replica")

    shop, worker = Shop(), Worker(stack.enter_context(connect(OTHER)).channel())
    shop.start()
    stack.callback(shop.closing.set)
    shop.sell()
    worker.work_until(lambda: len(worker.done) >= STRETCH // 2)
    say(f"A worker in {OTHER} has done {len(worker.done)} orders, and holds more")

    # This is when an asynchronous replica would fall behind what is confirmed.
    replica.kill()
    say("West can no longer reach its replica, so confirms wait")
    time.sleep(CUT_OFF_S)
    leader.kill()
    leader.wait()
    primary.kill()
    shutil.rmtree(folder / "west")
    say(f"West is gone, disks and all, after {len(shop.confirmed)} confirms")

    replica.start()
    wait_for("the promotion", lambda: replica.ask("SELECT pg_promote()"))
    shop.sell()
    shop.closing.set()
    shop.join()
    say("The replica is promoted, and the standby serves as eu-west")

    worker.work_until(lambda: worker.done.issuperset(shop.confirmed))
    missing = set(shop.confirmed) - worker.done
    repeated = [number for number, times in worker.unflagged.items() if times > 1]
    say(f"{len(shop.confirmed)} confirmed, {len(missing)} missing, {len(repeated)} repeated without a flag")
    if missing or repeated:
        raise DemoError(f"missing: {sorted(missing)}; repeated: {repeated}")


def start_databases(folder: Path, stack: ExitStack) -> tuple[Database, Database]:
    password = secrets.token_urlsafe()
    (folder / "store.password").touch(mode=0o600)
    (folder / "store.password").write_text(password)
    databases = []
    for region, port in zip(
        ("west", "east"), re.findall(r":(\d+)", settings(LEADER)["node"]["store"]), strict=True
    ):
        (folder / region).mkdir()
        (folder / region).chmod(0o711)
        databases.append(Database(folder / region / "postgres", int(port), password))
        stack.callback(databases[-1].kill)
    primary, replica = databases
    primary.create()
    # Not in its files, which the replica copies: once promoted, that would wait for a replica of its own.
    primary.start(f"synchronous_standby_names={REPLICA}")
    wait_for("the primary", lambda: primary.ask("SELECT true"))
    replica.copy(primary)
    replica.start()
    wait_for("the replica", lambda: primary.ask("SELECT state = 'streaming' FROM pg_stat_replication"))
    return primary, replica


def start_node(folder: Path, stack: ExitStack, name: str, ready: str) -> subprocess.Popen[bytes]:
    # A copy of the file, so that the node's data lands in the temporary folder.
    config, log = shutil.copy(HERE / f"{name}.toml", folder), folder / f"{name}.log"
    with log.open("wb") as output:
        command = [sys.executable, "-m", "meshbroker", "run", config]
        process = stack.enter_context(subprocess.Popen(command, stdout=output, stderr=output))
    stack.callback(process.kill)
    wait_for(name, lambda: ready in log.read_text() or process.poll() is not None)
    if process.poll() is not None:
        raise DemoError(f"{name} has exited")
    return process


def settings(name: str) -> dict[str, dict[str, str]]:
    return tomllib.loads((HERE / f"{name}.toml").read_text("utf-8-sig"))


def connect(name: str) -> pika.BlockingConnection:
    address = settings(name)["amqp"]["listen"]
    return pika.BlockingConnection(pika.URLParameters(f"amqp://guest:guest@{address}/%2F?heartbeat=0"))


def wait_for(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise DemoError(f"gave up waiting for {what}")
        time.sleep(0.05)


def say(text: str) -> None:
    print(text, flush=True)


def main() -> None:
    if programs() is None:
        sys.exit("This needs PostgreSQL's server programs, 14 or later, on the PATH.")
    warnings.filterwarnings("ignore", "BlockingConnection is deprecated")
    # As for Ctrl-C, so that the nodes and the databases are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="lost-region-") as name:
        folder = Path(name)
        folder.chmod(0o711)  # under root, the databases run as another user
        try:
            with ExitStack() as stack:
                story(folder, stack)
        except (DemoError, AMQPError, subprocess.CalledProcessError) as error:
            for log in sorted(folder.rglob("*.log")):
                print(
                    f"\n{log.relative_to(folder)}:",
                    *log.read_text().splitlines()[-20:],
                    sep="\n  ",
                    flush=True,
                )
            sys.exit(f"\nFAILED: {error!r}")
        except KeyboardInterrupt:
            sys.exit("\nInterrupted.")


if __name__ == "__main__":
    main()
