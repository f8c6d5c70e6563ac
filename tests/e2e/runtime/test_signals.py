"""SIGHUP and systemd, with a real process."""

import signal
import socket
import uuid
from dataclasses import replace

import pytest

from meshbroker.config.addresses import Address
from meshbroker.config.changes import applicable
from meshbroker.config.errors import ConfigError
from meshbroker.config.settings import AmqpSettings, Settings
from meshbroker.config.users import UserSettings
from tests.support.waiting import TIMEOUT_S


@pytest.mark.parametrize("abstract", [False, True])
def test_sighup_reloads_and_systemd_hears_of_each_state(mesh, tmp_path, monkeypatch, abstract):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    name = f"@meshbroker-{uuid.uuid4()}" if abstract else "notify"
    node = mesh.node("signalled")
    node.environment["NOTIFY_SOCKET"] = name
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(name.replace("@", "\0"))
        systemd.settimeout(TIMEOUT_S)

        def hear():
            return dict(line.split("=", 1) for line in systemd.recv(4096).decode().splitlines())

        def reload_with(text):
            with node.data_dir.with_name("node.toml").open("a") as file:
                file.write(text)
            node.process.send_signal(signal.SIGHUP)
            assert hear().keys() == {"RELOADING", "MONOTONIC_USEC"}
            return hear()

        node.launch()
        assert hear()["READY"] == "1"
        channel = node.channel()
        assert reload_with('[[queues]]\nname = "jobs"\n') == {"READY": "1", "STATUS": "serving"}
        node.wait_log("reload: queue 'jobs': added")
        state = reload_with("durable = true\n")
        assert state["READY"] == "1" and "bad file" in state["STATUS"]
        assert "queues[0].durable is not a setting" in node.wait_log("reload refused")
        channel.queue_declare("jobs", passive=True)
        node.close_clients()
        node.stop()
        assert hear()["STOPPING"] == "1"


def test_the_last_user_cannot_go_while_the_running_listener_is_beyond_loopback():
    wanted = Settings()
    users = (UserSettings("app", read=".*"),)
    running = replace(wanted, users=users, amqp=AmqpSettings(Address("0.0.0.0", 5672)))
    with pytest.raises(ConfigError, match=r"until the node restarts, amqp\.listen .* no users"):
        applicable(running, wanted)
