"""The tables that the listings, `status` and `top` share."""

from collections.abc import Callable, Sequence
from typing import Any

from rich.text import Text

from meshbroker.cli.terminal.output import table, text
from meshbroker.cli.terminal.wording import counted, duration, rate, size

Item = dict[str, Any]

_STATE_STYLES = {"up": "green", "stopped": "dim", "paused": "yellow", "silent": "yellow"}
_RARE_COUNTS = {
    "messages_dlx": "dead-letters-held",
    "messages_backing_off": "backing-off",
    "messages_held_for_group": "held-for-group",
    "messages_unmatched": "unmatched",
}


def listing(
    headings: Sequence[str],
    items: Sequence[Item],
    row: Callable[[Item], Sequence[Text | str]],
    widest: int | None = None,
) -> list[Text]:
    """The virtual host gets the second column, unless everything is in the default one."""
    rows = [list(row(item)) for item in items]
    if any(item["vhost"] != "/" for item in items):
        headings = [headings[0], "VHOST", *headings[1:]]
        for cells, item in zip(rows, items, strict=True):
            cells.insert(1, item["vhost"])
    return table(headings, rows, widest)


def by_name(items: Sequence[Item]) -> list[Item]:
    return sorted(items, key=lambda each: (each["vhost"], each["name"]))


def source(item: Item) -> str:
    """Where it is defined. The API says so only of what is not stored."""
    return str(item.get("source", "stored"))


def features(item: Item) -> str:
    flags = ("durable", "federated", "exclusive", "auto_delete", "internal")
    words = [flag.replace("_", "-") for flag in flags if item.get(flag)]
    words += [f"{key}={value}" for key, value in item["arguments"].items() if key != "x-federated"]
    if item.get("policy"):
        words.append(f"policy={item['policy']}")
    counts = [f"{word}={item[field]}" for field, word in _RARE_COUNTS.items() if item.get(field)]
    return " ".join(counts + words)


QUEUE_HEADINGS = ("QUEUE", ">READY", ">UNACKED", ">LENT", ">UPSTREAM", ">CONSUMERS")


def queue_cells(queue: Item) -> list[str]:
    return [
        queue["name"],
        f"{queue['messages_ready']:,}",
        f"{queue['messages_unacknowledged']:,}",
        f"{queue['messages_lent']:,}",
        f"{queue['messages_upstream']:,}" if queue["federated"] else "-",
        f"{queue['consumers']:,}",
    ]


def headline(mesh: Item, overview: Item) -> list[Text]:
    objects, messages = overview["object_totals"], overview["queue_totals"]
    uptime = duration(mesh["now"] - mesh["started_at"])
    totals = ", ".join(counted(objects[f"{noun}s"], noun) for noun in ("connection", "queue", "consumer"))
    depth = f"{messages['messages_ready']:,} ready, {messages['messages_unacknowledged']:,} unacked"
    return [
        Text.assemble(text(mesh["node"], "bold"), text(f": meshbroker {mesh['version']}, up {uptime}")),
        text(f"{totals}; {depth}"),
        *(text(f"alarm: {alarm}", "bold red") for alarm in mesh["alarms"]),
    ]


def state_of(neighbour: Item) -> str:
    """A route can be connected and still unable to move anything."""
    return "blocked" if neighbour.get("blocked") else str(neighbour["state"])


def neighbours(mesh: Item, widest: int | None = None) -> list[list[Text]]:
    """A block for each kind of neighbour that the node has. What is wrong with one gets a line below it."""

    def state(item: Item) -> list[Text | str]:
        since = duration(mesh["now"] - item["since"])
        word = state_of(item)
        return [item["name"], text(word, _STATE_STYLES.get(word, "red")), since]

    def saved(item: Item) -> str:
        return size(item["saved_bytes"]) if item.get("saved_bytes") else "-"

    def link(item: Item) -> list[Text | str]:
        trip = f"{item['round_trip_ms']:.0f} ms" if item["state"] == "up" else "-"
        figures = [str(item["priority"]), trip, f"{item['loans']:,}", rate(item["rate"])]
        return [*state(item), *figures, saved(item), f"{item['reconnects']:,}"]

    def borrower(item: Item) -> list[Text | str]:
        priority = "-" if item["priority"] is None else str(item["priority"])
        wanted = ", ".join(item["queues"][:3]) + (", ..." if len(item["queues"]) > 3 else "")
        return [*state(item), priority, f"{item['loans']:,}", rate(item["rate"]), saved(item), wanted]

    def route(item: Item) -> list[Text | str]:
        return [*state(item), item["direction"], f"{item['moved']:,}", rate(item["rate"])]

    def buffer(item: Item) -> list[Text | str]:
        word = "full" if item["full"] else "up" if item["connected"] else "away"
        figures = [f"{item['messages']:,}", size(item["bytes"]), f"{item['refused']:,}"]
        return [item["name"], text(word, _STATE_STYLES.get(word, "red")), *figures]

    kinds = {
        "links": (link, "UPSTREAM STATE >FOR >PRIORITY >RTT >LOANS >MSG/S >SAVED >RECONNECTS"),
        "borrowers": (borrower, "BORROWER STATE >FOR >PRIORITY >LOANS >MSG/S >SAVED WANTS"),
        "routes": (route, "ROUTE STATE >FOR DIRECTION >MOVED >MSG/S"),
        "buffers": (buffer, "BUFFER STATE >MESSAGES >SIZE >REFUSED"),
    }
    blocks = []
    for kind, (row, headings) in kinds.items():
        if mesh[kind]:
            heading, *lines = listing(headings.split(), mesh[kind], row, widest)
            blocks.append([heading])
            for line, item in zip(lines, mesh[kind], strict=True):
                blocks[-1] += [line, *(text(f"  {note}", "yellow") for note in _notes(item))]
    return blocks


def _notes(item: Item) -> list[str]:
    where = f" ({item['url']})" if "url" in item else ""
    notes = [item["reason"] + where] if item.get("reason") else []
    waits = item.get("waiting_for", [])
    notes += waits[:3]
    return notes + ([f"and {len(waits) - 3:,} more"] if len(waits) > 3 else [])


def spaced(blocks: Sequence[Sequence[Text]]) -> list[Text]:
    return [line for block in blocks for line in (Text(), *block)][1:]
