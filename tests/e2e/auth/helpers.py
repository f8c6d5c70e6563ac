"""Users, certificates, and clients that have them."""

import base64
import hashlib
import ssl
from functools import cache

import pika
import trustme
from pamqp.commands import Connection
from pika.credentials import ExternalCredentials

from meshbroker.config.hashes import hash_password
from tests.support.clients import connect
from tests.support.ports import HOST
from tests.support.raw import PROTOCOL_HEADER, method

PASSWORD = "correct-horse"
EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}


@cache
def hashed(password=PASSWORD):
    return hash_password(password.encode())


def rabbitmq_hash(algorithm, password=PASSWORD):
    salt = b"\x90\x8d\xc6\x0a"
    raw = salt + hashlib.new(algorithm, salt + password.encode()).digest()
    return f"rabbitmq-{algorithm}:{base64.b64encode(raw).decode()}"


def add_user(node, name, **settings):
    """With PASSWORD and every right in "/", unless `settings` says otherwise. None leaves a key out."""
    rights = {} if settings.keys() & {*EVERYTHING, "permissions"} else EVERYTHING
    user = {"name": name, "password_hash": hashed(), **rights, **settings}
    node.config.setdefault("users", []).append({k: v for k, v in user.items() if v is not None})


def log_in(port, user, password=PASSWORD, vhost="/", tls=None):
    """A pika connection. With no user, it logs in by its certificate."""
    credentials = pika.PlainCredentials(user, password) if user else ExternalCredentials()
    options = pika.SSLOptions(tls, HOST) if tls else None
    return connect(port, credentials=credentials, virtual_host=vhost, ssl_options=options)


def greet(node):
    """A raw client that has had connection.start."""
    client = node.raw()
    client.send(PROTOCOL_HEADER)
    client.expect(Connection.Start)
    return client


def start_ok(user, password):
    return method(Connection.StartOk({}, "PLAIN", f"\0{user}\0{password}"), 0)


class Authority:
    def __init__(self, folder):
        folder.mkdir()
        self.file = str(folder / "ca.pem")
        self._folder = folder
        self._ca = trustme.CA()
        self._ca.cert_pem.write_to_path(self.file)

    def issue(self, name, host=HOST, **options):
        """The keys that name a new certificate in a node's file."""
        leaf = self._ca.issue_cert(host, common_name=name, **options)
        files = {key: str(self._folder / f"{name}.{key}") for key in ("certificate_file", "key_file")}
        leaf.cert_chain_pems[0].write_to_path(files["certificate_file"])
        leaf.private_key_pem.write_to_path(files["key_file"])
        return files

    def client(self, identity=None):
        context = ssl.create_default_context(cafile=self.file)
        if identity:
            context.load_cert_chain(identity["certificate_file"], identity["key_file"])
        return context


def add_tls(mesh, node, identity, **settings):
    """Give the node a TLS listener beside its plain one, and return the port."""
    port = mesh.free_port()
    node.config["tls"] = {"listen": f"{HOST}:{port}", **identity, **settings}
    return port
