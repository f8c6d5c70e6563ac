"""The TOML files of a mesh: the one that every node includes, and each node's own."""

import re
from typing import Any

import tomli_w

from meshbroker.cli.init.plan import AUTHORITY, MESH_FILE, TEAMS, Member, Plan
from meshbroker.config.addresses import Address
from meshbroker.config.remotes import THIS_NODE
from meshbroker.config.users import EVERY_VHOST

SHARED_USERS = {"admin": "the console and the API", "app": "your applications", "metrics": "Prometheus"}
TEAM_SAMPLE = """\
# A team is one file in this folder, for all regions. Copy this one to NAME.toml, and reload each node.

[[vhosts]]
name = "billing"

[[users]]
name = "billing"
password_hash = "the line that `meshbroker hash-password` prints"
vhost = "billing"
configure = ".*"
write = ".*"
read = ".*"

[[queues]]
name = "invoices"
vhost = "billing"
federated = true
"""
_EVERY_RIGHT = {"configure": ".*", "write": ".*", "read": ".*"}
_CERTIFICATE = {"certificate_file": "node.pem", "key_file": "node.key"}


def link_user(borrower: str) -> str:
    return f"link-{borrower}"


def password_file(home: Member) -> str:
    return f"link-to-{home.name}.password"


def mesh_toml(plan: Plan, hashes: dict[str, str]) -> str:
    """`hashes` has each shared user's password hash, by name."""
    return "\n".join(
        [
            "# What is the same in every region. After an edit, copy it to each node and reload there.\n",
            *(_table("[[queues]]", name=queue, federated=True) for queue in plan.queues),
            _user("admin", hashes["admin"], tags=["administrator"], vhost=EVERY_VHOST, **_EVERY_RIGHT),
            _user("app", hashes["app"], **_EVERY_RIGHT),
            _user("metrics", hashes["metrics"], tags=["monitoring"]),
            "# Each node borrows from all of these but itself, with the files in its own folder.\n"
            "# A home lends to the link with the highest priority.\n",
            *(upstream_toml(plan, home) for home in plan.members),
        ]
    )


def upstream_toml(plan: Plan, home: Member) -> str:
    table = _table(
        "[[upstreams]]",
        name=home.name,
        url=f"{'amqps' if plan.tls else 'amqp'}://{link_user(THIS_NODE)}@{home.address}/",
        vhosts=["*"],
        password_file=password_file(home),
        **({"ca_file": AUTHORITY} if plan.tls else {}),
    )
    if plan.by_area:
        table += f'priority = -1\npriority_for = {{ "{home.area}" = 0, "{home.area}-*" = 0 }}\n'
    return table


def node_head(plan: Plan, member: Member) -> str:
    """A node's own file, up to the users of the links to it."""
    data_dir = plan.data_dir / member.name if plan.data_dir else "data"
    listen = str(Address(member.interface, member.address.port))
    https = {"hosts": [member.address.host], **_CERTIFICATE} if plan.expose_http else {}
    return "\n".join(
        [
            "# After an edit, apply it with: meshbroker reload --config node.toml\n",
            _keys(include=[MESH_FILE, f"{TEAMS}/*.toml"]),
            _table("[node]", name=member.name, data_dir=str(data_dir)),
            _table("[tls]", listen=listen, **_CERTIFICATE) if plan.tls else _table("[amqp]", listen=listen),
            _table("[http]", listen=str(plan.http_listen(member)), **https),
            "# Who borrows from this node. A link gets only what it may read and this node federates.\n",
        ]
    )


def link_user_toml(plan: Plan, borrower: Member, password_hash: str) -> str:
    keys: dict[str, Any] = {"tags": ["link", "observer"], "nodes": [borrower.name]}
    everywhere = {"vhost": EVERY_VHOST, "read": ".*"}
    if not plan.queues:
        return _user(link_user(borrower.name), password_hash, **keys, **everywhere)
    return (
        _user(link_user(borrower.name), password_hash, **keys)
        + _table("[[users.permissions]]", vhost="/", read=f"^({'|'.join(map(re.escape, plan.queues))})$")
        + _table("[[users.permissions]]", **everywhere)
    )


def _user(name: str, password_hash: str, **keys: Any) -> str:
    return _table("[[users]]", name=name, password_hash=password_hash, **keys)


def _table(header: str, **keys: Any) -> str:
    return f"{header}\n{_keys(**keys)}"


def _keys(**keys: Any) -> str:
    """With each list on one line. No string spans lines, so no string is touched."""
    return tomli_w.dumps(keys).replace("[\n    ", "[").replace(",\n    ", ", ").replace(",\n]", "]")
