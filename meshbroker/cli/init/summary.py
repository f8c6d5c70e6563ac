"""What `meshbroker init` tells its user."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from meshbroker.cli.init.config import SHARED_USERS
from meshbroker.cli.init.plan import AUTHORITY, SECRETS, SHARED, TEAMS, Member, Plan
from meshbroker.config.addresses import Address

if TYPE_CHECKING:
    from meshbroker.cli.init.renewing import Renewal

# The facts for a script, and the words for a person.
Summary = tuple[dict[str, Any], str]

_HOW = "with `rsync -rL` or `scp -r`"


def of_mesh(plan: Plan, folder: Path) -> Summary:
    facts = {
        "dir": str(folder),
        "nodes": [_describe(plan, member, folder) for member in plan.members],
        "password_files": {user: str(folder / SECRETS / f"{user}.password") for user in SHARED_USERS},
        "ca_file": str(folder / AUTHORITY) if plan.tls else None,
    }
    spread = not all(member.address.is_loopback for member in plan.members)
    start = (
        f"Copy each node's folder to its host {_HOW}, and start it there:" if spread else "Start each node:"
    )
    lines = [f"Wrote {folder}. {start}", ""]
    for member in plan.members:
        lines += _how_to_run(plan, member, folder)
    lines += ["", "Users, with their passwords' files:", ""]
    for user, purpose in SHARED_USERS.items():
        lines.append(f"  {user:<8} {purpose:<26} {folder / SECRETS / f'{user}.password'}")
    lines += [
        "",
        f"What all nodes share is in {folder / SHARED}. A new team is one file in {folder / SHARED / TEAMS}.",
    ]
    if not plan.queues:
        lines.append("No queue is federated yet: declare one on each node with x-federated = true.")
    if plan.tls:
        from meshbroker.cli.init.certificates import NODE_DAYS

        lines.append(f"Clients trust {folder / AUTHORITY}. The nodes' certificates last {NODE_DAYS} days.")
    elif spread:
        lines.append("With --no-tls, passwords and messages cross the network readable.")
    lines.append(f"No node needs {folder / SECRETS}: keep it private.")
    return facts, "\n".join(lines)


def of_addition(plan: Plan, member: Member, is_new: bool, folder: Path) -> Summary:
    others = [_file(folder, each) for each in plan.others(member)]
    facts = {"dir": str(folder), "added": is_new, "node": _describe(plan, member, folder), "reload": others}
    start = (
        "Start it:"
        if member.address.is_loopback
        else f"Copy its folder to its host {_HOW}, and start it there:"
    )
    lines = [
        f"Added {member.name} to {folder}. {start}"
        if is_new
        else f"{folder} has {member.name} already. {start}",
        "",
        *_how_to_run(plan, member, folder),
    ]
    if others:
        again = "Then" if member.address.is_loopback else "Then copy the other folders again, and"
        lines += ["", f"{again} reload each of the other nodes:", ""]
        lines += [f"  meshbroker reload --config {shlex.quote(file)}" for file in others]
    return facts, "\n".join(lines)


def of_renewal(renewal: "Renewal", folder: Path) -> Summary:
    facts = {
        "dir": str(folder),
        "files": [str(file) for file in renewal.files],
        "nodes": [{"name": name, "valid_until": end.isoformat()} for name, end in renewal.ends.items()],
        "authority_renewed": renewal.authority_too,
    }
    lines = [
        f"Renewed {folder / name / 'node.pem'} until {end:%Y-%m-%d}." for name, end in renewal.ends.items()
    ]
    if renewal.authority_too:
        lines.append(f"Renewed the CA too. Give {folder / AUTHORITY} to clients before their copy expires.")
    lines.append(
        "Copy each node's folder to its host, if it runs elsewhere, and run `meshbroker reload` there."
    )
    return facts, "\n".join(lines)


def _file(folder: Path, member: Member) -> str:
    return str(folder / member.name / "node.toml")


def _describe(plan: Plan, member: Member, folder: Path) -> dict[str, str]:
    http = Address(member.address.host, member.http_port) if plan.expose_http else plan.http_listen(member)
    return {
        "name": member.name,
        "file": _file(folder, member),
        "clients": f"{'amqps' if plan.tls else 'amqp'}://{member.address}/",
        "console": f"{'https' if plan.expose_http else 'http'}://{http}/",
    }


def _how_to_run(plan: Plan, member: Member, folder: Path) -> list[str]:
    node = _describe(plan, member, folder)
    return [
        f"  meshbroker run {shlex.quote(node['file'])}",
        f"      clients: {node['clients']}   console: {node['console']}",
    ]
