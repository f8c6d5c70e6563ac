"""From the certificate files that the settings name to TLS contexts."""

import hashlib
import ssl
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from meshbroker.config.addresses import TlsFiles
from meshbroker.config.errors import BadValue, ConfigError
from meshbroker.config.settings import HttpSettings, Settings, TlsSettings
from meshbroker.manage.backend.certificates import CertificateFile
from meshbroker.runtime.net.validity import certificates_in


class Contexts:
    """Reads every file at once, so that a bad one is a ConfigError at the start."""

    def __init__(self, settings: Settings) -> None:
        self._clients: dict[TlsFiles, ssl.SSLContext] = {}
        try:
            self.server = _for_server(settings.tls) if settings.tls else None
            self.http = _for_http(settings.http)
            for table in ("upstreams", "routes"):
                for index, remote in enumerate(getattr(settings, table)):
                    for url in remote.url:
                        if url.tls and url.tls_files not in self._clients:
                            self._clients[url.tls_files] = _for_client(url.tls_files, f"{table}[{index}]")
        except BadValue as error:
            raise ConfigError(settings.origins.describe(error)) from None
        self.files: list[CertificateFile] = []
        self._digests: dict[Path, bytes] = {}
        # One entry of a file may have become an upstream in each virtual host.
        named = {settings.origins.mention(key): (key, path) for key, path in _named_files(settings)}
        for setting, (key, path) in named.items():
            with suppress(OSError):
                pem = path.read_bytes()
                self._digests[path] = hashlib.sha256(pem).digest()
                if certificates := tuple(certificates_in(pem)):
                    self.files.append(CertificateFile(setting, certificates, key.endswith("ca_file")))

    def keep_listeners_of(self, earlier: "Contexts") -> None:
        """A listener that the file no longer has stays until a restart."""
        kept = tuple(table for table, context in (("tls.", self.server), ("http.", self.http)) if not context)
        self.files += [file for file in earlier.files if file.setting.startswith(kept)]
        self.server = self.server or earlier.server
        self.http = self.http or earlier.http

    def changed_since(self, earlier: "Contexts") -> list[Path]:
        return [path for path, now in self._digests.items() if earlier._digests.get(path, now) != now]

    def for_client(self, files: TlsFiles) -> ssl.SSLContext:
        """Files that the settings no longer name belong to a removed link or route, and may be gone."""
        if files not in self._clients:
            try:
                self._clients[files] = _for_client(files, "")
            except BadValue:
                self._clients[files] = _for_client(TlsFiles(), "")
        return self._clients[files]


def _named_files(settings: Settings) -> Iterator[tuple[str, Path]]:
    """Each file of certificates that is in use, after its setting."""
    http = settings.http if settings.http.enabled else None
    tables: dict[str, object] = {"tls": settings.tls, "http": http}
    for name in ("upstreams", "routes"):
        tables |= {f"{name}[{index}]": remote for index, remote in enumerate(getattr(settings, name))}
    for name, table in tables.items():
        for key in ("certificate_file", "client_ca_file", "ca_file"):
            if (path := getattr(table, key, None)) is not None:
                yield f"{name}.{key}", path


def _for_server(tls: TlsSettings) -> ssl.SSLContext:
    context = _context(ssl.PROTOCOL_TLS_SERVER)
    _identify(context, tls.certificate_file, tls.key_file, "tls")
    if tls.client_ca_file is not None:
        _trust(context, tls.client_ca_file, "tls.client_ca_file")
        context.verify_mode = ssl.CERT_REQUIRED if tls.require_client_certificate else ssl.CERT_OPTIONAL
    return context


def _for_http(http: HttpSettings) -> ssl.SSLContext | None:
    if not http.enabled or http.certificate_file is None or http.key_file is None:
        return None
    context = _context(ssl.PROTOCOL_TLS_SERVER)
    _identify(context, http.certificate_file, http.key_file, "http")
    return context


def _for_client(files: TlsFiles, table: str) -> ssl.SSLContext:
    context = _context(ssl.PROTOCOL_TLS_CLIENT)  # which verifies the chain and the host name
    if files.ca is None:
        context.load_default_certs()
    else:
        _trust(context, files.ca, f"{table}.ca_file")
    if files.certificate is not None and files.key is not None:
        _identify(context, files.certificate, files.key, table)
    return context


def _context(protocol: int) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.options |= ssl.OP_NO_RENEGOTIATION
    return context


def _trust(context: ssl.SSLContext, path: Path, key: str) -> None:
    _check_readable(path, key)
    try:
        context.load_verify_locations(path)
    except OSError:
        raise BadValue(
            "names a file with no valid certificate; give one in PEM form (BEGIN CERTIFICATE)", key=key
        ) from None


def _identify(context: ssl.SSLContext, certificate: Path, private_key: Path, table: str) -> None:
    key = f"{table}.key_file"

    def refuse_to_prompt() -> NoReturn:
        raise BadValue("names an encrypted key; decrypt it with `openssl pkey`", key=key)

    # OpenSSL does not say which of the two files is at fault, so the certificate is first read alone.
    _trust(_context(ssl.PROTOCOL_TLS_CLIENT), certificate, f"{table}.certificate_file")
    _check_readable(private_key, key)
    try:
        context.load_cert_chain(certificate, private_key, refuse_to_prompt)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            problem = "does not match the first certificate in certificate_file; give that certificate's key"
        elif error.reason in ("EE_KEY_TOO_SMALL", "CA_KEY_TOO_SMALL", "CA_MD_TOO_WEAK"):
            problem = "belongs to a certificate whose key or signature is too weak; issue a new one"
        else:
            problem = "names a file with no valid private key; give one in PEM form (BEGIN PRIVATE KEY)"
        raise BadValue(problem, key=key) from None


def _check_readable(path: Path, key: str) -> None:
    try:
        path.open("rb").close()
    except OSError as error:
        raise BadValue(
            f"names a file that cannot be read ({error.strerror}); give the path of a readable file", key=key
        ) from None
