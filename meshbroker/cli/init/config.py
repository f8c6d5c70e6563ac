"""One new node's TOML file."""

import re
from collections.abc import Iterator
from typing import Any

import tomli_w

from meshbroker.cli.init.plan import AUTHORITY, Member, Plan
from meshbroker.config.addresses import Address, Url

SHARED_USERS = {"admin": "the console and the API", "app": "your applications", "metrics": "Prometheus"}
_EVERY_RIGHT = {"configure": ".*", "write": ".*", "read": ".*"}
_CERTIFICATE = {"certificate_file": "node.pem", "key_file": "node.key"}


def link_user(borrower: Member) -> str:
    return f"link-{borrower.name}"


def password_file(home: Member) -> str:
    return f"link-to-{home.name}.password"


def node_toml(plan: Plan, member: Member, hashes: dict[str, str]) -> str:
    """`hashes` has each user's password hash, by name."""
    return "\n".join(
        [
            "# After an edit, apply it with: meshbroker reload --config node.toml\n",
            *_listeners(plan, member),
            *(_table("[[queues]]", name=queue, federated=True) for queue in plan.queues),
            *_upstreams(plan, member),
            *_users(plan, member, hashes),
        ]
    )


def _table(header: str, **keys: Any) -> str:
    return f"{header}\n{tomli_w.dumps(keys)}"


def _listeners(plan: Plan, member: Member) -> Iterator[str]:
    data_dir = plan.data_dir.absolute() / member.name if plan.data_dir else "data"
    yield _table("[node]", name=member.name, data_dir=str(data_dir))
    listen = str(Address(member.interface, member.address.port))
    yield _table("[tls]", listen=listen, **_CERTIFICATE) if plan.tls else _table("[amqp]", listen=listen)
    https = {"hosts": [member.address.host], **_CERTIFICATE} if plan.expose_http else {}
    yield _table("[http]", listen=str(plan.http_listen(member)), **https)


def _upstreams(plan: Plan, member: Member) -> Iterator[str]:
    yield "# Whom this node borrows from. A home lends to the link with the highest priority.\n"
    for home in plan.others(member):
        url = Url(home.address.host, home.address.port, link_user(member), tls=plan.tls)
        yield _table(
            "[[upstreams]]",
            name=home.name,
            url=str(url),
            password_file=password_file(home),
            **({"ca_file": AUTHORITY} if plan.tls else {}),
            priority=plan.priority(member, home),
        )


def _users(plan: Plan, member: Member, hashes: dict[str, str]) -> Iterator[str]:
    def user(name: str, **keys: Any) -> str:
        return _table("[[users]]", name=name, password_hash=hashes[name], **keys)

    yield user("admin", tags=["administrator"], **_EVERY_RIGHT)
    yield user("app", **_EVERY_RIGHT)
    yield user("metrics", tags=["monitoring"])
    yield "# Who borrows from this node. A link gets only what it may read and this node federates.\n"
    read = f"^({'|'.join(map(re.escape, plan.queues))})$" if plan.queues else ".*"
    for borrower in plan.others(member):
        yield user(link_user(borrower), tags=["link", "observer"], nodes=[borrower.name], read=read)
