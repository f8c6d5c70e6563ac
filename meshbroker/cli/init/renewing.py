"""`meshbroker init --renew`. Keys stay, so each file can be replaced alone, on any node, in any order."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from meshbroker.cli.init.certificates import Authority, read_certificate
from meshbroker.cli.init.files import File, replace_files
from meshbroker.cli.init.plan import AUTHORITY
from meshbroker.config.errors import ConfigError


@dataclass(frozen=True)
class Renewal:
    files: list[Path]
    ends: dict[str, datetime]  # by node
    authority_too: bool


def renew(folder: Path, names: list[str]) -> Renewal:
    """With no names, for every node."""
    authority = Authority.read(folder)
    known = sorted(path.parent.name for path in folder.glob("*/node.pem"))
    for name in names or known or ["NAME"]:
        if name not in known:
            raise ConfigError(f"there is no {folder / name / 'node.pem'} to renew; name a node of this mesh")
    authority_too = authority.ends_before_a_new_certificate
    if authority_too:
        authority = authority.prolonged()
    files: list[File] = []
    for name in names or known:
        path = folder / name / "node.pem"
        if not authority.has_issued(certificate := read_certificate(path)):
            raise ConfigError(
                f"{path} is from another authority; renew it there, and name only the other nodes"
            )
        files.append((f"{name}/node.pem", authority.reissue(certificate)))
    if authority_too:
        # The original last: until it is written, another run finds the same to do.
        for name in (*(f"{each}/{AUTHORITY}" for each in known), AUTHORITY):
            files.append((name, authority.replacing_itself_in(folder / name)))
    replace_files(folder, files)
    ends = {name: read_certificate(folder / name / "node.pem").not_valid_after_utc for name in names or known}
    return Renewal([folder / name for name, _ in files], ends, authority_too)
