"""A throwaway node."""

import copy
import socket
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import tomli_w

from meshbroker.config.errors import ConfigError
from meshbroker.config.load import load
from meshbroker.testing.lifetime import Lifetime, off_the_loop
from meshbroker.testing.run import Run

Config = Mapping[str, Any]

HOST = "127.0.0.1"


def merged(*configs: Config) -> dict[str, Any]:
    """Tables are joined key by key, and lists of tables end to end."""
    result: dict[str, Any] = {}
    for config in configs:
        for key, value in copy.deepcopy(dict(config)).items():
            before = result.get(key)
            if isinstance(before, dict) and isinstance(value, dict):
                value = before | value
            elif isinstance(before, list) and isinstance(value, list):
                value = before + value
            result[key] = value
    return result


class Node(Lifetime):
    """A real node on a free loopback port, on a thread of this process, with its data in a temporary folder.

    `config` has the tables of a node's file. It may be changed, and counts from the next start or reload.
    """

    def __init__(self, name: str = "local", config: Config | None = None) -> None:
        self.name = name
        self.config = merged(config or {})
        self.host = HOST
        self._socket = _reserve(0)
        self.port: int = self._socket.getsockname()[1]
        self.url = f"amqp://guest:guest@{HOST}:{self.port}/%2F"
        self._folder = tempfile.TemporaryDirectory(prefix="meshbroker-")
        self.data_dir = Path(self._folder.name, "data")
        self._run: Run | None = None
        self._closed = False

    @property
    def running(self) -> bool:
        return self._run is not None

    def listen(self) -> None:
        """From now on a connection waits for the start, and is not refused."""
        if self._closed:
            raise RuntimeError(f"node {self.name} is closed; make a new one")
        self._socket.listen(socket.SOMAXCONN)

    def start(self) -> None:
        if self._run is None:
            self.listen()
            try:
                self._run = Run(load(self._write_config()), self._socket)
            except BaseException:
                self._keep_port()
                raise

    def pause_links(self) -> None:
        """Until the next start. Paused links do not warn of a neighbour's stop."""
        if self._run is not None:
            self._run.pause_links()

    def stop(self) -> None:
        run, self._run = self._run, None
        if run is not None:
            try:
                run.stop()
            finally:
                self._keep_port()

    def close(self) -> None:
        self._closed = True
        try:
            self.stop()
        finally:
            self._socket.close()
            self._folder.cleanup()

    def reload(self) -> list[str]:
        """Apply `config` without a stop, and return what changed."""
        run = self._require_run()
        self._write_config()
        return run.call(run.controls.reload)

    async def areload(self) -> list[str]:
        changes: list[str] = []
        await off_the_loop(lambda: changes.extend(self.reload()))
        return changes

    def backup(self, path: Path | str) -> None:
        run = self._require_run()
        run.call(partial(run.controls.backup, Path(path)))

    def links_down(self, excused: frozenset[str] = frozenset()) -> list[str]:
        run = self._require_run()

        async def look() -> list[str]:
            return [
                f"{self.name}'s {link.label} is not up: {link.reason or 'its bindings are on their way'}"
                for link in run.agent.links.values()
                if link.name not in excused and (not link.up or link.interests.pending)
            ]

        return run.call(look)

    def _require_run(self) -> Run:
        if self._run is None:
            raise RuntimeError(f"node {self.name} is not running")
        return self._run

    def _keep_port(self) -> None:
        self._socket.close()
        if not self._closed:
            self._socket = _reserve(self.port)

    def _write_config(self) -> Path:
        folder = Path(self._folder.name)
        own = {
            "node": {"name": self.name, "data_dir": str(self.data_dir)},
            "amqp": {"listen": f"{HOST}:{self.port}"},
        }
        asked = {table for table in self.config if table != "node" or set(self.config[table]) != {"plugins"}}
        if taken := sorted(own.keys() & asked):
            raise ConfigError(f"a test node sets [{taken[0]}] itself; remove that from its config")
        config = merged({"limits": {"min_free_disk_bytes": 0}}, self.config, own)
        users = config.get("users")
        if users and isinstance(users, list) and "guest" not in _names(users):  # so that `url` works
            (folder / "guest.password").write_text("guest")
            everything = dict.fromkeys(("configure", "write", "read"), ".*")
            vhosts = dict.fromkeys(["/", *_names(config.get("vhosts", []))])
            grants = [{"vhost": vhost, **everything} for vhost in vhosts]
            users.append({"name": "guest", "password_file": "guest.password", "permissions": grants})
        for user in users if isinstance(users, list) else ():
            if _names([user]) == ["guest"] and isinstance(tags := user.get("tags", []), list | tuple):
                user["tags"] = [*tags, "link"]  # a mesh's links log in with `url`
                user.setdefault("nodes", ["*"])
        path = folder / "node.toml"
        try:
            path.write_text(tomli_w.dumps(config), encoding="utf-8")
        except TypeError as error:
            raise ConfigError(
                f"the config of node {self.name} is not what a file could hold: {error}"
            ) from None
        return path


def _names(items: list[Any]) -> list[str]:
    """Whatever is malformed is left for the loader to explain."""
    return [item["name"] for item in items if isinstance(item, dict) and isinstance(item.get("name"), str)]


def _reserve(port: int) -> socket.socket:
    """Bound but not listening: connections are refused, and the port is not given to anyone else."""
    sock = socket.socket()
    try:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind((HOST, port))
    except OSError:
        sock.close()
        raise
    sock.setblocking(False)
    return sock
