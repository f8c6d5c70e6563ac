"""One run: declare, load, tidy up."""

import os
import select
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from meshbroker.bench.clients import Publisher, Receiver
from meshbroker.bench.line import C, Line
from meshbroker.bench.workload import STAMP_BYTES, BenchError, Outcome, Workload
from meshbroker.config.addresses import Url
from meshbroker.config.os_errors import in_words
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.values import properties as props
from meshbroker.wire.values.scalars import short_string
from meshbroker.wire.values.tables import Table

_WRITE_BYTES = 16 << 10  # messages share a write up to about this size
_PROGRESS_EVERY_S = 0.2
_HOUR_MS = 3_600_000


def run(workload: Workload, to: Url, source: Url, progress: Callable[[int], None]) -> Outcome:
    """Publish at `to` and consume at `source`. `progress` gets the count of finished messages."""
    filler = os.urandom(workload.size - STAMP_BYTES)
    queue = workload.queue or f"meshbroker-bench.{os.urandom(4).hex()}"
    with ExitStack() as stack:

        def connect(url: Url, client: C) -> Line[C]:
            try:
                line = Line(url, client, workload.stall_s)
            except (OSError, UnicodeError) as error:
                raise BenchError(f"cannot reach {url}: {in_words(error)}") from None
            stack.enter_context(line.socket)
            line.open()
            _declare(line, workload, queue, federated=to != source)
            return line

        try:
            out = connect(to, Publisher(workload.count))
            back = None if workload.publish_only else connect(source, Receiver(workload.count, filler))
            _prepare(out, back, workload, queue, filler)
            outcome = _load(out, back, workload, progress)
            if back is not None and not outcome.missing:
                back.call(m.BasicCancel(consumer_tag="bench"), m.BasicCancelOk)
            lines: list[Line[Any]] = [out] if back is None else [back, out]
            for line in lines if not outcome.missing else []:
                if workload.queue is None:
                    line.call(m.QueueDelete(queue=queue), m.QueueDeleteOk)
                line.call(m.ConnectionClose(code=200, text="done"), m.ConnectionCloseOk, 0)
        except OSError as error:
            raise BenchError(f"the connection failed: {in_words(error)}") from None
    return outcome


def _declare(line: Line[C], workload: Workload, queue: str, federated: bool) -> None:
    arguments: Table = {}
    if workload.queue is None:
        arguments["x-expires"] = _HOUR_MS  # in case the run is interrupted
        if federated:
            arguments["x-federated"] = True
    if workload.quorum:
        arguments["x-queue-type"] = "quorum"
    if workload.features:
        arguments |= {"x-message-ttl": _HOUR_MS, "x-dead-letter-exchange": "amq.fanout"}
    declared = line.call(m.QueueDeclare(queue=queue, durable=True, arguments=arguments), m.QueueDeclareOk)
    if declared.messages or declared.consumers:
        raise BenchError(f"queue {queue!r} has messages or consumers; name one that is not in use")


def _prepare(
    out: Line[Publisher], back: Line[Receiver] | None, workload: Workload, queue: str, filler: bytes
) -> None:
    properties = props.replace(b"\0\0", props.CONTENT_TYPE, short_string("application/octet-stream"))
    properties = props.replace(properties, props.DELIVERY_MODE, b"\2" if workload.persistent else b"\1")
    publish = m.BasicPublish(exchange="", routing_key=queue)
    if workload.features:
        prefix = f"bench-{os.urandom(4).hex()}"
        bind = m.QueueBind(queue=queue, exchange="amq.topic", routing_key=f"{prefix}.*.#", arguments={})
        out.call(bind, m.QueueBindOk)
        publish = m.BasicPublish(exchange="amq.topic", routing_key=f"{prefix}.eu.order.created")
        properties = props.with_headers(properties, {"tenant": "example", "attempt": 1, "trace": "0" * 32})
    out.client.prepare(publish, properties, filler)
    if workload.confirms:
        out.call(m.ConfirmSelect(), m.ConfirmSelectOk)
    if back is not None:
        back.call(m.BasicQos(prefetch=workload.prefetch), m.BasicQosOk)
        back.call(m.BasicConsume(queue=queue, consumer_tag="bench", arguments={}), m.BasicConsumeOk)


def _load(
    out: Line[Publisher], back: Line[Receiver] | None, workload: Workload, progress: Callable[[int], None]
) -> Outcome:
    publisher = out.client
    receiver = Receiver(0, b"") if back is None else back.client
    lines: list[Line[Any]] = [out] if back is None else [out, back]
    by_socket = {line.socket: line for line in lines}
    per_write = max(1, _WRITE_BYTES // workload.size)
    began = moved_at = shown_at = time.monotonic()
    finished = 0
    while finished < workload.count or out.backed_up:
        room = min(per_write, workload.count - publisher.sent)
        if workload.confirms:
            room = min(room, workload.confirms - publisher.sent + publisher.confirmed + publisher.nacked)
        if workload.in_flight and back is not None:
            room = min(room, workload.in_flight - publisher.sent + receiver.received + publisher.nacked)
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
        done = publisher.confirmed + publisher.nacked if workload.confirms else publisher.sent
        if back is not None:
            done = min(done, receiver.received + receiver.damaged + publisher.nacked)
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
    latencies = sorted(receiver.latencies_us) or [0]
    return Outcome(
        per_second=round(finished / seconds),
        seconds=round(seconds, 3),
        sent=publisher.sent,
        confirmed=publisher.confirmed,
        nacked=publisher.nacked,
        received=receiver.received,
        missing=workload.count - finished,
        duplicated=receiver.duplicated,
        damaged=receiver.damaged,
        reordered=receiver.reordered,
        median_ms=latencies[len(latencies) // 2] / 1000,
        p99_ms=latencies[len(latencies) * 99 // 100] / 1000,
    )
