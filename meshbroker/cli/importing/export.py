"""Reading RabbitMQ's exported definitions. Errors quote no value, as any may be a password."""

import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import cattrs

from meshbroker.config.document import read_bytes
from meshbroker.config.errors import BadValue, ConfigError

MAX_BYTES = 64 << 20

Table = dict[str, Any]


@dataclass
class Vhost:
    name: str
    metadata: Table = field(default_factory=dict)


@dataclass
class User:
    name: str
    password_hash: str = ""
    hashing_algorithm: str = "rabbit_password_hashing_sha256"
    tags: list[str] = field(default_factory=list)
    limits: Table = field(default_factory=dict)


@dataclass
class Permission:
    user: str
    vhost: str
    configure: str
    write: str
    read: str


@dataclass
class TopicPermission:
    user: str
    vhost: str
    exchange: str


@dataclass
class Queue:
    name: str
    vhost: str
    durable: bool
    auto_delete: bool = False
    arguments: Table = field(default_factory=dict)


@dataclass
class Exchange:
    name: str
    vhost: str
    type: str
    durable: bool
    auto_delete: bool = False
    internal: bool = False
    arguments: Table = field(default_factory=dict)


@dataclass
class Binding:
    source: str
    vhost: str
    destination: str
    destination_type: str
    routing_key: str = ""
    arguments: Table = field(default_factory=dict)


@dataclass
class Policy:
    name: str
    vhost: str
    pattern: str
    definition: Table
    apply_to: str = "all"
    priority: int = 0


@dataclass
class Parameter:
    name: str
    vhost: str
    component: str
    value: Any = None


@dataclass
class GlobalParameter:
    name: str


@dataclass
class Export:
    vhosts: list[Vhost] = field(default_factory=list)
    users: list[User] = field(default_factory=list)
    permissions: list[Permission] = field(default_factory=list)
    topic_permissions: list[TopicPermission] = field(default_factory=list)
    queues: list[Queue] = field(default_factory=list)
    exchanges: list[Exchange] = field(default_factory=list)
    bindings: list[Binding] = field(default_factory=list)
    policies: list[Policy] = field(default_factory=list)
    parameters: list[Parameter] = field(default_factory=list)
    global_parameters: list[GlobalParameter] = field(default_factory=list)
    unknown_lists: list[str] = field(default_factory=list)

    def parameters_of(self, component: str) -> list[Parameter]:
        return [each for each in self.parameters if each.component == component]


_SECTIONS = [each.name for each in fields(Export) if each.name != "unknown_lists"]
_KINDS = {str: "a string", bool: "true or false", int: "an integer", dict: "an object", list: "a list"}


def read_export(path: Path, vhost: str | None) -> Export:
    """`vhost` is for the items that name none."""
    document = _parse(path)
    if not isinstance(document, dict) or not document.keys() & _SECTIONS:
        raise ConfigError(
            f"{path} holds no RabbitMQ definitions; export them with `rabbitmqctl export_definitions FILE`"
        )
    converter = cattrs.Converter()
    for kind in (str, bool, int):
        converter.register_structure_hook(kind, _exactly)
    converter.register_structure_hook_func(lambda kind: kind == Table, _table)
    converter.register_structure_hook_func(lambda kind: kind == list[str], _names)
    sections = {key: document[key] for key in _SECTIONS if document.get(key) is not None}
    for key, items in sections.items():
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise ConfigError(f"{path}: {key} must be a list of objects")
    vhost = vhost or _sole_vhost(sections) or "/"
    sections = {key: [_normalised(vhost, item) for item in items] for key, items in sections.items()}
    try:
        export = converter.structure(sections, Export)
    except cattrs.BaseValidationError as error:
        problem, _, place = cattrs.transform_error(error, "", _in_words)[0].rpartition(" @ .")
        raise ConfigError(f"{path}: {place} {problem}") from None
    lists = (key for key, value in document.items() if value and isinstance(value, list))
    export.unknown_lists = [key for key in lists if key not in _SECTIONS]
    return export


def _parse(path: Path) -> object:
    try:
        document = json.loads(read_bytes(path, MAX_BYTES, "export one virtual host at a time"))
        json.dumps(document, ensure_ascii=False).encode()  # an escape can spell half a character
    except BadValue as error:
        raise ConfigError(f"{path} {error}") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ConfigError(f"{path} is not valid JSON ({place}): {error.msg}; export it again") from None
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (RecursionError, ValueError):
        raise ConfigError(f"{path} holds a number too long or a value nested too deeply") from None
    return document


def _sole_vhost(sections: dict[str, list[Table]]) -> str | None:
    """An export of one virtual host lists none, and names it only in its parameters and policies."""
    named = [item.get("vhost") for key in ("parameters", "policies") for item in sections.get(key, ())]
    names = {name for name in named if isinstance(name, str)}
    return names.pop() if len(names) == 1 and "vhosts" not in sections else None


def _normalised(vhost: str, item: Table) -> Table:
    return {"vhost": vhost} | {
        key.replace("-", "_"): value for key, value in item.items() if value is not None
    }


def _exactly(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError(f"must be {_KINDS[kind]}")
    return value


def _table(value: object, _kind: object) -> Any:
    return {} if value == [] else _exactly(value, dict)  # to Erlang, an empty table is an empty list


def _names(value: object, _kind: object) -> list[str]:
    if isinstance(value, str):  # tags, before RabbitMQ 3.9
        return value.replace(",", " ").split()
    return [_exactly(each, str) for each in _exactly(value, list)]


def _in_words(error: BaseException, _kind: object) -> str:
    return "is missing" if isinstance(error, KeyError) else str(error)
