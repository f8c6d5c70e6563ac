"""A node in a process of its own, and the clients that a test points at it."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from importlib.resources import files

from pamqp.commands import Connection

from meshbroker.store.reserve import file_bytes
from tests.support.api import Api
from tests.support.clients import PERSISTENT, Delivery, close_quietly, connect, exists
from tests.support.ports import HOST
from tests.support.raw import RawClient
from tests.support.waiting import TIMEOUT_S, wait_until
from tests.support.worker import Worker


def amqp_url(port, password="guest"):
    return f"amqp://guest:{password}@{HOST}:{port}/"


class NodeProcess:
    """`config` is written to node.toml at each start, so a test may change it between runs."""

    def __init__(self, name, port, folder):
        self.name = name
        self.port = port
        self.url = amqp_url(port)
        self.data_dir = folder / "data"
        self.config = {
            "node": {"name": name, "data_dir": "data"},
            "amqp": {"listen": f"{HOST}:{port}"},
            "http": {"enabled": False},  # which starts faster
            "queues": [],
            "upstreams": [],
        }
        self.environment = {}
        self.process = None
        self.all_lines = []
        self._run_start = 0
        self._config_path = folder / "node.toml"
        self._clients = ExitStack()
        self._own_channel = None

    # Configuration

    def add(self, table, **settings):
        """Add an item to an array of tables, such as [[policies]]."""
        self.config.setdefault(table, []).append(settings)

    def add_queue(self, name, **settings):
        self.config["queues"].append({"name": name, **settings})

    def add_upstream(self, home, **settings):
        self.config["upstreams"].append({"name": home.name, "url": home.url, **settings})

    def disk_bytes(self):
        return sum(map(file_bytes, self.data_dir.iterdir()))

    def set_clock_error(self, error_s):
        """Make its wall clock wrong by so much. The first call must come before it starts."""
        self._falsify("CLOCK_ERROR_S", error_s)

    def set_free_bytes(self, free_bytes):
        """What its disk seems to have, whoever else uses that. The first call must come before it starts."""
        self._falsify("FREE_BYTES", free_bytes)

    def _falsify(self, reading, value):
        path = self._config_path.with_name(reading)
        paths = [str(files("tests.support") / "false_readings"), os.environ.get("PYTHONPATH", "")]
        self.environment |= {"PYTHONPATH": os.pathsep.join(paths), reading: str(path)}
        path.with_suffix(".next").write_text(str(value))
        path.with_suffix(".next").replace(path)

    def serve_http(self, **settings):
        self.config["http"] = {"listen": f"{HOST}:0", **settings}
        return self

    @property
    def api(self):
        """With the token of the present run."""
        found = json.loads((self.data_dir / "http.json").read_text())
        return Api(int(found["url"].rpartition(":")[2]), f"Bearer {found['token']}")

    # The process

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def write_config(self):
        self._config_path.write_text(_toml(self.config))

    def launch(self):
        self.write_config()
        self._run_start = len(self.all_lines)
        self._own_channel = None
        self.process = subprocess.Popen(
            [sys.executable, "-m", "meshbroker", "run", self._config_path],
            env=os.environ | self.environment,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,  # Not a file, which a limit on the node's file sizes would hit.
            encoding="utf-8",
        )
        self._log_reader = threading.Thread(target=self._read_log, args=[self.process.stderr], daemon=True)
        self._log_reader.start()

    def wait_ready(self):
        self.wait_log(f"node {self.name} is ready on {HOST}:{self.port}")

    def start(self):
        self.launch()
        self.wait_ready()
        return self

    def reload(self):
        """Have the running node follow `config`."""
        done = f"reloaded {self._config_path}"
        times = self.log.count(done) + 1
        self.write_config()
        self.process.send_signal(signal.SIGHUP)
        self.wait_log(done, times)

    def wait_exit(self):
        status = self.process.wait(TIMEOUT_S)
        self._log_reader.join()
        return status

    def stop(self, signal_number=signal.SIGTERM):
        if self._own_channel:
            close_quietly(self._own_channel.connection)
        self.process.send_signal(signal_number)
        assert self.wait_exit() == 0

    def begin_stop(self):
        """Returns once it has told its clients."""
        idle = self.raw().open()
        self.process.terminate()
        idle.expect(Connection.Close)
        idle.close()

    def kill(self):
        self.process.kill()
        self.wait_exit()

    def close(self):
        try:
            if self.process:
                self.kill()
        finally:
            self.close_clients()

    # The log

    @property
    def log(self):
        """What the latest run has logged."""
        return "".join(self.all_lines[self._run_start :])

    def wait_log(self, text, times=1):
        """Wait until `times` lines of this run hold the text, and return the last of those."""

        def line():
            ended = not self._log_reader.is_alive()
            lines = [line for line in self.log.splitlines() if text in line]
            assert len(lines) >= times or not ended, f"{self.name} exited without logging {text!r}"
            return len(lines) >= times and lines[times - 1]

        return wait_until(line, f"{self.name} to log {text!r}")

    def wait_demand(self, borrower, queue, wanted=True):
        """Wait until this home's latest word is that the borrower wants the queue, or does not."""

        def is_wanted():
            log = self.log
            began = log.rfind(f"{borrower.name} wants queue {queue!r}")
            return began > log.rfind(f"{borrower.name} no longer wants queue {queue!r}")

        wait_until(lambda: is_wanted() == wanted, f"{borrower.name}'s demand at {self.name} to be {wanted}")

    def _read_log(self, stream):
        with stream:
            for line in stream:
                self.all_lines.append(line)

    # Clients, which last until close_clients

    def channel(self, **parameters):
        """A pika channel on a new connection."""
        connection = connect(self.port, **parameters)
        self._clients.callback(close_quietly, connection)
        return connection.channel()

    def worker(self, queue, **options):
        worker = Worker(self.port, queue, **options)
        self._clients.callback(worker.close)
        return worker

    def raw(self):
        client = RawClient(self.port)
        self._clients.callback(client.close)
        return client

    def close_clients(self):
        self._own_channel = None
        self._clients.close()

    # Shorthands on a confirming channel

    def declare(self, queue, arguments=None):
        """Declare a durable queue, and return its name."""
        self._channel().queue_declare(queue, durable=True, arguments=arguments)
        return queue

    def bind(self, queue, exchange, key=""):
        self._channel().queue_bind(queue, exchange, key)

    def has_queue(self, queue):
        """Asking counts as using the queue, so it puts off an x-expires."""
        return exists(lambda: self._channel().queue_declare(queue, passive=True))

    def has_exchange(self, exchange):
        return exists(lambda: self._channel().exchange_declare(exchange, passive=True))

    def publish(self, routing_key, bodies, *, exchange="", properties=PERSISTENT):
        for body in bodies:
            self._channel().basic_publish(exchange, routing_key, body, properties)

    def ready_count(self, queue):
        return self._channel().queue_declare(queue, passive=True).method.message_count

    def consumer_count(self, queue):
        return self._channel().queue_declare(queue, passive=True).method.consumer_count

    def wait_ready_count(self, queue, count, timeout_s=TIMEOUT_S):
        wait_until(lambda: self.ready_count(queue) == count, f"{count} ready at {self.name}", timeout_s)

    def drain(self, queue):
        """Take every ready message, and from a federated queue all that it can borrow."""
        deliveries = []
        while (delivery := Delivery(*self._channel().basic_get(queue, auto_ack=True))).method:
            deliveries.append(delivery)
        return deliveries

    def collect(self, queue, count):
        """Wait until exactly `count` messages are ready, and take them."""
        self.wait_ready_count(queue, count)
        return self.drain(queue)

    def _channel(self):
        if not (self._own_channel and self._own_channel.is_open):
            self._own_channel = self.channel()
            self._own_channel.confirm_delivery()
        return self._own_channel


def _toml(config):
    """Tables and arrays of tables."""
    lines = []
    for name, section in config.items():
        is_array = isinstance(section, list)
        for table in section if is_array else [section]:
            lines.append(f"[[{name}]]" if is_array else f"[{name}]")
            lines.extend(f"{key} = {_toml_value(value)}" for key, value in table.items())
    return "\n".join(lines) + "\n"


def _toml_value(value):
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{json.dumps(key)} = {_toml_value(item)}" for key, item in value.items()) + "}"
        )
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_toml_value, value)) + "]"
    return json.dumps(value)  # TOML spells plain values as JSON does.
