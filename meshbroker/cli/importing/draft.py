"""The node's file as an import builds it. An item gets in only if a node would accept it."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, get_args, get_type_hints

import tomli_w

from meshbroker.broker.broker import trial_broker
from meshbroker.cli.importing.export import Table
from meshbroker.config.addresses import Address
from meshbroker.config.errors import BadValue, ConfigError
from meshbroker.config.load import load
from meshbroker.config.os_errors import in_words
from meshbroker.config.settings import NodeSettings, Settings
from meshbroker.config.structure import make_converter
from meshbroker.exchanges.installed import Installed
from meshbroker.log import log

_TABLES = ("vhosts", "users", "exchanges", "queues", "bindings", "policies", "upstreams", "routes")
_KINDS = {table: get_args(get_type_hints(Settings)[table])[0] for table in _TABLES}


def label(noun: str, name: str, vhost: str = "/") -> str:
    return f"{noun} {name!r}" + ("" if vhost == "/" else f" in vhost {vhost!r}")


def if_set(**values: object) -> Table:
    return {key: value for key, value in values.items() if value}


def _try_quietly(settings: Settings) -> None:
    """The notes say what a node would log."""
    log.disabled = True
    try:
        trial_broker(settings, Installed(settings).find)
    finally:
        log.disabled = False


class Draft:
    def __init__(self, name: str, listen: str, path: Path) -> None:
        for option, check, value in (("--name", NodeSettings, name), ("--listen", Address.parse, listen)):
            try:
                check(value)
            except BadValue as error:
                raise ConfigError(f"{option} {error.problem}") from None
        self.name = name
        self.items: dict[str, list[Table]] = {table: [] for table in _TABLES}
        self.names: dict[tuple[str, str], set[str]] = defaultdict(set)  # by table and vhost
        self._listen = listen
        self._path = path
        self._passwords: dict[Path, str] = {}
        self._notes: dict[str, None] = {}
        self._converter = make_converter(path.parent)

    def note(self, what: str, text: str) -> None:
        self._notes[f"{what}: {text}"] = None

    def leave_out(self, what: str, why: str) -> None:
        self.note(what, f"left out: {why}")

    def has_vhost(self, name: str) -> bool:
        return name == "/" or name in self.names["vhosts", "/"]

    def fault(self, item: Table, kind: Any) -> str | None:
        """Why the loader would refuse the item as this kind of table."""
        try:
            self._converter.structure(item, kind)
            tomli_w.dumps(item)
        except BadValue as error:
            return str(error)
        except (TypeError, KeyError):
            return "it holds a null, which TOML cannot spell"
        return None

    def add(self, table: str, what: str, item: Table) -> bool:
        """Returns whether it got in. If not, a note says why."""
        vhost = item.get("vhost", "/")
        fault = self.fault(item, _KINDS[table])
        if not self.has_vhost(vhost):
            fault = f"there is no vhost {vhost!r}"
        elif item.get("name") in self.names[table, vhost]:
            fault = "an earlier one has that name"
        if fault is not None:
            self.leave_out(what, fault)
            return False
        if "name" in item:
            self.names[table, vhost].add(item["name"])
        self.items[table].append(
            {key: value for key, value in item.items() if (key, value) != ("vhost", "/")}
        )
        return True

    def unused(self, table: str, vhost: str, name: str) -> str:
        """That name, or one like it if it is taken."""
        while name in self.names[table, vhost] or (table, name) == ("upstreams", self.name):
            name += "_"
        return name

    def keep_password(self, item: Table, password: str) -> None:
        """`item` is in the draft. Names may differ only in case or vhost, so the files are numbered."""
        path = self._path.with_name(
            f"{self._path.stem}.{len(self._passwords) + 1}-{item['name'][:64]}.password"
        )
        self._passwords[path] = password + "\n"
        item["password_file"] = path.name

    def write(self) -> None:
        """All or nothing, over no file that exists, and private: the hashes are quick to crack."""
        if not self.items["users"] and not Address.parse(self._listen).is_loopback:
            raise ConfigError(
                f"--listen {self._listen} is beyond loopback, which needs users, and the export has none "
                "that a node can take (guest is left out); leave out --listen, then add users to the file"
            )
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with ExitStack() as undo:
                for path, text in {self._path: "\n".join(self._toml()), **self._passwords}.items():
                    with open(path, "x", encoding="utf-8", opener=partial(os.open, mode=0o600)) as file:
                        undo.callback(path.unlink)
                        file.write(text)
                settings = load(self._path)
                _try_quietly(settings)
                undo.pop_all()
        except FileExistsError as error:
            raise ConfigError(
                f"{error.filename} exists, and import overwrites nothing; choose another --output"
            ) from None
        except OSError as error:
            raise ConfigError(f"cannot write {error.filename or self._path}: {in_words(error)}") from None
        except ConfigError as error:
            raise ConfigError(f"nothing was written, as the result would not be valid: {error}") from None

    def summary(self) -> Iterator[str]:
        counts = ", ".join(f"{table}: {len(items)}" for table, items in self.items.items() if items)
        yield f"Wrote {self._path} ({counts or 'no definitions'})"
        for path in self._passwords:
            yield f"Wrote {path}"
        yield ""
        yield "Not carried over, or changed:" if self._notes else "Everything was carried over."
        yield from (f"- {note}" for note in self._notes)
        if self.items["users"]:
            yield ""
            yield "A node with users lends only what it federates. An export does not show which queues other"
            yield "brokers take from this one: if any do, add a policy with federated = true for those."
        if any("url" in item for item in self.items["upstreams"] + self.items["routes"]):
            yield ""
            yield "Its [[upstreams]] and [[routes]] take messages once the node runs."
            yield "Comment them out for as long as RabbitMQ's own should have those."

    def _toml(self) -> Iterator[str]:
        yield tomli_w.dumps({"node": {"name": self.name}, "amqp": {"listen": self._listen}})
        for table, items in self.items.items():
            for item in items:
                # The library would write short items as one inline array, which no [[table]] can extend.
                yield tomli_w.dumps({table: item}).replace(f"[{table}]", f"[[{table}]]", 1)
