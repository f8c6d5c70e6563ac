"""What looks at the whole mesh: `status --mesh`, `queue list --mesh`, `holders` and `find`."""

import json
import time
from collections.abc import Iterable
from typing import Annotated

from rich.text import Text

from meshbroker.cli.client import Client, api
from meshbroker.cli.commands.remote import remote
from meshbroker.cli.options import QueueName, Vhost, option
from meshbroker.cli.terminal import views
from meshbroker.cli.terminal.failures import report
from meshbroker.cli.terminal.output import Result, hanging, table, text
from meshbroker.cli.terminal.views import Item
from meshbroker.cli.terminal.wording import counted, duration

WholeMesh = Annotated[bool, option("--mesh", "Every region, asked over the links.")]

_COUNTS = {
    ">READY": "messages_ready",
    ">UNACKED": "messages_unacknowledged",
    ">LENT": "messages_lent",
    ">BORROWED": "messages_borrowed",
    ">CONSUMERS": "consumers",
}
_STATE_STYLES = {"up": "green", "partial": "yellow", "foreign": "dim", "unlinked": "dim"}
_NEVER_ASKED = ("foreign", "unlinked")
_PROGRESS_EVERY_S = 2.0
_MOST_PER_REQUEST = 1000
_SHOWN_CHARACTERS = 60
_WIDEST_HOLDER = 48  # an AMQP 1.0 link's name can be far longer; an IPv6 address with its port fits


def _counts(figures: Item | None) -> list[str]:
    return ["?" if figures is None else f"{figures[field]:,}" for field in _COUNTS.values()]


def _gaps(answer: Item) -> list[Text]:
    """A line for each region that the answer leaves out, in whole or in part."""
    return [
        line
        for each in answer["regions"]
        if each["state"] != "up"
        for line in hanging(Text(), text(f"{each['name']} is {each['state']}: {each['reason']}", "yellow"))
    ]


def _missing(answer: Item) -> list[str]:
    """Those that the links lead to, and that should have answered."""
    fine = ("up", *_NEVER_ASKED)
    return [f"{each['name']} is {each['state']}" for each in answer["regions"] if each["state"] not in fine]


def _shown(*blocks: list[Text]) -> list[Text]:
    return views.spaced([block for block in blocks if block])


def draining(name: str, node: Item) -> list[Text]:
    """It is no problem, as an operator has asked for it."""
    retirement = node.get("retirement")
    if retirement and retirement["stage"] == "retired":
        return [text(f"{name} has retired to {retirement['to']}, and can be stopped", "yellow")]
    doing = f"retiring to {retirement['to']}" if retirement else "draining"
    return [text(f"{name} is {doing}: its consumers are not fed", "yellow")] if node.get("draining") else []


def verdict(problems: list[str]) -> list[Text]:
    summary = f"{counted(len(problems), 'problem')}: {'; '.join(problems)}"
    return hanging(Text(), text(summary, "bold red") if problems else text("no problems", "green"))


def mesh_status(client: Client) -> Result:
    answer = client.get(api("mesh", "regions"))
    own = client.mesh()  # only a node itself tells of its retirement
    problems = _missing(answer)
    problems += [
        f"at {each['name']}, {problem}" for each in answer["regions"] for problem in each["problems"]
    ]

    def row(region: Item) -> list[Text | str]:
        totals, links = region["totals"], region["links"]
        state = text(region["state"], _STATE_STYLES.get(region["state"], "red"))
        if totals is None:
            return [region["name"], state, "?", "?", "?", "?", *_counts(None), ""]
        up = f"{sum(each['state'] == 'up' for each in links)}/{len(links)}"
        if not links and region["state"] == "partial":  # only an observer is told of them
            up = "?"
        about = [region["version"] or "?", duration(region["uptime_s"] or 0), up, f"{totals['queues']:,}"]
        return [region["name"], state, *about, *_counts(totals), ", ".join(region["via"])]

    def lines() -> list[Text]:
        headings = ["REGION", "STATE", "VERSION", ">UP", ">LINKS", ">QUEUES", *_COUNTS, "VIA"]
        total: list[Text | str] = [_total_label(answer), "", "", "", "", "", *_counts(answer["totals"]), ""]
        rows = [*map(row, answer["regions"]), total]
        nodes = {each["name"]: each for each in answer["regions"]} | {own["node"]: own}
        notes = [line for name, each in nodes.items() for line in draining(name, each)]
        return _shown(table(headings, rows), notes + _gaps(answer), verdict(problems))

    return Result(answer | {"problems": problems}, lines, has_problem=bool(problems))


def _total_label(answer: Item) -> str:
    return "(total)" if answer["complete"] else "(at least)"


def mesh_queues(client: Client, vhost: str | None) -> Result:
    answer = client.get(api("mesh", "queues", vhost))
    lacking = [each["name"] for each in answer["regions"] if each["state"] != "up"]

    def parts(queue: Item) -> Iterable[tuple[str, Item | None]]:
        told = {each["region"] for each in queue["regions"]}
        silent = [name for name in lacking if name not in told]
        yield from ((each["region"], each) for each in queue["regions"])
        yield from ((name, None) for name in silent)
        if len(queue["regions"]) + len(silent) > 1:
            yield _total_label(answer), queue

    def lines() -> list[Text]:
        items = [queue | {"part": part} for queue in answer["queues"] for part in parts(queue)]
        listed = views.listing(
            ["QUEUE", "REGION", *_COUNTS],
            items,
            lambda item: [item["name"], item["part"][0], *_counts(item["part"][1])],
        )
        return _shown(listed, _gaps(answer))

    return Result(answer, lines, has_problem=bool(_missing(answer)))


