"""What a valid file seems to lack for other nodes to borrow. Only their files could tell for certain."""

import json
import re
from collections.abc import Iterator

from meshbroker.config.settings import Settings, UserSettings
from meshbroker.config.topology import ExchangeSettings, QueueSettings

_NAMED_FOR_LINKS = re.compile(r"link-(?P<node>.+)|(.+[-_.])?link")


def link_hints(settings: Settings) -> Iterator[str]:
    borrowers = [user for user in settings.users if "link" in user.tags or _seems_a_link(user, settings)]
    neighbours = {upstream.name for upstream in settings.upstreams}
    for user in borrowers:
        named = _NAMED_FOR_LINKS.fullmatch(user.name)
        node = user.name if user.name in neighbours else (named and named["node"]) or "NAME"
        nodes = f"nodes = [{json.dumps(node, ensure_ascii=False)}]"
        if "link" not in user.tags:
            tags = f"tags = {json.dumps([*user.tags, 'link'])}"
            keys = tags if node == user.name else f"{tags} and {nodes}"
            yield f"user {user.name!r} may open no link; if a node borrows with it, set {keys}"
        elif not user.nodes and node != user.name and (named or neighbours):
            yield f"user {user.name!r} vouches only for a node of that name; for another, set {nodes}"
    if settings.users and neighbours and not borrowers:
        yield (
            "no user may open a link, so no node can borrow from this one; "
            'if one should, give its user tags = ["link"] and nodes = ["NAME"]'
        )
    for vhost in sorted({grant.vhost for user in borrowers for grant in user.grants}):
        if not _federates_something(settings, vhost):
            yield (
                f"this file federates nothing in vhost {vhost!r}, so links get only what is declared here "
                "with x-federated; to lend more, set federated = true on a queue, an exchange or a policy"
            )
        elif names := _undecided_exchanges(settings, vhost):
            yield (
                f"this file federates no exchange in vhost {vhost!r}, so links get no copies from "
                f"{names[0]!r}; set federated = true on each exchange that they should have, or else false"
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


def _undecided_exchanges(settings: Settings, vhost: str) -> list[str]:
    """Those that it declares, unless it says of some exchange whether it is federated."""
    declared = [each for each in settings.exchanges if each.vhost == vhost and not each.internal]
    policies = [each for each in settings.policies if each.vhost == vhost and each.apply_to != "queues"]
    decided = (
        any(each.federated is not None or "x-federated" in each.arguments for each in declared)
        or any(each.federated is not None for each in policies)
        or any(each.exchanges for each in settings.upstreams if each.vhost == vhost)
    )
    return [] if decided else [each.name for each in declared]
