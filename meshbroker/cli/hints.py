"""What a valid file seems to lack for other nodes to borrow. The store, if it can be read, knows who did."""

import json
import re
from collections.abc import Iterator

from meshbroker.broker.base.policies import Policies
from meshbroker.broker.routing.routers import RABBIT_FEDERATION_TYPE
from meshbroker.broker.storage import definitions
from meshbroker.config.settings import Settings
from meshbroker.config.topology import ExchangeSettings, QueueSettings
from meshbroker.config.users import UserSettings
from meshbroker.federation.consent import HOW_TO_FEDERATE, Selection
from meshbroker.federation.exchanges.buffer import BUFFER_KIND, TAP_KIND
from meshbroker.federation.protocol.interests import decode_interest
from meshbroker.store.rows import UNFINISHED
from meshbroker.store.sqlite import definitions_at_rest

_NAMED_FOR_LINKS = re.compile(r"link-(?P<node>.+)|(.+[-_.])?link")
_MOST_NAMED = 10


class _Stored:
    """Who has been taking copies, also from exchanges that clients declared and the file does not name."""

    def __init__(self, settings: Settings) -> None:
        found = None if settings.node.store else definitions_at_rest(settings.node.data_dir)
        self.unknown = found is None
        rows = [definitions.read(*each) for each in (found or {}).items() if each[0] != UNFINISHED]
        buffers = {(row["vhost"], row["name"]): row for row in rows if row["kind"] == BUFFER_KIND}
        self.exchanges = {(row["vhost"], row["name"]): row for row in rows if row["kind"] == "exchange"}
        self.node_by_user: dict[str, str] = {row["user"]: row["borrower"] for row in buffers.values()}
        self.takers: set[tuple[str, str, str]] = set()  # vhost, exchange, and node or "" for the plugin
        plugins = {key for key, row in self.exchanges.items() if row["type"] == RABBIT_FEDERATION_TYPE}
        for row in rows:
            if row["kind"] == TAP_KIND:
                node = buffers[row["vhost"], row["name"]]["borrower"]
                self.takers.add((row["vhost"], decode_interest(row["interest"]).exchange, node))
            elif row["kind"] == "binding" and (row["vhost"], row.get("exchange")) in plugins:
                self.takers.add((row["vhost"], row["source"], ""))


def link_hints(settings: Settings) -> Iterator[str]:
    if not settings.users:
        return
    stored = _Stored(settings)
    borrowers = [
        user
        for user in settings.users
        if "link" in user.tags or user.name in stored.node_by_user or _seems_a_link(user, settings)
    ]
    neighbours = {upstream.name for upstream in settings.upstreams}
    for user in borrowers:
        named = _NAMED_FOR_LINKS.fullmatch(user.name)
        node = user.name if user.name in neighbours else (named and named["node"]) or "NAME"
        node = stored.node_by_user.get(user.name, node)
        nodes = f"nodes = [{json.dumps(node, ensure_ascii=False)}]"
        if "link" not in user.tags:
            tags = f"tags = {json.dumps([*user.tags, 'link'])}"
            keys = tags if node == user.name else f"{tags} and {nodes}"
            yield f"user {user.name!r} may open no link; if a node borrows with it, set {keys}"
        elif not user.nodes and node != user.name and (named or neighbours):
            yield f"user {user.name!r} vouches only for a node of that name; for another, set {nodes}"
    if not borrowers and (neighbours or settings.queues or settings.exchanges or stored.unknown):
        yield 'no user may open a link; if a node borrows here, set tags = ["link"], and federated = true'
    cut_off = sorted(each for each in stored.takers if _is_undecided(settings, stored, *each))
    for vhost, exchange, node in cut_off:
        taker = node or "RabbitMQ's federation plugin"
        yield f"{taker} will get no copies from exchange {exchange!r} in vhost {vhost!r}; {HOW_TO_FEDERATE}"
    for vhost in sorted({grant.vhost for user in borrowers for grant in user.grants}):
        told = [exchange for its_vhost, exchange, _ in cut_off if its_vhost == vhost]
        names = [
            repr(each.name)
            for each in settings.exchanges
            if each.vhost == vhost
            and each.name not in told
            and _is_undecided(settings, stored, vhost, each.name)
        ]
        if names:
            more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            yield (
                f"links in vhost {vhost!r} get no copies from {', '.join(names[:_MOST_NAMED])}{more}; "
                "set federated = true on each exchange that they should have, or else false"
            )
        elif not told and not _federates_something(settings, vhost):
            yield (
                f"this file federates nothing in vhost {vhost!r}, so links get only what is declared here "
                "with x-federated; to lend more, set federated = true on a queue, an exchange or a policy"
            )


def _seems_a_link(user: UserSettings, settings: Settings) -> bool:
    """By its name, or as this node logs in under that name at an upstream."""
    return _NAMED_FOR_LINKS.fullmatch(user.name) is not None or any(
        user.name in (upstream.name, *(url.user for url in upstream.url)) for upstream in settings.upstreams
    )


def _federates_something(settings: Settings, vhost: str) -> bool:
    declared: list[QueueSettings | ExchangeSettings] = [*settings.queues, *settings.exchanges]
    declared = [each for each in declared if each.vhost == vhost]
    return (
        any(each.federated or (each.arguments or {}).get("x-federated") for each in declared)
        or any(each.federated for each in settings.policies if each.vhost == vhost)
        or any(each.queues or each.exchanges for each in settings.upstreams if each.vhost == vhost)
    )


def _is_undecided(settings: Settings, stored: _Stored, vhost: str, exchange: str, node: str = "") -> bool:
    """Whether nothing says if its copies may go to that node, or to any for ""."""
    row = stored.exchanges.get((vhost, exchange), {})
    by_entry, internal, arguments = None, row.get("internal"), row.get("arguments", {})
    for each in settings.exchanges:
        if (each.vhost, each.name) == (vhost, exchange):
            by_entry, internal, arguments = each.federated, each.internal, each.arguments
    policies = Policies(settings, vhost)
    policies.admit_stored("exchange", exchange)
    said = policies.federated(
        "exchange", exchange, arguments, policies.federated_by_policy("exchange", exchange)
    )
    if internal or by_entry is not None or said is not None:
        return False
    return not any(
        Selection(each).picks("exchange", exchange)
        for each in settings.upstreams
        if each.vhost == vhost and node in ("", each.name)
    )
