"""A throwaway RabbitMQ, from Debian's package, to compare with and to link to."""

import os
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.node import amqp_url
from tests.support.ports import HOST, reserved_port
from tests.support.waiting import wait_until

# Not the wrapper on PATH, which switches to the system's user and folders.
SERVER = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")
START_S = 100
# One scheduler runs Erlang's processes in turn however busy the machine is, and none of them spins.
ERLANG_FLAGS = "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false"

# A start costs about 10 s of CPU. Tests with this mark run on one worker, and so share its fixtures.
shares_rabbitmq = pytest.mark.xdist_group("rabbitmq")


@dataclass(frozen=True)
class RabbitMQ:
    """The login is guest/guest."""

    port: int
    http_port: int | None  # with rabbitmq_management

    @property
    def url(self):
        return amqp_url(self.port)


@contextmanager
def running_rabbitmq(folder, plugins=(), *, frugal=True, **settings):
    """Yield a RabbitMQ that keeps all its state in `folder`, or skip the test if none is installed."""
    if not SERVER.exists():
        pytest.skip(f"needs Debian's rabbitmq-server: there is no {SERVER}")
    with ExitStack() as stack:
        port, http_port, epmd_port, erlang_port = (stack.enter_context(reserved_port()) for _ in range(4))
        rabbitmq = RabbitMQ(port, http_port if "rabbitmq_management" in plugins else None)
        (folder / "rabbitmq.conf").write_text(_config(rabbitmq))
        terms = ", ".join(f"{{{key}, {value}}}" for key, value in settings.items())
        (folder / "advanced.config").write_text(f"[{{rabbit, [{terms}]}}].\n")
        (folder / "enabled_plugins").write_text(f"[{','.join(plugins)}].\n")
        environment = _environment(folder, epmd_port, erlang_port)

        if not frugal:
            environment["RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS"] = "-start_epmd false"

        # Erlang would start its port mapper as a daemon, which outlives it.
        stack.enter_context(_process("epmd", folder / "epmd.log", environment))
        wait_until(lambda: _is_listening(epmd_port), "epmd to listen")

        log = folder / "rabbitmq.log"
        server = stack.enter_context(_process(SERVER, log, environment))

        def is_ready():
            assert server.poll() is None, f"RabbitMQ exited:\n{log.read_text()}"
            return b"Server startup complete" in log.read_bytes() and _is_listening(port)

        wait_until(is_ready, f"RabbitMQ to start; see {log}", START_S)
        yield rabbitmq


def _config(rabbitmq):
    settings = {
        "listeners.tcp.1": f"{HOST}:{rabbitmq.port}",
        "distribution.listener.interface": HOST,
        "log.console": "true",
        "log.file": "false",
    }
    if rabbitmq.http_port:
        settings |= {"management.tcp.ip": HOST, "management.tcp.port": rabbitmq.http_port}
    return "".join(f"{key} = {value}\n" for key, value in settings.items())


def _environment(folder, epmd_port, erlang_port):
    return {
        "PATH": os.environ["PATH"],
        "LANG": "C.UTF-8",
        "HOME": str(folder),
        "ERL_EPMD_ADDRESS": HOST,
        "ERL_EPMD_PORT": str(epmd_port),
        "RABBITMQ_NODENAME": "test@localhost",
        "RABBITMQ_DIST_PORT": str(erlang_port),
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": ERLANG_FLAGS,
        "RABBITMQ_CONF_ENV_FILE": os.devnull,
        "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
        "RABBITMQ_ADVANCED_CONFIG_FILE": str(folder / "advanced.config"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "enabled_plugins"),
        "RABBITMQ_MNESIA_BASE": str(folder / "data"),
        "RABBITMQ_PID_FILE": str(folder / "pid"),
        "RABBITMQ_LOG_BASE": str(folder / "log"),
    }


@contextmanager
def _process(program, log, environment):
    """Run a program in a process group of its own, all of which is killed when the block ends."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            [program],
            cwd=log.parent,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
    try:
        yield process
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
