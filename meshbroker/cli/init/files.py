"""The files of a new mesh, written all or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from meshbroker.cli.init.config import SHARED_USERS, link_user, node_toml, password_file
from meshbroker.cli.init.plan import AUTHORITY, LOOPBACK, SECRETS, Plan
from meshbroker.config.errors import ConfigError
from meshbroker.config.hashes import hash_password
from meshbroker.config.os_errors import in_words

_IGNORED = "*.password\n*.key\ndata/\n"


def write_mesh(plan: Plan, folder: Path) -> None:
    folders = [folder / SECRETS, *(folder / member.name for member in plan.members)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as undo:
            for each in folders:
                each.mkdir(mode=0o700)
                undo.callback(each.rmdir)
            for name, text in _files(plan):
                mode = 0o600 if name.endswith((".password", ".key")) else 0o644
                with open(folder / name, "x", encoding="utf-8", opener=partial(os.open, mode=mode)) as file:
                    undo.callback((folder / name).unlink)
                    file.write(text)
            undo.pop_all()
    except FileExistsError as error:
        raise ConfigError(
            f"{error.filename} exists, and init overwrites nothing; choose another --dir"
        ) from None
    except OSError as error:
        raise ConfigError(f"cannot write {error.filename or folder}: {in_words(error)}") from None


def _files(plan: Plan) -> Iterator[tuple[str, str]]:
    shared = {}
    for user in SHARED_USERS:
        password, shared[user] = _new_password()
        yield f"{SECRETS}/{user}.password", password
    yield f"{SECRETS}/.gitignore", _IGNORED
    for home in plan.members:
        hashes = dict(shared)
        # One for each link, so that no node learns a password that another accepts.
        for borrower in plan.others(home):
            password, hashes[link_user(borrower)] = _new_password()
            yield f"{borrower.name}/{password_file(home)}", password
        yield f"{home.name}/node.toml", node_toml(plan, home, hashes)
        yield f"{home.name}/.gitignore", _IGNORED
    if plan.tls:
        yield from _certificates(plan)


def _new_password() -> tuple[str, str]:
    """A file's line, and the hash. Hex needs no escaping in a URL or a shell."""
    password = secrets.token_hex(24)
    return password + "\n", hash_password(password.encode())


def _certificates(plan: Plan) -> Iterator[tuple[str, str]]:
    from meshbroker.cli.init.certificates import Authority

    authority = Authority()
    yield AUTHORITY, authority.certificate_pem
    yield f"{SECRETS}/ca.key", authority.key_pem
    for member in plan.members:
        certificate, key = authority.issue(member.name, [member.address.host, "localhost", LOOPBACK])
        yield f"{member.name}/{AUTHORITY}", authority.certificate_pem
        yield f"{member.name}/node.pem", certificate
        yield f"{member.name}/node.key", key
