"""The files of a mesh. A new one is written all or not at all, and a change one whole file at a time."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from meshbroker.cli.init import config
from meshbroker.cli.init.plan import (
    AUTHORITY,
    LOOPBACK,
    MESH_FILE,
    RECORD,
    SECRETS,
    SHARED,
    TEAMS,
    Member,
    Plan,
)
from meshbroker.cli.init.record import record_toml
from meshbroker.config.errors import ConfigError
from meshbroker.config.hashes import hash_password
from meshbroker.config.os_errors import in_words

if TYPE_CHECKING:
    from meshbroker.cli.init.certificates import Authority

# A path within the mesh's folder, and its text or where it links to.
File = tuple[str, str | Path]

_IGNORED = "*.password\n*.key\ndata/\n"


def write_mesh(plan: Plan, folder: Path) -> None:
    names = [SECRETS, SHARED, f"{SHARED}/{TEAMS}", *(member.name for member in plan.members)]
    with _in_words(folder), ExitStack() as undo:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            for name in names:
                (folder / name).mkdir(mode=0o700)
                undo.callback((folder / name).rmdir)
            for name, content in _files(plan):
                _create(folder / name, content, _mode(name))
                undo.callback((folder / name).unlink)
        except FileExistsError as error:
            raise ConfigError(
                f"{error.filename} exists, and init overwrites nothing; choose another --dir, "
                "or add a node to a mesh with --add"
            ) from None
        undo.pop_all()


def replace_files(folder: Path, files: list[File]) -> None:
    """In order. A file that is there already keeps its mode and its owner."""
    for name, content in files:
        path = folder / name
        if isinstance(content, str):
            path = Path(os.path.realpath(path))
        draft = path.with_name(f".new-{path.name}")
        with _in_words(path):
            path.parent.mkdir(mode=0o700, exist_ok=True)
            draft.unlink(missing_ok=True)
            _create(draft, content, _mode(name))
            if isinstance(content, str) and path.exists():
                earlier = path.stat()
                os.chown(draft, earlier.st_uid if os.geteuid() == 0 else -1, earlier.st_gid)
                draft.chmod(stat.S_IMODE(earlier.st_mode))
            draft.replace(path)


def new_password() -> str:
    """Hex needs no escaping in a URL or a shell."""
    return secrets.token_hex(24)


def node_fittings(member: Member, authority: "Authority | None") -> Iterator[File]:
    """All of a node's folder but its own file and its passwords."""
    yield f"{member.name}/.gitignore", _IGNORED
    # Links, so that a copy of the folder is whole, and the shared file's paths start in it.
    for name in (MESH_FILE, TEAMS):
        yield f"{member.name}/{name}", Path("..", SHARED, name)
    if authority is not None:
        certificate, key = authority.issue(member.name, [member.address.host, "localhost", LOOPBACK])
        yield f"{member.name}/{AUTHORITY}", authority.certificate_pem
        yield f"{member.name}/node.pem", certificate
        yield f"{member.name}/node.key", key


@contextmanager
def _in_words(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(
            f"cannot write {error.filename2 or error.filename or path}: {in_words(error)}"
        ) from None


def _mode(name: str) -> int:
    return 0o600 if name.endswith((".password", ".key")) else 0o644


def _create(path: Path, content: str | Path, mode: int) -> None:
    if isinstance(content, Path):
        path.symlink_to(content)
        return
    with open(path, "x", encoding="utf-8", opener=partial(os.open, mode=mode)) as file:
        try:
            file.write(content)
            file.flush()
        except BaseException:
            path.unlink()
            raise


def _files(plan: Plan) -> Iterator[File]:
    hashes = {}
    for user in config.SHARED_USERS:
        password = new_password()
        hashes[user] = hash_password(password.encode())
        yield f"{SECRETS}/{user}.password", password + "\n"
    yield f"{SECRETS}/.gitignore", _IGNORED
    yield RECORD, record_toml(plan)
    yield f"{SHARED}/{MESH_FILE}", config.mesh_toml(plan, hashes)
    yield f"{SHARED}/.gitignore", _IGNORED
    yield f"{SHARED}/{TEAMS}/team.toml.sample", config.TEAM_SAMPLE
    authority = None
    if plan.tls:
        from meshbroker.cli.init.certificates import Authority

        authority = Authority.create()
        yield AUTHORITY, authority.certificate_pem
        yield f"{SECRETS}/ca.key", authority.key_pem
    for home in plan.members:
        tables = [config.node_head(plan, home)]
        # One for each link, so that no node learns a password that another accepts.
        for borrower in plan.others(home):
            password = new_password()
            tables.append(config.link_user_toml(plan, borrower, hash_password(password.encode())))
            yield f"{borrower.name}/{config.password_file(home)}", password + "\n"
        yield f"{home.name}/node.toml", "\n".join(tables)
        yield from node_fittings(home, authority)
