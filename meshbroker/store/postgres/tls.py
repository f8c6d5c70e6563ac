"""Keeping libpq from dropping TLS in silence.

Its default mode, `prefer`, goes on in the clear after any failure of TLS, such as a file that it cannot read.
"""

import os
from typing import Any

import psycopg
from psycopg import pq

Connection = psycopg.Connection[tuple[Any, ...]]

_NO_FILE = f"{os.devnull}/none"  # libpq takes "" for its default, and a missing file for no certificate
# libpq's words for a server with no TLS, and the server's, in any language, when its rules refuse a login.
_DECLINED = ("server does not support SSL", "pg_hba.conf")


def connect(parameters: dict[str, Any]) -> Connection:
    """With `prefer`, the connection is in the clear only if the server will not have it otherwise."""
    _skip_hidden_certificate()
    if _mode(parameters) == "prefer":
        insisting: dict[str, Any] = parameters | {"sslmode": "require"}
        try:
            return psycopg.connect(**insisting)
        except psycopg.OperationalError as error:
            if not any(words in str(error) for words in _DECLINED):
                raise
    return psycopg.connect(**parameters)


def _mode(parameters: dict[str, Any]) -> str | None:
    """None if it is up to a service file that the URL names."""
    if "sslmode" in parameters or "service" in parameters:
        return parameters.get("sslmode")
    defaults = {option.keyword: option.val for option in pq.Conninfo.get_defaults()}
    return (defaults[b"sslmode"] or b"").decode()


def _skip_hidden_certificate() -> None:
    """libpq looks for a client certificate in the home folder, and fails if it may not look."""
    try:
        os.stat(os.path.expanduser("~/.postgresql/postgresql.crt"))
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError:
        os.environ.setdefault("PGSSLCERT", _NO_FILE)  # which the URL and a service file both override
