"""Steady confirmed load, and commands."""

import itertools
import subprocess
import sys
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from typing import NamedTuple

from pika.adapters.utils.connection_workflow import AMQPConnectorException
from pika.exceptions import AMQPError

from tests.support.clients import PERSISTENT, close_quietly, connect
from tests.support.waiting import TIMEOUT_S, wait_until

HOLDER = (
    "FROM pg_locks WHERE locktype = 'advisory' AND objid > 0 "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)


class Confirm(NamedTuple):
    body: bytes
    sent_at: float
    confirmed_at: float


def start(leader, standby):
    leader.start()
    standby.launch()
    standby.wait_log("is a standby: another process leads")


def run(*arguments):
    command = [sys.executable, "-m", "meshbroker", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)


def file_of(node):
    return node.data_dir.with_name("node.toml")


@contextmanager
def load_on(node, properties=PERSISTENT):
    """Yields the growing list of confirms of a publisher that tries this one process for ever."""
    confirms, done = [], threading.Event()
    label = uuid.uuid4().hex
    bodies = (f"{label}-{number}".encode() for number in itertools.count())

    def publish():
        while not done.wait(0.05):
            with suppress(AMQPError, AMQPConnectorException, OSError):
                connection = connect(node.port)
                try:
                    channel = connection.channel()
                    channel.confirm_delivery()
                    while not done.wait(0.01):
                        body, sent_at = next(bodies), time.monotonic()
                        channel.basic_publish("", "orders", body, properties)
                        confirms.append(Confirm(body, sent_at, time.monotonic()))
                finally:
                    close_quietly(connection)

    thread = threading.Thread(target=publish, daemon=True)
    thread.start()
    try:
        yield confirms
    finally:
        done.set()
        thread.join(1)  # it may be waiting for a process that stands still


def wait_more(*lists):
    wanted = sum(map(len, lists)) + 20
    wait_until(lambda: sum(map(len, lists)) >= wanted, "more confirms", 30)


def bodies_of(*lists):
    return {confirm.body for confirms in lists for confirm in confirms}
