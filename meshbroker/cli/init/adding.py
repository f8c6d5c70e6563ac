"""`meshbroker init --add`. It only ever appends to a TOML file, so the operator's edits stay."""

import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from meshbroker.cli.init import config
from meshbroker.cli.init.files import File, new_password, node_fittings, replace_files
from meshbroker.cli.init.plan import MESH_FILE, SHARED, Member, Plan, with_member
from meshbroker.cli.init.record import read_plan
from meshbroker.cli.terminal.progress import Progress
from meshbroker.config.document import parse, read_text
from meshbroker.config.errors import BadValue, ConfigError
from meshbroker.config.hashes import hash_password, matches
from meshbroker.config.includes import blaming
from meshbroker.config.load import load
from meshbroker.config.origins import Origins


def add_member(folder: Path, node: str, port: int | None, http_port: int | None) -> tuple[Plan, Member, bool]:
    """Returns the mesh, the node, and whether that is new.

    The shared file is written last and makes it a member. Until then, another run takes up what is there.
    """
    before = read_plan(folder)
    plan, member = with_member(before, node, port, http_port)
    if plan == before:
        return plan, member, False
    replace_files(folder, list(_files(folder, plan, member)))
    return plan, member, True


def _files(folder: Path, plan: Plan, member: Member) -> Iterator[File]:
    own, head = folder / member.name / "node.toml", config.node_head(plan, member)
    if own.exists() and not _text(own).startswith(head):
        raise ConfigError(
            f"{own} exists with other settings, and init overwrites nothing; move {own.parent} away"
        )
    authority = None
    if plan.tls:
        from meshbroker.cli.init.certificates import Authority

        authority = Authority.read(folder)
    yield from node_fittings(member, authority)
    yield from _admit(folder, plan, member, plan.others(member))
    shared, progress = f"{SHARED}/{MESH_FILE}", Progress()
    for done, home in enumerate(plan.others(member)):
        _require_link(folder / home.name / MESH_FILE, folder / shared)
        yield from _admit(folder, plan, home, [member])
        if sys.stderr.isatty():
            progress.show(f"prepared {done + 1} of {len(plan.members) - 1} nodes")
    yield shared, _extended(folder / shared, _text(folder / shared), [config.upstream_toml(plan, member)])


def _require_link(path: Path, shared: Path) -> None:
    if path.exists() and not path.samefile(shared):
        raise ConfigError(
            f"{path} is a copy, so its node would not learn of the new one; move any edits to {shared}, "
            f"and run: ln -sf ../{SHARED}/{MESH_FILE} {shlex.quote(str(path))}"
        )


def _admit(folder: Path, plan: Plan, home: Member, borrowers: list[Member]) -> Iterator[File]:
    """The passwords of the links to one home, and then its file with their users."""
    path = folder / home.name / "node.toml"
    settings = load(path, secrets=False) if path.exists() else None
    users = {user.name: user for user in settings.users} if settings else {}
    new = plan.members[-1].name
    if settings and any(upstream.name == new for upstream in settings.upstreams):
        raise ConfigError(f"{path} has an upstream named {new!r} already; remove that first")
    tables = []
    for borrower in borrowers:
        name = f"{borrower.name}/{config.password_file(home)}"
        password = _text(folder / name).strip() if (folder / name).exists() else new_password()
        yield name, password + "\n"
        user = users.get(config.link_user(borrower.name))
        if user is None:
            tables.append(config.link_user_toml(plan, borrower, hash_password(password.encode())))
        elif not (user.password_hash and matches(user.password_hash, password.encode())):
            raise ConfigError(
                f"{path} has a user {user.name!r} already, whose password is not in {folder / name}; "
                "remove that user first"
            )
    text = _text(path) if settings else config.node_head(plan, home)
    yield f"{home.name}/node.toml", _extended(path, text, tables)


def _extended(path: Path, text: str, tables: list[str]) -> str:
    text = "\n".join([text.replace("\r\n", "\n").rstrip("\n") + "\n", *tables])
    try:
        parse(text, ())
    except BadValue:
        raise ConfigError(f"cannot add to {path}; write its lists as tables in [[double brackets]]") from None
    return text


def _text(path: Path) -> str:
    with blaming(Origins(path)):
        return read_text(path)
