"""The keys that put a node's store in PostgreSQL. No error quotes them."""

import re
from pathlib import Path

from meshbroker.config.errors import BadValue

# With an @ anywhere else, libpq would take part of a password for the host, and quote it in its errors.
_URL = re.compile(r"postgres(ql)?://([^@/\s]*@)?[^@\s]*")


def check_store(url: str | None, password_file: Path | None, password_env: str | None) -> None:
    if url is None and (password_file is not None or password_env is not None):
        raise BadValue("is missing, though its password is set; add it, or remove that key", key="store")
    if url is not None and not (_URL.fullmatch(url) and url.isprintable()):
        raise BadValue(
            'must look like "postgresql://user@host:5432/database", with any / @ % or space in the user or '
            "password percent-encoded; remove it to use the embedded store",
            key="store",
        )
    if password_file is not None and password_env is not None:
        raise BadValue("is set with store_password_file; keep one", key="store_password_env")
