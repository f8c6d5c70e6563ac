"""Load a node's settings."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from meshbroker.config.document import parse, read_text
from meshbroker.config.errors import BadValue, ConfigError
from meshbroker.config.passwords import with_credentials, with_secret, with_store_password
from meshbroker.config.settings import DATA_ROOT, NodeSettings, Settings
from meshbroker.config.structure import all_keys, make_converter

__all__ = ["ConfigError", "defaults", "load", "load_node"]


def load(path: Path | str) -> Settings:
    """Read a TOML file, or raise `ConfigError` for its first mistake."""
    return _load(Path(path), only_node=False)


def load_node(path: Path) -> NodeSettings:
    """Only [node], for whoever must find a node without its secrets, or despite a mistake elsewhere."""
    return _load(path, only_node=True).node


def _load(path: Path, only_node: bool) -> Settings:
    try:
        document = parse(read_text(path), known_keys=set(all_keys(Settings)))
        if only_node:
            document = {"node": document.get("node", {})}
        settings = _build(document, path.absolute().parent)
        node = settings.node if only_node else with_store_password(settings.node)
        return replace(settings, node=node, source=path)
    except BadValue as error:
        raise ConfigError(f"{path}: {error}" if error.key else f"{path} {error}") from None


def defaults() -> Settings:
    """The settings of a node with no file: those of an empty one in the working directory."""
    return _build({}, Path.cwd())


def _build(document: dict[str, Any], folder: Path) -> Settings:
    settings = make_converter(folder).structure(document, Settings)
    node = settings.node
    if "data_dir" not in document.get("node", {}):
        node = replace(node, data_dir=folder / DATA_ROOT / node.name)
    only_tls = settings.tls is not None and "listen" not in document.get("amqp", {})
    upstreams = enumerate(settings.upstreams)
    return replace(
        settings,
        node=node,
        amqp=replace(settings.amqp, listen=None) if only_tls else settings.amqp,
        users=tuple(with_secret(each, f"users[{i}]") for i, each in enumerate(settings.users)),
        upstreams=tuple(with_credentials(each, f"upstreams[{i}]") for i, each in upstreams),
        routes=tuple(with_credentials(each, f"routes[{i}]") for i, each in enumerate(settings.routes)),
    )
