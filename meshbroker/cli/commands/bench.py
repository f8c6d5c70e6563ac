"""`meshbroker bench`."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from meshbroker.bench.workload import STAMP_BYTES, BenchError, Outcome, Workload
from meshbroker.cli.commands.options import AsJson
from meshbroker.cli.terminal.failures import Failure, Status
from meshbroker.cli.terminal.output import done
from meshbroker.config.addresses import Url
from meshbroker.config.errors import BadValue


def _number(name: str, short: str, help: str, least: int, most: int | None = None) -> Any:
    return typer.Option(name, short, metavar="N", help=help, min=least, max=most)


def bench(
    url: Annotated[str, typer.Argument(metavar="URL", help="The broker to publish at, as an AMQP URL.")],
    other: Annotated[
        str | None, typer.Argument(metavar="[URL]", help="Consume here instead, to cross a link.")
    ] = None,
    count: Annotated[int, _number("--count", "-n", "Messages.", 1, 100_000_000)] = Workload.count,
    size: Annotated[int, _number("--size", "-s", "Bytes in a body.", STAMP_BYTES, 512 << 20)] = Workload.size,
    persistent: Annotated[bool, typer.Option("--persistent", "-d", help="Delivery mode 2.")] = False,
    confirms: Annotated[int, _number("--confirms", "-w", "Use confirms, with at most N awaited.", 0)] = 0,
    in_flight: Annotated[int, _number("--in-flight", "-i", "At most N sent and not yet received.", 0)] = 0,
    prefetch: Annotated[int, _number("--prefetch", "-f", "The consumer's.", 0, 65535)] = Workload.prefetch,
    quorum: Annotated[bool, typer.Option("--quorum", "-Q", help="Declare a quorum queue.")] = False,
    features: Annotated[
        bool, typer.Option("--features", help="Use a topic exchange, headers, a TTL and dead-lettering.")
    ] = False,
    queue: Annotated[
        str | None, typer.Option("--queue", "-q", metavar="NAME", help="Use and keep this empty queue.")
    ] = None,
    publish_only: Annotated[bool, typer.Option("--publish-only", help="Start no consumer.")] = False,
    stall: Annotated[
        float, typer.Option("--stall", metavar="SECONDS", min=0.1, help="Give up after this long a halt.")
    ] = Workload.stall_s,
    as_json: AsJson = False,
) -> None:
    """Load any AMQP 0-9-1 broker, and check every message."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from meshbroker.bench.run import run

    if queue is not None and not 0 < len(queue.encode(errors="surrogateescape")) <= 255:
        raise Failure("--queue takes a name of 1 to 255 bytes", Status.USAGE)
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
        not publish_only,
        stall,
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
    done(_in_words(outcome), asdict(outcome), as_json)
    if outcome.faults:
        raise Failure(f"of {count} messages: {', '.join(outcome.faults)}", Status.PROBLEM)


def _in_words(outcome: Outcome) -> str:
    words = f"{outcome.per_second:,} messages a second ({outcome.sent:,} in {outcome.seconds:.2f} s)"
    if outcome.received:
        words += f"; latency {outcome.median_ms:.2f} ms, 99% within {outcome.p99_ms:.2f} ms"
        words += f"; {outcome.received:,} checked, {outcome.reordered:,} out of order"
    return words
