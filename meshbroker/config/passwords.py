"""Secrets that live outside the configuration file."""

import os
from dataclasses import replace

from meshbroker.config.document import read_text
from meshbroker.config.errors import BadValue
from meshbroker.config.settings import UpstreamSettings


def with_password(upstream: UpstreamSettings, key: str) -> UpstreamSettings:
    """Put the password from `password_file` or `password_env` into each URL. `key` names the upstream.

    Errors do not repeat either value, in case the password itself was put there by mistake.
    """
    if upstream.password_file is not None:
        key += ".password_file"
        try:
            password = read_text(upstream.password_file).rstrip("\r\n")
        except BadValue as error:
            raise BadValue(f"names a file that {error.problem}", key=key) from None
        if not password or "\n" in password:
            raise BadValue("names a file that is not one line; put the password alone in it", key=key)
    elif upstream.password_env is not None:
        key += ".password_env"
        password = os.environ.get(upstream.password_env, "")
        if not password:
            raise BadValue("names an environment variable that is unset or empty; set it", key=key)
    else:
        return upstream
    return replace(upstream, url=tuple(replace(url, password=password) for url in upstream.url))
