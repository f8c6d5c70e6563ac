"""What entries that were written for every node, or for every virtual host, mean for this one."""

from dataclasses import replace
from fnmatch import fnmatchcase
from glob import escape

from meshbroker.config.errors import BadValue
from meshbroker.config.remotes import THIS_NODE, UpstreamSettings
from meshbroker.config.settings import Settings
from meshbroker.config.users import EVERY_VHOST, PermissionSettings, UserSettings

MOST_LINKS = 10_000
GUEST = "guest"


def links_of(
    upstreams: tuple[UpstreamSettings, ...], settings: Settings
) -> list[tuple[int, UpstreamSettings]]:
    """One upstream for each link that this node opens, after the index of the entry that it comes from."""
    entries = _own_entries(upstreams, settings)
    singled_out = {(each.vhost, each.name) for _, each in entries if each.vhosts is None}
    links: list[tuple[int, UpstreamSettings]] = []
    for index, entry in entries:
        if entry.vhosts is None:
            links.append((index, entry))
            continue
        key = f"upstreams[{index}].vhosts"
        for vhost in _picked(entry.vhosts, [each.name for each in settings.vhosts], key):
            if (vhost, entry.name) not in singled_out:
                links.append((index, _in_vhost(entry, vhost)))
        if len(links) > MOST_LINKS:
            raise BadValue(f"makes more than {MOST_LINKS} links in all; name fewer virtual hosts", key=key)
    return links


def shared_upstreams(
    upstreams: tuple[UpstreamSettings, ...], settings: Settings
) -> tuple[UpstreamSettings, ...]:
    entries = _own_entries(upstreams, settings)
    return tuple(each for _, each in entries if any("*" in pattern for pattern in each.vhosts or ()))


def links_in(vhosts: list[str], file: Settings) -> list[UpstreamSettings]:
    """For virtual hosts that the file does not declare."""
    links = [
        _in_vhost(entry, vhost)
        for entry in file.shared_upstreams
        for vhost in vhosts
        if any(_fits(vhost, pattern) for pattern in entry.vhosts or ())
    ]
    if len(links) + len(file.upstreams) > MOST_LINKS:
        raise BadValue(f"make more than {MOST_LINKS} links in all", key="upstreams")
    return links


def shared_grants(settings: Settings) -> tuple[tuple[str, PermissionSettings], ...]:
    if any(each.name == EVERY_VHOST for each in settings.vhosts):
        return ()
    return tuple(
        (user.name, each) for user in settings.users for each in user.grants if each.vhost == EVERY_VHOST
    )


def guest_of(settings: Settings) -> UserSettings:
    """The user of a file that has none."""
    everything = tuple(PermissionSettings(vhost.name, ".*", ".*", ".*") for vhost in settings.vhosts)
    tags = ("administrator", "link", "observer")
    return UserSettings(GUEST, tags=tags, nodes=("*",), permissions=everything, secret="guest")


def in_each_vhost(user: UserSettings, settings: Settings) -> UserSettings:
    """A virtual host that is really called * keeps its name, so that no user gains the others by it."""
    grants = {each.vhost: each for each in user.grants}
    declared = [each.name for each in settings.vhosts]
    if EVERY_VHOST not in grants or EVERY_VHOST in declared:
        return user
    permissions = tuple(replace(grants.get(name, grants[EVERY_VHOST]), vhost=name) for name in declared)
    return replace(user, vhost=None, configure=None, write=None, read=None, permissions=permissions)


def _own_entries(
    upstreams: tuple[UpstreamSettings, ...], settings: Settings
) -> list[tuple[int, UpstreamSettings]]:
    node, origins = settings.node.name, settings.origins
    return [
        (index, _for_node(each, node))
        for index, each in enumerate(upstreams)
        if each.name != node or origins.find(f"upstreams[{index}]")[0] == origins.source
    ]


def _in_vhost(entry: UpstreamSettings, vhost: str) -> UpstreamSettings:
    return replace(entry, vhost=vhost, vhosts=None, url=tuple(replace(url, vhost=vhost) for url in entry.url))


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
