"""Which node a command talks to, and as whom."""

import base64
import json
import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from meshbroker.cli.terminal.failures import Failure, Status
from meshbroker.config.addresses import Address
from meshbroker.config.os_errors import in_words
from meshbroker.runtime.http.contact import FILE_NAME

_DEFAULT_FILE = Path("node.toml")
_URL_FORM = (
    "the URL must look like http://user@host:15672 or https://user@host:15672; "
    "percent-encode any of / ? # @ [ ] % and spaces in the user or password"
)


@dataclass(frozen=True)
class Target:
    url: str  # without a login
    authorization: str = field(repr=False)
    direct: bool  # never through a proxy
    tls: ssl.SSLContext | None
    if_absent: str  # what to say when nothing listens there
    if_denied: Failure  # and when the login is refused


def find_node(config: str | None, url: str | None, ca_file: Path | None) -> Target:
    """Either option wins over both variables."""
    names = "--config and --url"
    if config is None and url is None:
        names = "MESHBROKER_CONFIG and MESHBROKER_URL"
        config, url = _variable("CONFIG"), _variable("URL")
    if config is not None and url is not None:
        raise Failure(f"{names} both name a node; give only one", Status.USAGE)
    if url is not None:
        return _by_url(url, ca_file or _variable("CA_FILE"))
    return _by_file(node_file(config))


def node_file(config: str | None) -> Path | None:
    """None stands for the default node."""
    if config is not None or (config := _variable("CONFIG")):
        return Path(config)
    if _variable("URL"):
        raise Failure("MESHBROKER_URL is set, but this needs the node's file; give --config", Status.USAGE)
    return _DEFAULT_FILE if _DEFAULT_FILE.exists() else None


def _variable(name: str) -> str | None:
    return os.environ.get(f"MESHBROKER_{name}") or None


def _by_url(text: str, ca_file: Path | str | None) -> Target:
    # No error quotes the text: in a malformed URL, any part may be the password.
    try:
        parts = urlsplit(text)
        port = parts.port
        host = (parts.hostname or "").encode("idna").decode()
    except ValueError:
        raise Failure(_URL_FORM, Status.USAGE) from None
    well_formed = text.isprintable() and " " not in text and parts.path.isascii() and "@" not in parts.path
    if parts.scheme not in ("http", "https") or not host or parts.query or parts.fragment or not well_formed:
        raise Failure(_URL_FORM, Status.USAGE)
    address = Address(host, port or (443 if parts.scheme == "https" else 80))
    url = f"{parts.scheme}://{address}{parts.path.rstrip('/')}"
    user = unquote(parts.username or "") or _variable("USER") or "guest"
    password = _variable("PASSWORD") if parts.password is None else unquote(parts.password)
    login = f"{user}:{'guest' if password is None else password}".encode(errors="surrogateescape")
    mend = (
        "set MESHBROKER_PASSWORD" if password is None else "check the name, the password and the user's tags"
    )
    return Target(
        url=url,
        authorization=f"Basic {base64.b64encode(login).decode()}",
        direct=address.is_loopback,
        tls=_trusting(ca_file) if parts.scheme == "https" else None,
        if_absent=f"nothing listens at {url}; check that the node is running, and its http.listen",
        if_denied=Failure(f"{url} refused the login of user {user!r}; {mend}", Status.DENIED),
    )


def _trusting(ca_file: Path | str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except ssl.SSLError:
        raise Failure(f"{ca_file} holds no certificate in PEM") from None
    except OSError as error:
        raise Failure(f"cannot read {ca_file}: {in_words(error)}") from None


def _by_file(file: Path | None) -> Target:
    from meshbroker.config.load import defaults, load_node

    node = defaults().node if file is None else load_node(file)
    path = node.data_dir / FILE_NAME
    start = "meshbroker run" if file is None else f"meshbroker run {file}"
    mend = f"start it with `{start}`, or name another with --config or --url"
    try:
        contact = json.loads(path.read_bytes())
        url, token = contact["url"], contact["token"]
    except FileNotFoundError:
        message = f"node {node.name} is not running, or has HTTP turned off (there is no {path}); {mend}"
        raise Failure(message, Status.UNREACHABLE) from None
    except OSError as error:
        message = f"cannot read {path}: {in_words(error)}; run this as the node's user, or log in with --url"
        raise Failure(message, Status.DENIED) from None
    except (ValueError, KeyError, TypeError):
        raise Failure(
            f"{path} is damaged; restart the node, or log in with --url", Status.UNREACHABLE
        ) from None
    return Target(
        url=url,
        authorization=f"Bearer {token}",
        direct=True,
        tls=None,
        if_absent=f"node {node.name} is not running (nothing listens at {url}); {mend}",
        if_denied=Failure(
            f"node {node.name} is not running (another node has taken {url}); {mend}", Status.UNREACHABLE
        ),
    )
