"""A throwaway RabbitMQ, to compare with and to link to.

It is Debian's installed rabbitmq-server, unless RABBITMQ_PEER holds a command that runs another. That is
given PORT DIR PLUGIN,PLUGIN... and stays in the foreground. It serves AMQP on 127.0.0.1:PORT, has DIR as its
HOME, and may use PORT+10000 (for rabbitmq_management), PORT+20000 and PORT+30000.
"""

import os
import re
import shlex
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pytest

from tests.support.clients import connect
from tests.support.node import amqp_url
from tests.support.ports import HOST, reserved_port
from tests.support.waiting import wait_until

COMMAND = "RABBITMQ_PEER"
# Not the wrapper on PATH, which switches to the system's user and folders.
_SERVER = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")
START_S = 100
_HTTP, _ERLANG, _EPMD = 10_000, 20_000, 30_000
_PORTS = range(1100, 2700)  # so that all four lie below those of outgoing connections
# One scheduler runs Erlang's processes in turn however busy the machine is, and none of them spins.
_FRUGAL = "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none"

# A start costs about 10 s of CPU. Tests with this mark run on one worker, and so share its fixtures.
shares_rabbitmq = pytest.mark.xdist_group("rabbitmq")


@dataclass(frozen=True)
class RabbitMQ:
    """The login is guest/guest."""

    port: int
    http_port: int | None  # with rabbitmq_management
    command_pid: int = 0

    @property
    def url(self):
        return amqp_url(self.port)

    @property
    def pid(self):
        """Of its Erlang machine."""
        pids = [self.command_pid]
        for pid in pids:
            if Path(f"/proc/{pid}/comm").read_text().startswith("beam"):
                return pid
            pids.extend(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
        raise LookupError("the command has started no Erlang machine")

    @property
    def name(self):
        return f"RabbitMQ {'.'.join(map(str, self.version))}"

    @cached_property
    def version(self):
        """Such as (4, 0, 5)."""
        with connect(self.port) as connection:
            text = connection._impl.server_properties["version"]
        return tuple(int(number) for number in re.findall(r"\d+", text)[:3])


def missing_rabbitmq():
    """Why none can be run, or ""."""
    if os.environ.get(COMMAND) or _SERVER.exists():
        return ""
    return f"needs Debian's rabbitmq-server, or a command in {COMMAND}: there is no {_SERVER}"


@contextmanager
def running_rabbitmq(folder, plugins=(), *, frugal=True, port=None, **settings):
    """Yield a RabbitMQ that keeps all its state in `folder`, or skip the test if there is none.

    `settings` are those of its application `rabbit`. `frugal` keeps Debian's to one core. To restart
    one, give its `port`, after which it may have named its data.
    """
    if reason := missing_rabbitmq():
        pytest.skip(reason)
    # Erlang runs this file of its home folder as it starts, however it is configured otherwise.
    (folder / ".erlang").write_text(
        "".join(
            f"application:set_env(rabbit, {key}, {value}, [{{persistent, true}}]).\n"
            for key, value in settings.items()
        )
    )
    log = folder / "rabbitmq.log"
    with ExitStack() as stack:
        port = port or stack.enter_context(reserved_port(_PORTS, (0, _HTTP, _ERLANG, _EPMD)))
        rabbitmq = RabbitMQ(port, port + _HTTP if "rabbitmq_management" in plugins else None)
        # The command may end before its Erlang machine does.
        stack.callback(wait_until, lambda: not _is_listening(port), "RabbitMQ to stop")
        if command := os.environ.get(COMMAND):
            arguments = [*shlex.split(command), str(port), folder, ",".join(plugins)]
            server = stack.enter_context(_process(arguments, log, os.environ))
        else:
            server = stack.enter_context(_debians(rabbitmq, folder, plugins, frugal, log))

        def is_ready():
            assert server.poll() is None, f"RabbitMQ exited:\n{log.read_text()}"
            return _is_listening(port) and _is_listening(rabbitmq.http_port or port)

        wait_until(is_ready, f"RabbitMQ to start; see {log}", START_S)
        yield replace(rabbitmq, command_pid=server.pid)


@contextmanager
def _debians(rabbitmq, folder, plugins, frugal, log):
    (folder / "rabbitmq.conf").write_text(_config(rabbitmq))
    (folder / "enabled_plugins").write_text(f"[{','.join(plugins)}].\n")
    environment = _environment(folder, rabbitmq.port, frugal)
    # Erlang would start its port mapper as a daemon, which outlives it.
    with _process(["epmd"], folder / "epmd.log", environment):
        wait_until(lambda: _is_listening(rabbitmq.port + _EPMD), "epmd to listen")
        with _process([_SERVER], log, environment) as server:
            yield server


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


def _environment(folder, port, frugal):
    return {
        "PATH": os.environ["PATH"],
        "LANG": "C.UTF-8",
        "HOME": str(folder),
        "ERL_EPMD_ADDRESS": HOST,
        "ERL_EPMD_PORT": str(port + _EPMD),
        "RABBITMQ_NODENAME": "test@localhost",
        "RABBITMQ_DIST_PORT": str(port + _ERLANG),
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": f"{_FRUGAL if frugal else ''} -start_epmd false",
        "RABBITMQ_CONF_ENV_FILE": os.devnull,
        "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
        "RABBITMQ_ADVANCED_CONFIG_FILE": str(folder / "advanced.config"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "enabled_plugins"),
        "RABBITMQ_MNESIA_BASE": str(folder / "data"),
        "RABBITMQ_LOG_BASE": str(folder / "log"),
    }


@contextmanager
def _process(command, log, environment):
    """Run a program in a process group of its own, all of which is killed when the block ends."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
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
