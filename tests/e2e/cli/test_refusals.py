"""Mistakes that the loader alone cannot see get the same one line from `check` and `run`."""

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

LINK = '[[upstreams]]\nname = "b"\nurl = "amqps://127.0.0.1:1"\n'


def tls(certificate="cert.pem", key="key.pem"):
    return f'[tls]\nlisten = "127.0.0.1:0"\ncertificate_file = "{certificate}"\nkey_file = "{key}"\n'


@pytest.fixture(autouse=True)
def certificates(tmp_path):
    authority = trustme.CA()
    leaf = authority.issue_cert("localhost")
    leaf.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    leaf.private_key_pem.write_to_path(tmp_path / "key.pem")
    authority.private_key_pem.write_to_path(tmp_path / "other.pem")
    locked = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"passphrase"),
    )
    (tmp_path / "locked.pem").write_bytes(locked)


@pytest.mark.parametrize(
    ("text", "start"),
    [
        (tls(certificate="missing.pem"), "tls.certificate_file names a file that cannot be read"),
        (tls(certificate="key.pem"), "tls.certificate_file names a file with no valid certificate"),
        (tls(key="."), "tls.key_file names a file that cannot be read"),
        (tls(key="cert.pem"), "tls.key_file names a file with no valid private key"),
        (tls(key="other.pem"), "tls.key_file does not match"),
        (tls(key="locked.pem"), "tls.key_file names an encrypted key"),
        (tls() + 'client_ca_file = "node.toml"', "tls.client_ca_file names a file with no valid"),
        (LINK + 'ca_file = "missing.pem"', "upstreams[0].ca_file names a file that cannot be read"),
        (LINK + 'certificate_file = "cert.pem"\nkey_file = "other.pem"', "upstreams[0].key_file does not"),
        ('[[queues]]\nname = "q"\narguments = { x-message-ttl = "soon" }', "queues[0]: invalid arg"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_check_and_run_refuse_alike(meshbroker, tmp_path, text, start):
    (tmp_path / "node.toml").write_text('amqp.listen = "127.0.0.1:0"\n' + text)
    checked, ran = meshbroker("check", "node.toml"), meshbroker("run", "node.toml")
    assert (checked.returncode, ran.returncode) == (1, 1)
    assert checked.stderr == ran.stderr
    assert checked.stderr.startswith(f"node.toml: {start}")
    assert checked.stderr.count("\n") == 1


def test_check_accepts_a_matching_certificate_and_key(meshbroker, tmp_path):
    (tmp_path / "node.toml").write_text(tls())
    assert meshbroker("check", "node.toml").stdout == "node.toml is valid: node local on 127.0.0.1:0 (TLS)\n"
