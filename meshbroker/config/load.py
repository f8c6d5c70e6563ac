"""Load a node's settings."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from meshbroker.config.errors import ConfigError
from meshbroker.config.includes import blaming, read_merged, read_one
from meshbroker.config.origins import Origins
from meshbroker.config.passwords import check_hashes, with_credentials, with_secrets, with_store_password
from meshbroker.config.remotes import UpstreamSettings
from meshbroker.config.settings import DATA_ROOT, NodeSettings, Settings
from meshbroker.config.sharing import in_each_vhost, links_of, shared_grants, shared_upstreams
from meshbroker.config.structure import make_converter, under

__all__ = ["ConfigError", "defaults", "load", "load_node"]


def load(path: Path | str, secrets: bool = True) -> Settings:
    """Read a TOML file and what it includes, or raise `ConfigError` for the first mistake.

    Without `secrets` no password's file or variable is read, so the result is only good for checking.
    """
    settings = _build(*read_merged(Path(path)))
    with blaming(settings.origins):
        return _with_secrets(settings) if secrets else settings


def load_node(path: Path) -> NodeSettings:
    """Only [node], for whoever must find a node without its secrets, or despite a mistake elsewhere."""
    return _build({"node": read_one(path).get("node", {})}, Origins(path)).node


def defaults() -> Settings:
    """The settings of a node with no file: those of an empty one in the working directory."""
    return _build({}, Origins())


def _build(document: dict[str, Any], origins: Origins) -> Settings:
    folder = origins.source.absolute().parent if origins.source else Path.cwd()
    structure = make_converter(folder).structure
    with blaming(origins):
        # Apart, because what they mean depends on the node's name and its virtual hosts.
        entries = document.pop("upstreams", [])
        settings = replace(structure(document, Settings), source=origins.source, origins=origins)
        upstreams = under("upstreams", structure, entries, tuple[UpstreamSettings, ...])
        links = links_of(upstreams, settings)
        for index, user in enumerate(settings.users):
            check_hashes(user, f"users[{index}]")
    node = settings.node
    if "data_dir" not in document.get("node", {}):
        node = replace(node, data_dir=folder / DATA_ROOT / node.name)
    only_tls = settings.tls is not None and "listen" not in document.get("amqp", {})
    origins = origins.renumbered("upstreams", [index for index, _ in links])
    with blaming(origins):
        return replace(
            settings,
            node=node,
            amqp=replace(settings.amqp, listen=None) if only_tls else settings.amqp,
            users=tuple(in_each_vhost(each, settings) for each in settings.users),
            upstreams=tuple(each for _, each in links),
            origins=origins,
            shared_grants=shared_grants(settings),
            shared_upstreams=shared_upstreams(upstreams, settings),
        )


def _with_secrets(settings: Settings) -> Settings:
    upstreams = enumerate(settings.upstreams)
    return replace(
        settings,
        users=tuple(with_secrets(each, f"users[{i}]") for i, each in enumerate(settings.users)),
        upstreams=tuple(with_credentials(each, f"upstreams[{i}]") for i, each in upstreams),
        shared_upstreams=tuple(
            with_credentials(each, f"upstreams[{each.name!r}]") for each in settings.shared_upstreams
        ),
        routes=tuple(with_credentials(each, f"routes[{i}]") for i, each in enumerate(settings.routes)),
        node=with_store_password(settings.node),
    )
