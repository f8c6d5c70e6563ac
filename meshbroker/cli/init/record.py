"""A mesh's folder, read back as the plan that it follows now."""

from dataclasses import dataclass
from pathlib import Path

import tomli_w

from meshbroker.cli.init.config import link_user
from meshbroker.cli.init.plan import MESH_FILE, RECORD, SHARED, Member, Plan
from meshbroker.config.addresses import Address
from meshbroker.config.errors import ConfigError
from meshbroker.config.includes import blaming, read_one
from meshbroker.config.load import load
from meshbroker.config.origins import Origins
from meshbroker.config.remotes import THIS_NODE, UpstreamSettings
from meshbroker.config.structure import make_converter, under


@dataclass(frozen=True)
class _Options:
    queues: tuple[str, ...]
    tls: bool
    expose_http: bool
    by_area: bool
    port: int
    http_port: int
    data_dir: Path | None = None


def record_toml(plan: Plan) -> str:
    options = {
        key: getattr(plan, key) for key in ("queues", "tls", "expose_http", "by_area", "port", "http_port")
    }
    if plan.data_dir:
        options["data_dir"] = str(plan.data_dir)
    return "# How `meshbroker init --add` sets up a node. No node reads this file.\n" + tomli_w.dumps(options)


def read_plan(folder: Path) -> Plan:
    """The members are the shared file's upstreams, so a node that was taken out of it is none."""
    record, shared = folder / RECORD, folder / SHARED / MESH_FILE
    if not record.exists():
        raise ConfigError(
            f"there is no {record}; name the folder of a mesh from `meshbroker init` with --dir. "
            "One that version 0.1.0 wrote has no such file, and takes a new node only by hand"
        )
    structure = make_converter(folder.absolute()).structure
    with blaming(Origins(record)):
        options = structure(read_one(record), _Options)
    with blaming(Origins(shared)):
        entries = read_one(shared).get("upstreams", [])
        upstreams = under("upstreams", structure, entries, tuple[UpstreamSettings, ...])
    members = {}
    for each in upstreams:
        if each.url[0].user == link_user(THIS_NODE):
            http = load(folder / each.name / "node.toml", secrets=False).http
            members[each.name] = Member(
                each.name, Address(each.url[0].host, each.url[0].port), http.address.port
            )
    return Plan(tuple(members.values()), **vars(options))
