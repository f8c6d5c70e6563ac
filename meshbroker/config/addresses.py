"""Where to listen, and whom to dial."""

import ipaddress
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import SplitResult, quote, unquote, urlsplit

from meshbroker.config.errors import BadValue

AMQP_PORT = 5672
AMQPS_PORT = 5671

_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<host>[^:]+)):(?P<port>[0-9]{1,5})")
_HOST_NAME = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?")
_URL_FORM = (
    'must look like "amqp://user:password@host:5672/vhost", with a port from 1 to 65535; '
    "percent-encode any of / ? # @ [ ] % and spaces in the user, password or vhost"
)


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _HOST_AND_PORT.fullmatch(text)
        if not match or not is_host(host := match["ipv6"] or match["host"]):
            raise BadValue('must be a host and a port, such as "127.0.0.1:5672" or "[::1]:5672"')
        if (port := int(match["port"])) > 65535:
            raise BadValue("has a port above 65535; choose a lower one")
        return cls(host, port)

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class TlsFiles:
    """What a link trusts (with no `ca`, the system's authorities), and what it shows of itself."""

    ca: Path | None = None
    certificate: Path | None = None
    key: Path | None = None


@dataclass(frozen=True)
class Url:
    """An AMQP URL. Neither str() nor repr() shows the password."""

    host: str = "localhost"
    port: int = AMQP_PORT
    user: str = "guest"
    password: str = field(default="guest", repr=False)
    vhost: str = "/"
    tls: bool = False
    tls_files: TlsFiles = field(default_factory=TlsFiles)
    external: bool = False  # log in by the certificate, not by the password
    has_password: bool = field(default=False, compare=False)  # as opposed to the default one

    @classmethod
    def parse(cls, text: str) -> Self:
        # No error quotes any part of the text: in a malformed URL, any part may be the password.
        parts = _split(text)
        tls = parts.scheme == "amqps"
        try:
            return cls(
                host=parts.hostname or "localhost",
                port=parts.port or (AMQPS_PORT if tls else AMQP_PORT),
                user="guest" if parts.username is None else unquote(parts.username, errors="strict"),
                password="guest" if parts.password is None else unquote(parts.password, errors="strict"),
                vhost=unquote(parts.path[1:], errors="strict") or "/",
                tls=tls,
                has_password=parts.password is not None,
            )
        except UnicodeDecodeError:
            raise BadValue("has percent-escapes that are not UTF-8; write a plain % as %25") from None

    def __str__(self) -> str:
        scheme = "amqps" if self.tls else "amqp"
        vhost = "" if self.vhost == "/" else quote(self.vhost, safe="")
        return f"{scheme}://{quote(self.user, safe='')}@{Address(self.host, self.port)}/{vhost}"


def _split(text: str) -> SplitResult:
    has_scheme = text.lower().startswith(("amqp://", "amqps://"))
    if not has_scheme or not text.isprintable() or " " in text or "#" in text:
        raise BadValue(_URL_FORM)
    try:
        parts = urlsplit(text)
        port = parts.port
    except ValueError:
        raise BadValue(_URL_FORM) from None
    # An @ after the host means that a bare / or ? cut the password in two, and its halves
    # would be logged as the port and the vhost.
    cut_password = "@" in parts.path + parts.query
    if cut_password or port == 0 or "/" in parts.path[1:] or not is_host(parts.hostname or "localhost"):
        raise BadValue(_URL_FORM)
    if parts.query:
        raise BadValue("has options after a ?, and none is supported; remove them")
    return parts


def is_host(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return _HOST_NAME.fullmatch(text) is not None and _has_ascii_form(text)
    return True


def _has_ascii_form(host: str) -> bool:
    try:
        host.encode("idna")
    except UnicodeError:
        return False
    return True


def is_loopback(host: str) -> bool:
    """For a peer's address, which is never a name."""
    ip = ipaddress.ip_address(host)
    return (getattr(ip, "ipv4_mapped", None) or ip).is_loopback
