"""Delayed messages: what they cost to take in, while they wait, and when they fall due."""

import random
import time

from pamqp.commands import Exchange
from pamqp.encode import field_table

from benchmarks.scale_client import bind, consume, declare, message
from benchmarks.scale_nodes import cpu_s, read_bytes
from tests.support.raw import method

_IDLE_S = 3
_HOUR_MS = 3_600_000
_SPREAD_MS = 10_000


def delayed_by(delay_ms):
    return message("jobs", "later", b"\x30\x00" + field_table({"x-delay": delay_ms}) + b"\x02")


def _client(run, node):
    arguments = {"x-delayed-type": "direct"}
    exchange = Exchange.Declare(
        exchange="later", exchange_type="x-delayed-message", durable=True, nowait=True, arguments=arguments
    )
    client = run.client(node).be_patient(600)
    client.do([method(exchange), declare("jobs"), bind("jobs", "later", "jobs")])
    return client


def delayed(run, size):
    """Each has a delay of its own, of up to a day."""
    node = run.node()
    client = _client(run, node)
    requests = [delayed_by(random.randrange(_HOUR_MS, 24 * _HOUR_MS)) for _ in range(size)]
    with run.step("publish", size, watched=node):
        client.do(requests)
    time.sleep(_IDLE_S)  # for the last of the sorting
    before_s = cpu_s(node)
    time.sleep(_IDLE_S)
    idle = (cpu_s(node) - before_s) / _IDLE_S
    with run.step("publish more", size // 10) as remarks:
        client.do(requests[: size // 10])
        remarks.append(f"{idle:.1%} of a core while idle")


def falling_due(run, size):
    """They come in no order, and the first is due at about the time when the last has been published."""
    node = run.node()
    client = _client(run, node)
    least_ms = 2000 + size // 15
    client.do([delayed_by(least_ms + random.randrange(_SPREAD_MS)) for _ in range(size)])
    before_bytes = read_bytes(node)
    with run.step("route and deliver", size, watched=node) as remarks:
        client.do([consume("jobs")], size)
        remarks.append(f"{(read_bytes(node) - before_bytes) / size:.0f} bytes read for each")


CASES = {
    "delayed": (delayed, 100_000, 1_000_000),
    "falling_due": (falling_due, 100_000, 1_000_000),
}
