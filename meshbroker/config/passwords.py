"""Credentials, some of which live outside the configuration file. `key` names the item, for errors."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from meshbroker.config.addresses import TlsFiles, Url
from meshbroker.config.document import read_text
from meshbroker.config.errors import BadValue
from meshbroker.config.hashes import check_form
from meshbroker.config.remotes import RemoteSettings
from meshbroker.config.settings import NodeSettings
from meshbroker.config.users import UserSettings

Remote = TypeVar("Remote", bound=RemoteSettings)


def with_credentials(remote: Remote, key: str) -> Remote:
    """Put all that a link or a route needs to log in into each URL."""
    password = _read(remote.password_file, remote.password_env, f"{key}.")
    files = TlsFiles(remote.ca_file, remote.certificate_file, remote.key_file)

    def complete(url: Url) -> Url:
        if password is not None:
            url = replace(url, password=password, has_password=True)
        return replace(url, tls_files=files, external=files.certificate is not None and not url.has_password)

    return replace(remote, url=tuple(map(complete, remote.url)))


def check_hashes(user: UserSettings, key: str) -> None:
    for name in ("password_hash", "old_password_hash"):
        if getattr(user, name) is not None:
            check_form(getattr(user, name), f"{key}.{name}")


def with_secrets(user: UserSettings, key: str) -> UserSettings:
    return replace(
        user,
        secret=_read(user.password_file, user.password_env, f"{key}."),
        old_secret=_read(user.old_password_file, user.old_password_env, f"{key}.old_"),
    )


def with_store_password(node: NodeSettings) -> NodeSettings:
    password = _read(node.store_password_file, node.store_password_env, "node.store_")
    return replace(node, store_password=password)


def _read(file: Path | None, variable: str | None, key_prefix: str) -> str | None:
    """Errors do not repeat either key's value, in case the password itself was put there by mistake."""
    if file is not None:
        key = f"{key_prefix}password_file"
        try:
            password = read_text(file).rstrip("\r\n")
        except BadValue as error:
            raise BadValue(f"names a file that {error.problem}", key=key) from None
        if not password or "\n" in password:
            raise BadValue("names a file that is not one line; put the password alone in it", key=key)
        return password
    if variable is not None:
        key = f"{key_prefix}password_env"
        password = os.environ.get(variable, "")
        if not password:
            raise BadValue("names an environment variable that is unset or empty; set it", key=key)
        return password
    return None
