"""From parsed TOML to dataclasses, strictly: no value is coerced, and no key is ignored."""

import dataclasses
import difflib
import os
from collections.abc import Callable, Iterator
from datetime import date, time
from functools import partial
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

import cattrs

from meshbroker.config import checks
from meshbroker.config.addresses import Address, Url
from meshbroker.config.errors import BadValue

_MAX_NESTING = 16

_KINDS: dict[type, str] = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "a table",
}
_WANTED: dict[type, str] = {
    **_KINDS,
    bool: "true or false without quotes",
    int: "an integer without quotes",
    float: "a number without quotes",
    str: "a string in quotes",
    list: "a list in [brackets]",
}


def make_converter(folder: Path) -> cattrs.Converter:
    """A converter that raises `BadValue` at the first fault. Paths are taken relative to `folder`."""
    converter = cattrs.Converter()
    converter.register_structure_hook_func(_is_table, partial(_table, converter))
    converter.register_structure_hook_func(_is_list, partial(_list, converter))
    converter.register_structure_hook_func(_is_arguments, _arguments)
    for kind in (bool, int, str):
        converter.register_structure_hook(kind, _exactly)
    converter.register_structure_hook(float, _number)
    converter.register_structure_hook(Path, partial(_path, folder))
    for parsed in (Address, Url):
        converter.register_structure_hook(parsed, lambda value, kind: kind.parse(_exactly(value, str)))
    return converter


def all_keys(kind: Any) -> Iterator[str]:
    """The keys of a table and of every table under it."""
    if _is_table(kind):
        for key, field in _fields(kind).items():
            yield key
            yield from all_keys(field.type)
    for inner in get_args(kind):
        yield from all_keys(inner)


def check_outline(document: dict[str, Any], kind: Any) -> None:
    """Raise unless each key is known, and each table or list of tables is one: then documents can merge."""
    fields = _known_fields(document, kind)
    for key, value in document.items():
        under(key, _check_shape, value, _unless_none(fields[key].type))


def anchored(value: Any, kind: Any, folder: Path) -> Any:
    """The parsed value, with its relative paths starting at `folder`. Faults are left for the converter."""
    kind = _unless_none(kind)
    if kind is Path and isinstance(value, str) and value:
        return os.path.join(folder, os.path.expanduser(value))
    if _is_list(kind) and isinstance(value, list):
        return [anchored(item, get_args(kind)[0], folder) for item in value]
    if _is_table(kind) and isinstance(value, dict):
        kinds = {key: field.type for key, field in _fields(kind).items()}
        return {key: anchored(item, kinds.get(key), folder) for key, item in value.items()}
    return value


def _check_shape(value: object, kind: Any) -> None:
    if _is_table(kind):
        _known_fields(value, kind)
    elif _is_list(kind) and _is_table(get_args(kind)[0]) and not isinstance(value, list):
        raise BadValue("must be a list of tables; put each item under a header in [[double brackets]]")


def _is_table(kind: Any) -> bool:
    return dataclasses.is_dataclass(kind) and kind not in (Address, Url)


def _unless_none(kind: Any) -> Any:
    if isinstance(kind, UnionType):
        return next(inner for inner in get_args(kind) if inner is not NoneType)
    return kind


def _is_list(kind: object) -> bool:
    return get_origin(kind) is tuple


def _is_arguments(kind: object) -> bool:
    return get_origin(kind) is dict


def _fields(kind: Any) -> dict[str, dataclasses.Field[Any]]:
    return {field.name: field for field in dataclasses.fields(kind) if not field.metadata.get("derived")}


def _known_fields(value: object, kind: Any) -> dict[str, dataclasses.Field[Any]]:
    if not isinstance(value, dict):
        raise BadValue(f"must be a table, not {_describe(value)}; put its keys under a header in [brackets]")
    fields = _fields(kind)
    for key in value:
        if key in getattr(kind, "REFUSED_KEYS", ()):
            raise BadValue(kind.REFUSED_KEYS[key], key=key)
        if key not in fields:
            raise BadValue(f"is not a setting; {_suggest(key, fields)}", key=_show_key(key))
    return fields


