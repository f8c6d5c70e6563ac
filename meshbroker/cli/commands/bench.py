"""`meshbroker bench`."""

from dataclasses import asdict
from typing import Annotated

from meshbroker.bench.workload import STAMP_BYTES, BenchError, Outcome, Workload
from meshbroker.cli.options import AsJson, argument, option
from meshbroker.cli.terminal.failures import Failure, Status
from meshbroker.cli.terminal.output import Result
from meshbroker.config.addresses import Url
from meshbroker.config.errors import BadValue


def bench(
    url: Annotated[str, argument("URL", "The broker to publish at, as an AMQP URL.")],
    other: Annotated[str | None, argument("[URL]", "Consume here instead, to cross a link.")] = None,
    count: Annotated[int, option("--count -n N", "Messages.", min=1, max=100_000_000)] = Workload.count,
    size: Annotated[
        int, option("--size -s N", "Bytes in a body.", min=STAMP_BYTES, max=512 << 20)
    ] = Workload.size,
    orders: Annotated[bool, option("--orders", "Send orders in JSON, not random bytes.")] = False,
    persistent: Annotated[bool, option("--persistent -d", "Delivery mode 2.")] = False,
    confirms: Annotated[int, option("--confirms -w N", "Use confirms, with at most N awaited.", min=0)] = 0,
    in_flight: Annotated[int, option("--in-flight -i N", "At most N sent and not yet received.", min=0)] = 0,
    prefetch: Annotated[
        int, option("--prefetch -f N", "The consumer's.", min=0, max=65535)
    ] = Workload.prefetch,
    quorum: Annotated[bool, option("--quorum -Q", "Declare a quorum queue.")] = False,
    features: Annotated[
        bool, option("--features", "Use a topic exchange, headers, a TTL and dead-lettering.")
    ] = False,
    queue: Annotated[str | None, option("--queue -q NAME", "Use and keep this queue.")] = None,
    publish_only: Annotated[bool, option("--publish-only", "Start no consumer.")] = False,
    consume_only: Annotated[
        bool, option("--consume-only", "Read back what --publish-only left in the --queue.")
    ] = False,
    stall: Annotated[
        float, option("--stall SECONDS", "Give up after this long a halt.", min=0.1)
    ] = Workload.stall_s,
    protocol: Annotated[str, option("--protocol VERSION", "Of AMQP: 0-9-1 or 1.0.")] = Workload.protocol,
    as_json: AsJson = False,
) -> None:
    """Load a node or another broker, and check every message."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from meshbroker.bench.run import run

    if queue is not None and not 0 < len(queue.encode(errors="surrogateescape")) <= 255:
        raise Failure("--queue takes a name of 1 to 255 bytes", Status.USAGE)
    if protocol not in ("0-9-1", "1.0"):
        raise Failure("--protocol takes 0-9-1 or 1.0", Status.USAGE)
    if consume_only and (queue is None or publish_only):
        raise Failure("--consume-only needs --queue, and cannot go with --publish-only", Status.USAGE)
    workload = Workload(
        count,
        size,
        persistent,
        confirms,
        in_flight,
        prefetch,
        quorum,
        features,
        queue,
        publish_only,
        stall,
        protocol,
        orders,
        consume_only,
    )
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    try:
        to, source = Url.parse(url), Url.parse(other or url)
        with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
            task = bar.add_task("messages", total=count)
            outcome = run(workload, to, source, lambda finished: bar.update(task, completed=finished))
    except BadValue as error:
        raise Failure(f"the URL {error.problem}", Status.USAGE) from None
    except BenchError as error:
        raise Failure(str(error)) from None
    Result(asdict(outcome), _in_words(outcome)).show(as_json)
    if outcome.faults:
        raise Failure(f"of {count} messages: {', '.join(outcome.faults)}", Status.PROBLEM)


def _in_words(outcome: Outcome) -> str:
    count = outcome.sent or outcome.received
    words = f"{outcome.per_second:,} messages a second ({count:,} in {outcome.seconds:.2f} s)"
    if outcome.median_ms is not None:
        timed = "latency" if outcome.received else "confirms"
        words += f"; {timed} p50 {outcome.median_ms:.2f} ms, p99 {outcome.p99_ms:.2f} ms"
    if outcome.received:
        words += f"; {outcome.received:,} checked, {outcome.reordered:,} out of order"
    return words
