"""What entries that were written for every node, or for every virtual host, mean for this one."""

from dataclasses import replace
from fnmatch import fnmatchcase
from glob import escape

from meshbroker.config.errors import BadValue
from meshbroker.config.remotes import THIS_NODE, UpstreamSettings
from meshbroker.config.settings import Settings
from meshbroker.config.users import EVERY_VHOST, UserSettings

MOST_LINKS = 10_000


def links_of(
    upstreams: tuple[UpstreamSettings, ...], settings: Settings
) -> list[tuple[int, UpstreamSettings]]:
    """One upstream for each link that this node opens, after the index of the entry that it comes from."""
    node, origins = settings.node.name, settings.origins
    entries = [
        (index, _for_node(each, node))
        for index, each in enumerate(upstreams)
        if each.name != node or origins.find(f"upstreams[{index}]")[0] == origins.source
    ]
    singled_out = {(each.vhost, each.name) for _, each in entries if each.vhosts is None}
    links: list[tuple[int, UpstreamSettings]] = []
    for index, entry in entries:
        if entry.vhosts is None:
            links.append((index, entry))
            continue
        key = f"upstreams[{index}].vhosts"
        for vhost in _picked(entry.vhosts, [each.name for each in settings.vhosts], key):
            if (vhost, entry.name) not in singled_out:
                urls = tuple(replace(url, vhost=vhost) for url in entry.url)
                links.append((index, replace(entry, vhost=vhost, vhosts=None, url=urls)))
        if len(links) > MOST_LINKS:
            raise BadValue(f"makes more than {MOST_LINKS} links in all; name fewer virtual hosts", key=key)
    return links


def in_each_vhost(user: UserSettings, settings: Settings) -> UserSettings:
    """A virtual host that is really called * keeps its name, so that no user gains the others by it."""
    grants = {each.vhost: each for each in user.grants}
    declared = [each.name for each in settings.vhosts]
    if EVERY_VHOST not in grants or EVERY_VHOST in declared:
        return user
    permissions = tuple(replace(grants.get(name, grants[EVERY_VHOST]), vhost=name) for name in declared)
    return replace(user, vhost=None, configure=None, write=None, read=None, permissions=permissions)


def _for_node(entry: UpstreamSettings, node: str) -> UpstreamSettings:
    priorities = (value for pattern, value in (entry.priority_for or {}).items() if _fits(node, pattern))
    return replace(
        entry,
        url=tuple(replace(url, user=url.user.replace(THIS_NODE, node)) for url in entry.url),
        priority=next(priorities, entry.priority),
        priority_for=None,
    )


def _picked(patterns: tuple[str, ...], declared: list[str], key: str) -> list[str]:
    for index, pattern in enumerate(patterns):
        if "*" not in pattern and pattern not in declared:
            raise BadValue(
                f"is {pattern!r}, which is not declared; add a [[vhosts]] with that name",
                key=f"{key}[{index}]",
            )
    return [name for name in declared if any(_fits(name, pattern) for pattern in patterns)]


def _fits(name: str, pattern: str) -> bool:
    """Only * is special."""
    return fnmatchcase(name, "*".join(map(escape, pattern.split("*"))))
