"""`top`: a live view of one node."""

import time
from contextlib import suppress
from typing import Annotated

from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.text import Text

from meshbroker.cli.client import Client, api
from meshbroker.cli.commands.remote import remote
from meshbroker.cli.options import VhostFilter, option
from meshbroker.cli.terminal import views
from meshbroker.cli.terminal.failures import Failure, Status
from meshbroker.cli.terminal.keyboard import keyboard
from meshbroker.cli.terminal.output import text
from meshbroker.cli.terminal.wording import counted, rate

_PATIENCE_S = 5.0
_QUEUE_FIGURES_WIDTH = 60
_QUEUE_FIELDS = (
    "name,vhost,federated,consumers,messages,messages_ready,messages_unacknowledged,messages_lent,"
    "messages_upstream,message_stats"
)


@remote
def top(
    client: Client,
    interval_s: Annotated[float, option("--interval SECONDS", "Between updates.", min=0.1, max=3600)] = 2,
    vhost: VhostFilter = None,
) -> None:
    """Watch a node's links and busiest queues, until q or Ctrl-C."""
    console = Console()
    if not console.is_terminal or console.is_dumb_terminal:
        raise Failure(
            "top needs a terminal; in a script, use status --json or queue list --json", Status.USAGE
        )
    client.timeout_s = _PATIENCE_S
    screen = _Screen(client, vhost)
    with (
        suppress(KeyboardInterrupt),
        keyboard() as wait_for_key,
        Live(screen, console=console, screen=True, auto_refresh=False) as live,
    ):
        live.refresh()
        while wait_for_key(interval_s) != b"q":
            screen.update()
            live.refresh()


class _Screen:
    def __init__(self, client: Client, vhost: str | None) -> None:
        self._client = client
        self._queues_path = f"{api('queues', vhost)}?columns={_QUEUE_FIELDS}"
        self._trouble = ""
        self._fetch()

    def update(self) -> None:
        """Outlasts a node's restart."""
        try:
            if self._trouble:
                self._client.find_node()
            self._fetch()
            self._trouble = ""
        except Failure as failure:
            self._trouble = str(failure)

    def _fetch(self) -> None:
        self._mesh, self._overview = self._client.mesh(), self._client.get(api("overview"))
        self._queues = sorted(self._client.get(self._queues_path), key=_busiest_first)
        self._fetched_at = time.strftime("%H:%M:%S")

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width, height = options.size
        widest = max(12, width - _QUEUE_FIGURES_WIDTH)
        if self._trouble:
            # Old figures would pass for present ones.
            yield text(f"No answer since {self._fetched_at}. Still trying; q quits.", "bold red")
            yield text(self._trouble)
            return
        headline = views.headline(self._mesh, self._overview)
        lines = views.spaced([headline, *views.neighbours(self._mesh, widest)])
        shown = self._queues[: max(0, height - len(lines) - 3)]
        if shown:
            lines += [Text(), *views.listing([*views.QUEUE_HEADINGS, ">IN/S", ">OUT/S"], shown, _row, widest)]
        lines = (lines + [Text()] * height)[: height - 1]
        count = f"{len(shown):,} of {counted(len(self._queues), 'queue')}"
        for line in [*lines, text(f"{self._fetched_at}  {count}, busiest first  q quits", "dim")]:
            line.truncate(width, overflow="ellipsis")
            yield line


def _busiest_first(queue: views.Item) -> tuple[float, int, str]:
    return -sum(_rates(queue)), -queue["messages"], queue["name"]


def _rates(queue: views.Item) -> list[float]:
    """Messages a second, in and out."""
    stats = queue.get("message_stats", {})
    return [float(stats.get(key, {}).get("rate", 0)) for key in ("publish_details", "deliver_get_details")]


def _row(queue: views.Item) -> list[str]:
    return [*views.queue_cells(queue), *map(rate, _rates(queue))]