@remote
def holders(client: Client, queue: QueueName, vhost: Vhost = "/") -> Result:
    """Show who has a queue's unacked messages, in every region, and for how long.

    Exits with 6 if a region gives no answer.
    """
    answer = client.get(api("queues", vhost, queue, "holders"))

    def holder(each: Item) -> list[str]:
        who = each["consumer_tag"] or f"({each['kind']})"
        oldest = "-" if each["oldest_s"] is None else duration(each["oldest_s"])
        about = [each[field] or "-" for field in ("user", "peer", "connection_name")]
        return [each["region"], who, f"{each['messages']:,}", f"{each['borrowed']:,}", oldest, *about]

    def loan(each: Item) -> list[str]:
        link = "up" if each["connected"] else "cut"
        return [each["home"], each["region"], f"{each['messages']:,}", duration(each["oldest_s"]), link]

    def lines() -> list[Text]:
        headings = ["REGION", "HOLDER", ">UNACKED", ">BORROWED", ">OLDEST", "USER", "FROM", "CONNECTION"]
        nobody = f"no consumer holds a message of queue {queue!r}"
        nobody += "" if answer["complete"] else ", in the regions that answered"
        rows = list(map(holder, answer["holders"]))
        held = table(headings, rows, _WIDEST_HOLDER) if rows else [text(nobody)]
        lent = table(["HOME", "LENT TO", ">MESSAGES", ">OLDEST", "LINK"], map(loan, answer["loans"]))
        return _shown(held, lent if answer["loans"] else [], _gaps(answer))

    return Result(answer, lines, has_problem=bool(_missing(answer)))


@remote
def find(
    client: Client,
    queue: QueueName,
    where: Annotated[str, option("--where SELECTOR", 'Such as "order = 4711". Default: every message.')] = "",
    mesh: WholeMesh = False,
    limit: Annotated[int, option("--limit -n N", "Stop at so many. Default: 100.", min=1, max=100_000)] = 100,
    vhost: Vhost = "/",
) -> Result:
    """Search a queue's ready, delayed, unacked and lent messages. It changes nothing.

    Exits with 8 if none matches, and with 6 if some could not be searched.
    """
    found: dict[str, Item] = {}  # a delayed one may be seen twice, as it is sorted
    body: Item = {"where": where, "mesh": mesh}
    due = time.monotonic() + _PROGRESS_EVERY_S
    while True:
        body["limit"] = min(limit - len(found), _MOST_PER_REQUEST)
        answer = client.post(api("queues", vhost, queue, "find"), body)
        found |= {each["id"]: each for each in answer.pop("messages")}
        body["cursor"] = answer.pop("cursor")
        if body["cursor"] is None or len(found) >= limit:
            break
        if time.monotonic() > due:
            due = time.monotonic() + _PROGRESS_EVERY_S
            report(f"searched {counted(answer['scanned'], 'message')}, and found {len(found):,} so far")
    answer |= {"messages": list(found.values()), "more": body["cursor"] is not None}
    lacking = bool(_missing(answer)) or any(each["withheld"] for each in answer["regions"])
    return Result(answer, lambda: _found_lines(answer), has_problem=lacking, is_empty=not found)


def _found_lines(answer: Item) -> list[Text]:
    def row(each: Item) -> list[str]:
        state = each["state"].replace("_", " ")
        if each["held_by"] is not None and each["state"] == "lent":
            state += f" to {each['held_by']}"
        if each["held_s"] is not None:
            state += f" for {duration(each['held_s'])}"
        if each["due_in_s"] is not None:
            state += f", due in {duration(each['due_in_s'])}"
        headers = json.dumps(each["properties"].get("headers", {}), ensure_ascii=False)
        body = each["payload"] if each["payload_encoding"] == "string" else "(binary)"
        return [
            each["region"],
            state,
            each["routing_key"],
            f"{each['payload_bytes']:,}",
            _cut(headers),
            _cut(body),
        ]

    messages = answer["messages"]
    headings = ["HOME", "STATE", "KEY", ">BYTES", "HEADERS", "BODY"]
    count = f"found {len(messages):,} in {counted(answer['scanned'], 'message')}"
    notes = [text(count + ("; there may be more past --limit" if answer["more"] else ""))]
    notes += [
        text(
            f"{counted(each['withheld'], 'message')} at {each['name']} could not be searched from here, "
            "as lend_to or a plug-in exchange decides where they go",
            "yellow",
        )
        for each in answer["regions"]
        if each["withheld"]
    ]
    return _shown(table(headings, map(row, messages)) if messages else [], notes + _gaps(answer))


def _cut(value: str) -> str:
    return value if len(value) <= _SHOWN_CHARACTERS else value[: _SHOWN_CHARACTERS - 3] + "..."
