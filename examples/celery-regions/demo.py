"""Call Celery tasks in one region, run them in another, and check what comes back."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from celery.exceptions import TaskRevokedError
from celery.exceptions import TimeoutError as NoResult
from tasks import add, app, clock, succeed_at_second_try

HERE = Path(__file__).parent
CALLER_REGION, WORKER_REGION = "us", "eu"
WORKER = f"worker@{WORKER_REGION}"
PATIENCE_S = 30.0


class DemoError(Exception):
    pass


def story() -> None:
    check("result", add.delay(2, 3).get(PATIENCE_S), 5)
    check("retry", succeed_at_second_try.delay().get(PATIENCE_S), 2)

    sent_at = time.time()
    waited_s = clock.apply_async(countdown=1).get(PATIENCE_S) - sent_at
    check("countdown", "ran after 1 s" if waited_s >= 1 else "ran early", "ran after 1 s")

    check("ping", app.control.ping(timeout=PATIENCE_S, limit=1), [{WORKER: {"ok": "pong"}}])

    doomed = add.apply_async((1, 1), countdown=4)
    doomed.revoke()
    try:
        outcome = f"ran, and returned {doomed.get(PATIENCE_S)}"
    except TaskRevokedError:
        outcome = "never ran"
    check("revoke", outcome, "never ran")


def check(what: str, got: object, expected: object) -> None:
    print(f"  {what:<10} {got}", flush=True)
    if got != expected:
        raise DemoError(f"{what}: expected {expected}")


def url_of(region: str) -> str:
    address = tomllib.loads((HERE / f"{region}.toml").read_text("utf-8-sig"))["amqp"]["listen"]
    return f"amqp://guest:guest@{address}/"


@contextmanager
def running(log: Path, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("wb") as output:
        process = subprocess.Popen([sys.executable, "-m", *arguments], cwd=HERE, stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(PATIENCE_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def wait_for(text: str, process: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while text not in log.read_text():
        if process.poll() is not None or time.monotonic() > deadline:
            raise DemoError(f"{log.stem} did not say {text!r}")
        time.sleep(0.05)


def run(folder: Path) -> None:
    with ExitStack() as stack:
        nodes: dict[Path, subprocess.Popen[bytes]] = {}
        for region in (CALLER_REGION, WORKER_REGION):
            # A copy of the file, so that the node's data lands in the temporary folder.
            config = shutil.copy(HERE / f"{region}.toml", folder)
            log = folder / f"{region}.log"
            nodes[log] = stack.enter_context(running(log, "meshbroker", "run", str(config)))
        for log, node in nodes.items():
            wait_for(" is up at ", node, log)
        print(f"Started {CALLER_REGION} and {WORKER_REGION}, each linked to the other")

        log = folder / "worker.log"
        command = ["celery", "--app", "tasks", "--broker", url_of(WORKER_REGION), "worker"]
        options = ["--hostname", WORKER, "--concurrency", "1", "--loglevel", "info"]
        wait_for(f"{WORKER} ready", stack.enter_context(running(log, *command, *options)), log)
        print(f"Started a worker in {WORKER_REGION}; calling it from {CALLER_REGION}")

        app.conf.broker_url = url_of(CALLER_REGION)
        with app:
            story()


def main() -> None:
    # As for Ctrl-C, so that the nodes and the worker are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Celery lets these override its settings, and they may name some other broker.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="celery-regions-") as folder:
        try:
            run(Path(folder))
        except (DemoError, NoResult) as error:
            for log in sorted(Path(folder).glob("*.log")):
                print(f"\n{log.stem} said:", *log.read_text().splitlines()[-20:], sep="\n  ", flush=True)
            sys.exit(f"\nFAILED: {error}")
        except KeyboardInterrupt:
            sys.exit("\nInterrupted.")
    print("Everything worked across the regions.")


if __name__ == "__main__":
    main()
