"""A private certificate authority for one mesh."""

import ipaddress
import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from meshbroker.cli.init.plan import AUTHORITY, SECRETS
from meshbroker.config.errors import ConfigError
from meshbroker.config.os_errors import in_words

# The longest that Apple's systems accept for a server.
NODE_DAYS = 825
_AUTHORITY_DAYS = 3650


class Authority:
    def __init__(self, key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> None:
        self._key = key
        self._certificate = certificate
        self.key_pem = _key_pem(key)
        self.certificate_pem = _pem(certificate)

    @staticmethod
    def create() -> "Authority":
        # Trust stores look authorities up by name, so two meshes must not share one.
        return _self_signed(
            ec.generate_private_key(ec.SECP256R1()), _name(f"meshbroker CA {secrets.token_hex(4)}")
        )

    @staticmethod
    def read(folder: Path) -> "Authority":
        """That of the mesh in this folder."""
        certificate, path = read_certificate(folder / AUTHORITY), folder / SECRETS / "ca.key"
        try:
            key = serialization.load_pem_private_key(_read(path), None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != certificate.public_key():
            raise ConfigError(
                f"{path} is not the key of {folder / AUTHORITY}; put back the one that init wrote"
            )
        return Authority(key, certificate)

    @property
    def ends_before_a_new_certificate(self) -> bool:
        return self._certificate.not_valid_after_utc < datetime.now(UTC) + timedelta(days=NODE_DAYS)

    def prolonged(self) -> "Authority":
        """With the same name and key, so that either of the two vouches for what the other has signed."""
        return _self_signed(self._key, self._certificate.subject)

    def replacing_itself_in(self, path: Path) -> str:
        """The text of a file of trusted authorities, in which any others stay."""
        others = [each for each in _certificates(path) if each.subject != self._certificate.subject]
        return "".join(map(_pem, [self._certificate, *others]))

    def has_issued(self, certificate: x509.Certificate) -> bool:
        try:
            certificate.verify_directly_issued_by(self._certificate)
        except (ValueError, TypeError, InvalidSignature):
            return False
        return True

    def issue(self, name: str, hosts: list[str]) -> tuple[str, str]:
        """A server's certificate and its key."""
        key = ec.generate_private_key(ec.SECP256R1())
        draft = (
            _draft(_name(name), key.public_key(), self._certificate.subject, self._key, NODE_DAYS)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(_usage(authority=False), critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(x509.SubjectAlternativeName(map(_host, dict.fromkeys(hosts))), critical=False)
        )
        return _pem(draft.sign(self._key, hashes.SHA256())), _key_pem(key)

    def reissue(self, old: x509.Certificate) -> str:
        """The same but for its dates."""
        draft = _draft(old.subject, old.public_key(), self._certificate.subject, self._key, NODE_DAYS)
        for each in old.extensions:
            if not isinstance(each.value, x509.SubjectKeyIdentifier | x509.AuthorityKeyIdentifier):
                draft = draft.add_extension(each.value, each.critical)
        return _pem(draft.sign(self._key, hashes.SHA256()))


def read_certificate(path: Path) -> x509.Certificate:
    return _certificates(path)[0]


def _certificates(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(_read(path))
    except ValueError:
        raise ConfigError(f"{path} holds no certificate in PEM; put back the one that init wrote") from None


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ConfigError(
            f"cannot read {path}: {in_words(error)}; --dir must name a mesh that init wrote with TLS, whole"
        ) from None


def _self_signed(key: ec.EllipticCurvePrivateKey, name: x509.Name) -> Authority:
    draft = (
        _draft(name, key.public_key(), name, key, _AUTHORITY_DAYS)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_usage(authority=True), critical=True)
    )
    return Authority(key, draft.sign(key, hashes.SHA256()))


def _draft(
    name: x509.Name,
    public_key: CertificatePublicKeyTypes,
    issuer: x509.Name,
    issuer_key: ec.EllipticCurvePrivateKey,
    days: int,
) -> x509.CertificateBuilder:
    start = datetime.now(UTC) - timedelta(days=1)  # for hosts whose clocks are behind
    issuer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(issuer)
        .public_key(public_key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(start + timedelta(days=days, seconds=-1))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public_key), critical=False)
        .add_extension(issuer_id, critical=False)
    )


def _pem(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(serialization.Encoding.PEM).decode()


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _usage(*, authority: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=not authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=authority,
        crl_sign=authority,
        encipher_only=False,
        decipher_only=False,
    )


def _key_pem(key: ec.EllipticCurvePrivateKey) -> str:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()
