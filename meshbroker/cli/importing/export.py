"""Reading RabbitMQ's exported definitions. Errors quote no value, as any may be a password.

A key is a field of a class here, or is known to change nothing, or is listed in `Export.unread`.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

import cattrs

from meshbroker.config.document import read_bytes
from meshbroker.config.errors import BadValue, ConfigError

MAX_BYTES = 64 << 20

Table = dict[str, Any]


@dataclass
class Vhost:
    """With the keys of its `metadata`, which an export repeats beside it or not, by its version."""

    name: str
    description: str = ""
    tags: list[str] = field(default_factory=list)
    default_queue_type: str = "undefined"
    default_delivery_limit: Any = None  # only a node exports it
    limits: Any = None


@dataclass
class User:
    name: str
    password: str = field(default="", repr=False)
    password_hash: str = field(default="", repr=False)
    hashing_algorithm: str = "rabbit_password_hashing_sha256"
    tags: list[str] = field(default_factory=list)
    limits: Any = None
    nodes: list[str] = field(default_factory=list)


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
    write: str
    read: str


@dataclass
class Queue:
    name: str
    vhost: str
    durable: bool = True
    type: str = ""
    auto_delete: bool = False
    arguments: Table = field(default_factory=dict)


@dataclass
class Exchange:
    name: str
    vhost: str
    type: str
    durable: bool = True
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
    source: str = ""


@dataclass
class Parameter:
    name: str
    vhost: str
    component: str
    value: Any = None


@dataclass
class GlobalParameter:
    name: str
    value: Any = None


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
    # The rest are no sections.
    operator_policies: tuple[Policy, ...] = ()  # from the parameters
    major_version: int | None = None  # of the RabbitMQ that wrote it
    from_a_node: bool = False  # if so, it means what it would mean to a node
    vhost_is_guess: bool = False  # that of the items which name none
    unread: tuple[tuple[str, str], ...] = ()  # where, and what of it

    def parameters_of(self, component: str) -> list[Parameter]:
        return [each for each in self.parameters if each.component == component]

    def type_of(self, queue: Queue) -> str:
        """As RabbitMQ would declare it. Only the argument can make a queue anything but the default."""
        if "x-queue-type" in queue.arguments:
            return str(queue.arguments["x-queue-type"])
        default = next((each.default_queue_type for each in self.vhosts if each.name == queue.vhost), "")
        is_classic = "classic" in queue.type or queue.auto_delete or not queue.durable
        return default if default in ("quorum", "stream") and not is_classic else "classic"


_SECTIONS = {
    name: get_args(kind)[0] for name, kind in get_type_hints(Export).items() if get_origin(kind) is list
}
_VERSIONS = ("rabbitmq_version", "rabbit_version")
_ABOUT = (
    "product_name",
    "product_version",
    "rabbitmq_definition_format",
    "original_cluster_name",
    "explanation",
)
_OF_ONE_VHOST = ("metadata", "description", "tags", "default_queue_type", "default_delivery_limit", "limits")
# A later definition updates these. Of queues and exchanges, the first stands.
_UPDATED = ("vhosts", "users", "policies", "parameters")
_REMARK = re.compile(r"[_$#/].*|comments?|description")  # JSON has no comments, so people write these
_KINDS = {str: "a string", bool: "true or false", int: "an integer", dict: "an object", list: "a list"}


def read_export(path: Path, vhost: str | None) -> Export:
    """`vhost` is for the items that name none."""
    unread: list[tuple[str, str]] = []
    document = _parse(path, unread)
    if not isinstance(document, dict) or not document.keys() & _SECTIONS.keys():
        raise ConfigError(
            f"{path} holds no RabbitMQ definitions; export them with `rabbitmqctl export_definitions FILE`"
        )
    sections = {key: document[key] for key in _SECTIONS if document.get(key) is not None}
    for key, items in sections.items():
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise ConfigError(f"{path}: {key} must be a list of objects")
    read = {*_SECTIONS, *_VERSIONS, *_ABOUT}
    from_a_node = document.get("product_name") == "meshbroker"
    for index, item in enumerate(() if from_a_node else sections.get("vhosts", ())):
        if not item.get("metadata") and item.pop("default_queue_type", "") in ("quorum", "stream"):
            unread.append((f"vhosts[{index}]", "as at RabbitMQ, a default_queue_type outside its metadata"))
    original = document.get("original_vhost_name")
    chosen = vhost or (original if isinstance(original, str) else None) or _sole_vhost(sections)
    vhost = chosen or "/"
    is_guess = chosen is None and not sections.get("vhosts")
    if "vhosts" not in sections and document.keys() & {"original_vhost_name", "default_queue_type"}:
        sections["vhosts"] = [{key: document.get(key) for key in _OF_ONE_VHOST} | {"name": vhost}]
        read |= {"original_vhost_name", *_OF_ONE_VHOST}
    unread += [("the export", f"its key {key!r}") for key in _others(document, read)]

    sections = {key: [_normalised(key, item) for item in items] for key, items in sections.items()}
    export = Export(major_version=_major_version(document), from_a_node=from_a_node, vhost_is_guess=is_guess)
    for key, items in sections.items():
        structured = _structured(path, key, items, _SECTIONS[key], vhost)
        setattr(export, key, _latest(key, structured, unread) if key in _UPDATED else structured)
        unread += _unread(key, items, _SECTIONS[key])
    operators = [_as_policy(each) for each in export.parameters_of("operator_policy")]
    export.operator_policies = tuple(_structured(path, "operator_policy", operators, Policy, vhost))
    export.unread = (*unread, *_unread("operator_policy", operators, Policy))
    return export


def _structured(path: Path, section: str, items: list[Table], kind: Any, vhost: str) -> list[Any]:
    converter = cattrs.Converter()
    for plain in (str, bool, int):
        converter.register_structure_hook(plain, _exactly)
    converter.register_structure_hook_func(lambda kind: kind == Table, _table)
    converter.register_structure_hook_func(lambda kind: kind == list[str], _names)
    try:
        return converter.structure([{"vhost": vhost} | item for item in items], list[kind])
    except cattrs.BaseValidationError as error:
        problem, _, place = cattrs.transform_error(error, section, _in_words)[0].rpartition(" @ ")
        raise ConfigError(f"{path}: {place} {problem}") from None


def _latest(section: str, items: list[Any], unread: list[tuple[str, str]]) -> list[Any]:
    places: dict[tuple[str, ...], int] = {}
    for index, item in enumerate(items):
        identity = tuple(getattr(item, key, "") for key in ("name", "vhost", "component"))
        if identity in places:
            unread.append((f"{section}[{places[identity]}]", f"this earlier {item.name!r}"))
        places[identity] = index
    return [items[index] for index in places.values()]


def _unread(section: str, items: list[Table], kind: Any) -> Iterator[tuple[str, str]]:
    read = {"source", *(each.name for each in fields(kind))}  # a node says where each item is defined
    holders: dict[str, list[int]] = defaultdict(list)
    for index, item in enumerate(items):
        for key in _others(item, read):
            holders[key].append(index)
    for key, (first, *rest) in holders.items():
        yield f"{section}[{first}]" + (f" and {len(rest)} more" if rest else ""), f"the key {key!r}"


def _others(table: Table, read: set[str]) -> list[str]:
    return _telling(
        key for key, value in table.items() if key not in read and value not in (None, "", [], {})
    )


def _telling(keys: Iterable[str]) -> list[str]:
    return [key for key in keys if not _REMARK.fullmatch(key)]


def _major_version(document: Table) -> int | None:
    versions = (re.match(r"v?([0-9]{1,4})\b", str(document.get(key))) for key in _VERSIONS)
    return next((int(each[1]) for each in versions if each), None)


def _as_policy(parameter: Parameter) -> Table:
    value = parameter.value if isinstance(parameter.value, dict) else {}
    return _normalised("policies", value) | {"name": parameter.name, "vhost": parameter.vhost}


def _parse(path: Path, unread: list[tuple[str, str]]) -> object:
    def table(pairs: list[tuple[str, Any]]) -> Table:
        last = dict(pairs)
        if len(last) < len(pairs):
            repeated = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]
            unread.extend(
                ("an object that repeats a key", f"all but its last {key!r}") for key in _telling(repeated)
            )
        return last

    try:
        data = read_bytes(path, MAX_BYTES, "export one virtual host at a time")
        document = json.loads(data, object_pairs_hook=table)
        json.dumps(document, ensure_ascii=False).encode()  # an escape can spell half a character
    except BadValue as error:
        raise ConfigError(f"{path} {error}") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ConfigError(
            f"{path} is not valid JSON ({place}): {error.msg}; correct that, or export it again"
        ) from None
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


def _normalised(section: str, item: Table) -> Table:
    pairs = list(item.items())
    if section == "vhosts" and isinstance(item.get("metadata"), dict):
        unset = (("default_queue_type", "undefined"), ("tracing", False))
        pairs = [
            pair
            for pair in (*item["metadata"].items(), *pairs)
            if pair[0] != "metadata" and pair not in unset
        ]
    return {key.replace("-", "_"): value for key, value in pairs if value is not None}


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
