"""What `meshbroker init` tells its user."""

import shlex
from pathlib import Path

from meshbroker.cli.init.config import SHARED_USERS
from meshbroker.cli.init.plan import AUTHORITY, SECRETS, Member, Plan
from meshbroker.config.addresses import Address


def summary(plan: Plan, folder: Path) -> str:
    spread = not all(member.address.is_loopback for member in plan.members)
    start = "Copy each node's folder to its host, and start it there:" if spread else "Start each node:"
    lines = [f"Wrote {folder}. {start}", ""]
    for member in plan.members:
        lines.append(f"  meshbroker run {shlex.quote(str(folder / member.name / 'node.toml'))}")
        lines.append(f"      {_addresses(plan, member)}")
    lines += ["", "Users, with their passwords' files:", ""]
    for user, purpose in SHARED_USERS.items():
        lines.append(f"  {user:<8} {purpose:<26} {folder / SECRETS / f'{user}.password'}")
    lines.append("")
    if not plan.queues:
        lines.append("No queue is federated yet: declare one on each node with x-federated = true.")
    if plan.tls:
        from meshbroker.cli.init.certificates import NODE_DAYS

        lines.append(f"Clients trust {folder / AUTHORITY}. The nodes' certificates last {NODE_DAYS} days.")
    elif spread:
        lines.append("With --no-tls, passwords and messages cross the network readable.")
    lines.append(f"No node needs {folder / SECRETS}: keep it private.")
    return "\n".join(lines)


def _addresses(plan: Plan, member: Member) -> str:
    http = Address(member.address.host, member.http_port) if plan.expose_http else plan.http_listen(member)
    return (
        f"clients: {'amqps' if plan.tls else 'amqp'}://{member.address}/   "
        f"console: {'https' if plan.expose_http else 'http'}://{http}/"
    )
