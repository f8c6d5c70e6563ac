"""One run: declare, load, tidy up."""

import os
import select
import time
from collections.abc import Callable
from contextlib import ExitStack

from meshbroker.bench.amqp091 import Client091
from meshbroker.bench.amqp10 import Client10
from meshbroker.bench.bodies import Bodies
from meshbroker.bench.client import Client
from meshbroker.bench.fillers import bodies_for
from meshbroker.bench.line import Line
from meshbroker.bench.tallies import Received, Sent
from meshbroker.bench.workload import BenchError, Outcome, Workload
from meshbroker.config.addresses import Url
from meshbroker.config.os_errors import in_words
from meshbroker.wire.values.tables import Table

_WRITE_BYTES = 16 << 10  # messages share a write up to about this size
_PROGRESS_EVERY_S = 0.2
_HOUR_MS = 3_600_000
_CLIENTS: dict[str, Callable[[Workload, Bodies], Client]] = {"0-9-1": Client091, "1.0": Client10}


def run(workload: Workload, to: Url, source: Url, progress: Callable[[int], None]) -> Outcome:
    """Publish at `to` and consume at `source`. `progress` gets the count of finished messages."""
    bodies = bodies_for(workload)
    queue = workload.queue or f"meshbroker-bench.{os.urandom(4).hex()}"
    with ExitStack() as stack:

        def connect(url: Url) -> Line:
            client = _CLIENTS[workload.protocol](workload, bodies)
            try:
                line = Line(url, client, workload.stall_s)
            except (OSError, UnicodeError) as error:
                raise BenchError(f"cannot reach {url}: {in_words(error)}") from None
            stack.enter_context(line.socket)
            client.open(url)
            _declare(client, workload, queue, federated=to != source)
            return line

        try:
            out = connect(to)
            back = None if workload.publish_only else connect(source)
            if not workload.consume_only:
                _start_publishing(out.client, workload, queue)
            outcome = _load(out, back, workload, queue, progress)
            lines = [] if outcome.missing else [out] if back is None else [back, out]
            for line in lines:
                if line is back or not workload.consume_only:
                    line.client.stop()
            for line in lines:
                if workload.queue is None:
                    line.client.delete(queue)
                line.client.close()
        except OSError as error:
            raise BenchError(f"the connection failed: {in_words(error)}") from None
    return outcome


def _declare(client: Client, workload: Workload, queue: str, federated: bool) -> None:
    arguments: Table = {}
    if workload.queue is None:
        arguments["x-expires"] = _HOUR_MS  # in case the run is interrupted
        if federated:
            arguments["x-federated"] = True
    if workload.quorum:
        arguments["x-queue-type"] = "quorum"
    if workload.features:
        arguments |= {"x-message-ttl": _HOUR_MS, "x-dead-letter-exchange": "amq.fanout"}
    messages, consumers = client.declare(queue, arguments)
    if workload.consume_only and messages > workload.count:
        raise BenchError(
            f"queue {queue!r} has {messages} messages; give the --count that they were sent with"
        )
    if consumers or (messages and not workload.consume_only):
        raise BenchError(f"queue {queue!r} has messages or consumers; name one that is not in use")


def _start_publishing(publisher: Client, workload: Workload, queue: str) -> None:
    publisher.sent = Sent(workload.count, timed=workload.publish_only)
    if workload.features:
        prefix = f"bench-{os.urandom(4).hex()}"
        publisher.bind(queue, "amq.topic", f"{prefix}.*.#")
        publisher.start_publishing("amq.topic", f"{prefix}.eu.order.created")
    else:
        publisher.start_publishing("", queue)


def _load(
    out: Line, back: Line | None, workload: Workload, queue: str, progress: Callable[[int], None]
) -> Outcome:
    began = moved_at = shown_at = time.monotonic()  # a backlog flows as soon as the consumer starts
    if back is not None:
        back.client.received = Received(workload.count, back.client.bodies)
        back.client.start_consuming(queue)
    publisher, to_send = out.client, 0 if workload.consume_only else workload.count
    sent, received = publisher.sent, (back or out).client.received
    lines = [out] if back is None else [out, back]
    by_socket = {line.socket: line for line in lines}
    per_write = max(1, _WRITE_BYTES // workload.size)
    finished = 0
    while finished < workload.count or out.backed_up:
        room = min(per_write, to_send - sent.count, publisher.room)
        if workload.confirms:
            room = min(room, workload.confirms - sent.count + sent.confirmed + sent.nacked)
        if workload.in_flight and back is not None:
            room = min(room, workload.in_flight - sent.count + received.count + sent.nacked)
        busy = room > 0 and not out.backed_up
        if busy:
            publisher.now_us = time.monotonic_ns() // 1000
            publisher.publish(room)
        for line in lines:
            line.write()
        blocked = [line.socket for line in lines if line.backed_up]
        wait_s = 0 if room > 0 and not out.backed_up else _PROGRESS_EVERY_S
        for ready in select.select(by_socket, blocked, [], wait_s)[0]:
            by_socket[ready].read()
        done = sent.confirmed + sent.nacked if workload.confirms else sent.count
        done += workload.count - to_send
        if back is not None:
            done = min(done, received.count + received.damaged + sent.nacked)
        now = time.monotonic()
        if done > finished or busy:
            finished, moved_at = done, now
        elif now - moved_at > workload.stall_s:
            break
        if now - shown_at >= _PROGRESS_EVERY_S:
            shown_at = now
            progress(finished)
    progress(finished)
    seconds = max(moved_at - began, 1e-6)
    latencies = [] if workload.consume_only else sorted((sent if back is None else received).latencies_us)
    return Outcome(
        per_second=round(finished / seconds),
        seconds=round(seconds, 3),
        sent=sent.count,
        confirmed=sent.confirmed,
        nacked=sent.nacked,
        received=received.count,
        missing=workload.count - finished,
        duplicated=received.duplicated,
        damaged=received.damaged,
        reordered=received.reordered,
        median_ms=latencies[len(latencies) // 2] / 1000 if latencies else None,
        p99_ms=latencies[len(latencies) * 99 // 100] / 1000 if latencies else None,
    )
