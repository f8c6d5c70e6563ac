"""What other brokers need to go on federating from this one. An export holds only traces of them."""

import re
from collections import defaultdict

from meshbroker.auth.access import WRITE, Access
from meshbroker.cli.importing.draft import Draft, label
from meshbroker.cli.importing.export import Export, Table
from meshbroker.cli.importing.topology import PLUGIN_PREFIX
from meshbroker.config.addresses import Url
from meshbroker.config.users import PermissionSettings


def add_link_tags(export: Export, draft: Draft) -> None:
    """Brokers that federate both ways mostly share a login, so an upstream's user is taken for its link's."""
    neighbours: dict[str, set[str]] = {user.name: set() for user in export.users if "link" in user.tags}
    for upstream in draft.items["upstreams"]:
        urls = upstream["url"]
        for url in urls if isinstance(urls, list) else [urls]:
            neighbours.setdefault(Url.parse(url).user, set()).add(upstream["name"])
    for user in draft.items["users"]:
        if user["name"] not in neighbours or "link" in user.get("tags", ()):
            continue
        what, nodes = label("user", user["name"]), sorted(neighbours[user["name"]])
        if _writes_to_every_queue(user):
            user["tags"] = [*user.get("tags", ()), "link"]
            draft.note(what, f"it has the tag link, so that {' and '.join(nodes) or 'nodes'} can borrow")
        else:
            draft.note(what, "if a node is to borrow with this login, add the tag link and set nodes")


def _writes_to_every_queue(user: Table) -> bool:
    """A link's replies can reach any queue, and a guess must not give a user more than it had."""
    grants = [PermissionSettings(**grant) for grant in user.get("permissions", ())]
    return bool(grants) and all(Access(user["name"], grant).allows(WRITE, "") for grant in grants)


def add_copied_exchanges(export: Export, draft: Draft) -> None:
    """Federate the exchanges that a downstream's plugin is bound to."""
    copied: dict[str, set[str]] = defaultdict(set)
    for binding in export.bindings:
        if binding.destination.startswith(PLUGIN_PREFIX) and not binding.source.startswith(PLUGIN_PREFIX):
            copied[binding.vhost] |= {binding.source} - {""}
    for vhost, exchanges in copied.items():
        if not exchanges:
            continue
        name = draft.unused("policies", vhost, "copied-downstream")
        pattern = f"^({'|'.join(map(re.escape, sorted(exchanges)))})$"
        item = {"name": name, "vhost": vhost, "pattern": pattern, "apply_to": "exchanges", "federated": True}
        what = label("policy", name, vhost)
        if draft.add("policies", what, item):
            draft.note(what, "it is new, and federates the exchanges that other brokers copy from this one")
