"""The dates in certificate files, which OpenSSL looks at only in a peer's handshake."""

import logging
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from meshbroker.config.errors import ConfigError
from meshbroker.log import log
from meshbroker.manage.backend.certificates import VALID, Certificate, CertificateFile

_PEM_BLOCK = re.compile(rb"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


def certificates_in(pem: bytes) -> Iterator[Certificate]:
    from cryptography import x509  # here, so that a node without TLS does not pay for it

    for block in _PEM_BLOCK.findall(pem):
        try:
            found = x509.load_pem_x509_certificate(block)
            dates = found.not_valid_before_utc.timestamp(), found.not_valid_after_utc.timestamp()
            yield Certificate(found.subject.rfc4514_string(), *dates)
        except (ValueError, x509.InvalidVersion):
            continue  # OpenSSL, which has the last word on their form, takes some that this parser does not


def require_valid(files: Iterable[CertificateFile], source: Path | None) -> None:
    now = time.time()
    for file in files:
        certificate = file.decisive(now)
        if not certificate.is_valid(now):
            what = "no valid authority" if file.authorities else "a certificate that peers will refuse"
            raise ConfigError(
                f"{source}: {file.setting} names a file with {what}: {certificate.describe(now)}; "
                "renew it, or correct this machine's clock"
            )


def log_dates(files: Iterable[CertificateFile]) -> None:
    """A start refuses none: that would keep stored messages from every client that can still connect."""
    now = time.time()
    for file in files:
        certificate = file.decisive(now)
        if certificate.state(now) != VALID:
            level = logging.WARNING if certificate.is_valid(now) else logging.ERROR
            log.log(level, "%s: %s; renew it and reload", file.setting, certificate.describe(now))