def _table(converter: cattrs.Converter, value: Any, kind: Any) -> Any:
    # Unknown keys come first, because a misspelt key also leaves one missing.
    fields = _known_fields(value, kind)
    for key, field in fields.items():
        if key not in value and field.default is field.default_factory is dataclasses.MISSING:
            raise BadValue(f'is missing; add {key} = "..."', key=key)
    return kind(**{key: under(key, converter.structure, value[key], fields[key].type) for key in value})


def _list(converter: cattrs.Converter, value: object, kind: Any) -> tuple[Any, ...]:
    item_kind = get_args(kind)[0]
    if item_kind is Url and not isinstance(value, list):
        return (converter.structure(value, Url),)
    _check_shape(value, kind)
    items = enumerate(_exactly(value, list))
    return tuple(under(f"[{index}]", converter.structure, item, item_kind) for index, item in items)


def _arguments(value: object, _kind: object) -> Any:
    return _field_value(_exactly(value, dict), 1)


def _field_value(value: object, depth: int) -> object:
    """Refuse what an AMQP field table cannot hold."""
    if isinstance(value, date | time):
        raise BadValue("is a date or time, which an argument cannot be; write a number or a string")
    if isinstance(value, int):
        checks.in_range("", value, -(2**63))
    if depth > _MAX_NESTING:
        raise BadValue(f"is nested more than {_MAX_NESTING} deep; simplify it")
    if isinstance(value, list):
        for index, item in enumerate(value):
            under(f"[{index}]", _field_value, item, depth + 1)
    if isinstance(value, dict):
        for key, item in value.items():
            checks.short_string(_show_key(key), key)
            under(_show_key(key), _field_value, item, depth + 1)
    return value


def under(key: str, structure: Callable[[Any, Any], Any], value: object, kind: Any) -> Any:
    """Structure one part of a table or list, and add its key to the path of any fault."""
    try:
        return structure(value, kind)
    except BadValue as error:
        dot = "." if error.key and not error.key.startswith("[") else ""
        raise BadValue(error.problem, key=f"{key}{dot}{error.key}") from None


def _exactly(value: Any, kind: type) -> Any:
    # Not isinstance: to Python, True is an integer.
    if type(value) is not kind:
        raise BadValue(f"must be {_WANTED[kind]}, not {_describe(value)}")
    return value


def _number(value: object, kind: type) -> Any:
    # By way of text, a huge integer becomes inf, which the setting refuses, and not an OverflowError.
    return float(str(value)) if type(value) is int else _exactly(value, kind)


def _path(folder: Path, value: object, _kind: type) -> Path:
    text: str = _exactly(value, str)
    if not text:
        raise BadValue("is empty; give a path, or remove the key")
    if any(character < " " for character in text):
        raise BadValue("holds a control character; write a path with / or in 'single quotes'")
    return folder / os.path.expanduser(text)


def _describe(value: object) -> str:
    """Name a value's type. The value itself may be a secret."""
    if isinstance(value, date | time):
        return "a date or time"
    return "a decimal number" if isinstance(value, float) else _KINDS[type(value)]


def _suggest(key: str, fields: dict[str, dataclasses.Field[Any]]) -> str:
    if key == "include":
        return "move it to the top of the file, above the first [table]"
    kinds = {name: _unless_none(field.type) for name, field in fields.items()}
    homes = [f"[{name}]" for name, kind in kinds.items() if _is_table(kind) and key in _fields(kind)]
    if homes:
        return f"move it under {' or '.join(homes)}"
    if close := difflib.get_close_matches(key.lower(), fields, n=1):
        return f"did you mean {close[0]}?"
    return f"remove it, or use one of: {', '.join(fields)}"


def _show_key(key: str) -> str:
    if key.replace("-", "_").isidentifier():
        return key
    # A quoted key can hold anything: terminal escapes, or a URL with its password.
    start, colon, _ = key.partition(":")
    return repr(start + "..." if colon else start)
