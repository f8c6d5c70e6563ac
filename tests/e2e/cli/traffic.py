"""A mesh as `init` writes it, and applications that go on through its restarts."""

import itertools
import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack, suppress

import pika
from pika.exceptions import AMQPError

from tests.e2e.cli.test_init import free_ports
from tests.support.clients import PERSISTENT, close_quietly, connect
from tests.support.waiting import POLL_S, TIMEOUT_S, wait_until


class Region:
    def __init__(self, name, port, folder):
        self.name = name
        self.port = port
        self.file = folder / name / "node.toml"
        self.data_dir = self.file.with_name("data")
        self.process = None
        self._log = folder / f"{name}.log"
        self._login = pika.PlainCredentials("app", (folder / "secrets/app.password").read_text().strip())

    @property
    def log(self):
        return self._log.read_text()

    def launch(self):
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "meshbroker", "run", self.file], stderr=log
            )

    def wait_links(self, count):
        wait_until(
            lambda: " is ready on" in self.log and self.log.count(" is up") >= count, f"{self.name}'s links"
        )

    def stop(self):
        self.process.terminate()
        assert self.process.wait(TIMEOUT_S) == 0
        assert "Traceback" not in self.log

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def channel(self):
        channel = connect(self.port, credentials=self._login).channel()
        channel.confirm_delivery()
        return channel


class Regions(ExitStack):
    def __init__(self, cli, folder):
        super().__init__()
        self._cli = cli
        self._folder = folder / "mesh"

    def init(self, *names):
        """Each federates the queue `tasks`."""
        port = free_ports(self, 2 * len(names))
        assert self._cli(
            "init", *names, "--queue=tasks", f"--port={port}", f"--http-port={port + len(names)}"
        ).text
        regions = [Region(name, port + index, self._folder) for index, name in enumerate(names)]
        for region in regions:
            self.callback(lambda region=region: print(region.log))
            self.callback(region.kill)
            region.launch()
        for region in regions:
            region.wait_links(len(names) - 1)
        return regions

    def channel(self, region):
        channel = region.channel()
        self.callback(close_quietly, channel.connection)
        return channel


class Traffic:
    """A publisher and a worker in each region, which connect again when they must."""

    def __init__(self, regions):
        self.confirmed = []
        self.started = []  # each a body, a region's name, and whether it was flagged
        self._numbers = itertools.count()
        self._publishing = self._working = True
        self._publishers = [self._keep(self._publish, each, lambda: self._publishing) for each in regions]
        self._workers = [self._keep(self._work, each, lambda: self._working) for each in regions]

    def wait_for_more(self, region):
        def count():
            return sum(name == region.name for _, name, _ in self.started[:])

        before = count()
        wait_until(lambda: count() >= before + 5, f"work at {region.name}")

    def finish(self):
        """Returns the repeats so far. Closing makes more, as the workers leave with tasks in hand."""
        self._publishing = False
        for each in self._publishers:
            each.join(TIMEOUT_S)
        wait_until(lambda: {*self.confirmed} <= {body for body, _, _ in self.started[:]}, "every task")
        started = self.started[:]
        times = Counter(body for body, _, _ in started)
        return [each for each in started if times[each[0]] > 1]

    def close(self):
        self._publishing = self._working = False
        for each in self._publishers + self._workers:
            each.join(TIMEOUT_S)

    def _keep(self, job, region, goes_on):
        def run():
            while goes_on():
                with suppress(AMQPError, OSError), ExitStack() as stack:
                    channel = region.channel()
                    stack.callback(close_quietly, channel.connection)
                    job(channel, region)
                threading.Event().wait(POLL_S)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread

    def _publish(self, channel, _):
        while self._publishing:
            body = b"task %d" % next(self._numbers)
            channel.basic_publish("", "tasks", body, PERSISTENT)
            self.confirmed.append(body)
            channel.connection.sleep(POLL_S)

    def _work(self, channel, region):
        def start(_, method, __, body):
            self.started.append((body, region.name, method.redelivered))
            channel.connection.call_later(5 * POLL_S, lambda: channel.basic_ack(method.delivery_tag))

        channel.basic_qos(prefetch_count=20)
        channel.basic_consume("tasks", start)
        while self._working:
            channel.connection.process_data_events(POLL_S)
