"""Three regions in network namespaces, with TLS and without: python -m benchmarks.regions MESHBROKER

It needs root and iproute2. Each mesh is what `init` writes for real hosts, with each folder copied whole.
"""

import argparse
import ctypes
import os
import shutil
import ssl
import subprocess
import sys
import warnings
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pika

from benchmarks.pairs import ROUNDS, add_arguments, compared, head, load, scaled, scratch_folder, started
from tests.support.clients import batch, bodies, consume, pump
from tests.support.waiting import wait_until

HOME, NEAR, FAR = REGIONS = ("eu-west", "eu-east", "us-central")
QUEUE = "orders"
LOADS = {"256 bytes": "-n 150000 -d -w 1000", "64 KiB": "-n 4000 -s 65536 -d -w 100"}
BRIDGE = "regions"
CLONE_NEWNET = 0x40000000


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


def leave_the_machines_network():
    """From here on, this process and its children have only a bridge."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET):
        sys.exit(f"This needs root, to make network namespaces: {os.strerror(ctypes.get_errno())}.")
    ip(f"link add {BRIDGE} type bridge")
    ip(f"address add 10.0.0.1/24 dev {BRIDGE}")
    ip(f"link set {BRIDGE} up")


@contextmanager
def host(address):
    """Yield the words that run a command on a new host."""
    cable = f"to-{address}"
    name = f"meshbroker-{os.getpid()}-{address}"
    ip(f"netns add {name}")
    try:
        ip(f"link add {cable} type veth peer name eth0 netns {name}")
        ip(f"link set {cable} master {BRIDGE} up")
        ip(f"-n {name} address add {address}/24 dev eth0")
        for device in ("lo", "eth0"):
            ip(f"-n {name} link set {device} up")
        yield ["ip", "netns", "exec", name]
    finally:
        ip(f"netns delete {name}")


class Mesh:
    def __init__(self, stack, command, folder, tls):
        self._command = command
        self._folder = folder
        self._addresses = {name: f"10.0.0.{at}" for at, name in enumerate(REGIONS, 20 if tls else 10)}
        self._hosts = {name: stack.enter_context(host(each)) for name, each in self._addresses.items()}
        self.ca_file = folder / "mesh/ca.pem"
        nodes = [f"{name}={address}" for name, address in self._addresses.items()]
        arguments = ["init", *nodes, "--queue", QUEUE, "--dir", folder / "mesh", *["--no-tls"] * (not tls)]
        subprocess.run([command, *arguments], check=True, stdout=subprocess.DEVNULL)
        for name in REGIONS:
            shutil.copytree(folder / "mesh" / name, folder / name)
            if tls:  # the one edit, so that the link's TLS can be measured apart from the clients'
                with (folder / name / "node.toml").open("a") as config:
                    config.write('\n[amqp]\nlisten = "0.0.0.0:5672"\n')
        shutil.rmtree(folder / "mesh/shared")  # which no host would have
        for name in REGIONS:
            stack.enter_context(started([*self._hosts[name], command], folder / name))
        for name in REGIONS:
            wait_until(
                lambda name=name: self.ask(name, "status", "--mesh").returncode == 0, f"{name}'s links"
            )

    def ask(self, name, *arguments):
        arguments = [
            *self._hosts[name],
            self._command,
            *arguments,
            "--config",
            self._folder / name / "node.toml",
        ]
        return subprocess.run(arguments, capture_output=True, text=True)

    def url(self, name, scheme="amqp"):
        password = (self._folder / "mesh/secrets/app.password").read_text().strip()
        return f"{scheme}://app:{password}@{self._addresses[name]}/"

    def connect(self, name):
        parameters = pika.URLParameters(self.url(name, "amqps"))
        context = ssl.create_default_context(cafile=self.ca_file)
        parameters.ssl_options = pika.SSLOptions(context, parameters.host)
        return pika.BlockingConnection(parameters)

    def wait_demand(self, name, wanted):
        def is_wanted():
            log = (self._folder / HOME / "log").read_text()
            return log.rfind(f"{name} wants queue") > log.rfind(f"{name} no longer wants queue")

        wait_until(lambda: is_wanted() == wanted, f"{name}'s demand to be {wanted}")


def check_priority(mesh):
    """Each region has a consumer, and the one that gets the messages then leaves."""
    channels = {name: mesh.connect(name).channel() for name in REGIONS}
    received = {name: consume(channel, QUEUE) for name, channel in channels.items()}
    for name in (NEAR, FAR):
        mesh.wait_demand(name, True)
    with mesh.connect(HOME) as connection:
        publisher = connection.channel()
        for name, channel in channels.items():
            sent = batch(name, 20)
            for body in sent:
                publisher.basic_publish("", QUEUE, body)
            has_all = pump(channel, lambda name=name, sent=sent: bodies(received[name]) == sent)
            wait_until(has_all, f"{name} to get every message")
            print(f"Published at {HOME}: all {len(sent)} went to {name}, whose consumer now leaves.")
            channel.basic_ack(multiple=True)
            channel.connection.close()
            mesh.wait_demand(name, False)


def compare(options, secure, plain):
    os.environ["SSL_CERT_FILE"] = str(secure.ca_file)
    head("Workload", "Options", "With TLS", "p50, p99 ms", "Without", "p50, p99 ms", "Ratio")
    for size, workload in LOADS.items():
        workload = scaled(workload, options.scale)

        def across(mesh, scheme, workload=workload):
            urls = [mesh.url(name, scheme) for name in (HOME, NEAR)]
            outcome = load(options.meshbroker, urls, f"{workload} -q {QUEUE}")
            mesh.wait_demand(NEAR, False)
            return outcome

        rounds = [
            (across(secure, "amqp"), across(plain, "amqp"), across(secure, "amqps")) for _ in range(ROUNDS)
        ]
        compared(f"{size}, TLS on the link", workload, [(link, none) for link, none, _ in rounds])
        compared(f"{size}, TLS for the clients too", workload, [(every, none) for _, none, every in rounds])


def main():
    options = add_arguments(argparse.ArgumentParser(description=__doc__)).parse_args()
    warnings.filterwarnings("ignore", "BlockingConnection is deprecated")
    leave_the_machines_network()
    subprocess.run([options.meshbroker, "--version"], check=True)
    with scratch_folder() as folder, ExitStack() as stack:
        secure = Mesh(stack, options.meshbroker, Path(folder, "tls"), tls=True)
        print(secure.ask(FAR, "status", "--mesh").stdout)
        check_priority(secure)
        print()
        compare(options, secure, Mesh(stack, options.meshbroker, Path(folder, "plain"), tls=False))


if __name__ == "__main__":
    main()
