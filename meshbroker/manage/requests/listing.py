"""Lists, with RabbitMQ's parameters: name, use_regex, sort, sort_reverse, page, page_size and columns."""

import math
import re
from collections.abc import Awaitable, Callable, Iterable
from operator import itemgetter
from typing import Any, TypeVar

from starlette.responses import Response

from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.replies import Row, encoded_reply, reply, to_json
from meshbroker.manage.http.waiting import Paced
from meshbroker.manage.requests.calls import Call

_MATCH_S = 0.05  # for one name, as a pattern can take for ever
_MOST_UNROLLED = 50_000
_REPEAT = re.compile(r"\+|\{(\d+)")
_VERBOSE = re.compile(r"\(\?[\w-]*x")  # it lets spaces and comments hide a repeat

Item = TypeVar("Item")


def single(call: Call, row: Row) -> Response:
    return reply(_select(row, _columns(call)))


def shows(call: Call, field: str) -> bool:
    columns = _columns(call)
    return not columns or [field] in columns or call.query.name("sort", "") == field


async def listing(
    call: Call,
    items: Iterable[Item],
    describe: Callable[[Item], Row],
    name_of: Callable[[Item], str] | None = None,
    prepare: Callable[[list[Item]], Awaitable[None]] | None = None,
) -> Response:
    """`items` come in their default order. `prepare` gets those that are about to be described."""
    query = call.query
    chosen = list(items)
    total = len(chosen)
    if query.has("name"):
        matches = _matcher(query.name("name"), query.flag("use_regex"))
        name_of = name_of or (lambda item: str(describe(item).get("name", "")))
        chosen = [item async for item in Paced(chosen) if matches(name_of(item))]
    page = _Page(call, len(chosen))
    sort = query.name("sort", "")
    reverse = query.flag("sort_reverse")
    if not sort:
        chosen = (chosen[::-1] if reverse else chosen)[page.span]
    if prepare is not None:
        await prepare(chosen)
    columns = _columns(call)
    rows: list[tuple[tuple[int, Any], str]] = []
    async for item in Paced(chosen):
        row = describe(item)
        rows.append((_sort_key(row, sort), to_json(_select(row, columns))))
    if sort:
        rows = sorted(rows, key=itemgetter(0), reverse=reverse)[page.span]
    array = f"[{','.join(map(itemgetter(1), rows))}]"
    if not query.has("page"):
        return encoded_reply(array)
    counts = page.counts | {"item_count": len(rows), "total_count": total}
    return encoded_reply(f'{to_json(counts)[:-1]},"items":{array}}}')


class _Page:
    def __init__(self, call: Call, count: int) -> None:
        number = call.query.integer("page", 1, 1 << 31, 1)
        size = call.query.integer("page_size", 1, 500, 100)
        pages = math.ceil(count / size)
        if number > max(pages, 1):
            raise ApiError(400, f"page {number} is past the last, {pages}", "page_out_of_range")
        self.span = slice((number - 1) * size, number * size) if call.query.has("page") else slice(None)
        self.counts = {"page": number, "page_size": size, "page_count": pages, "filtered_count": count}


def _matcher(pattern: str, is_regex: bool) -> Callable[[str], bool]:
    if not is_regex:
        return lambda name: pattern.lower() in name.lower()
    import regex  # unlike re, it can give up; few nodes ever need it

    if _VERBOSE.search(pattern) or _unrolled_size(pattern) > _MOST_UNROLLED:
        raise ApiError(400, "name is a regular expression with too many repeats, or (?x); simplify it")
    try:
        compiled = regex.compile(pattern, regex.IGNORECASE, cache_pattern=False)
    except (regex.error, RecursionError, ValueError, KeyError) as error:
        raise ApiError(400, f"name is not a regular expression: {error}") from None

    def matches(name: str) -> bool:
        try:
            return compiled.search(name, timeout=_MATCH_S) is not None
        except TimeoutError:
            raise ApiError(400, "name is a regular expression that takes too long; simplify it") from None

    return matches


def _unrolled_size(pattern: str) -> int:
    """An upper bound. Compiling has no timeout, and writes out what each repeat must match."""
    of_groups, of_atoms = [1], [1]
    for repeat in _REPEAT.finditer(pattern):
        may_nest = pattern.endswith((")", "}"), 0, repeat.start())
        (of_groups if may_nest else of_atoms).append(int(repeat[1] or 1) + 1)
    return len(pattern) * math.prod(of_groups) * max(of_atoms)


def _columns(call: Call) -> list[list[str]]:
    text = call.query.raw("columns", "").decode(errors="replace")
    return [column.split(".") for column in text.split(",") if column]


def _select(row: Row, columns: list[list[str]]) -> Row:
    if not columns:
        return row
    selected: Row = {}
    for key in dict.fromkeys(column[0] for column in columns if column[0] in row):
        inner = [column[1:] for column in columns if column[0] == key]
        if [] in inner:
            selected[key] = row[key]
        elif isinstance(row[key], dict):
            selected[key] = _select(row[key], inner)
    return selected


def _sort_key(row: Row, field: str) -> tuple[int, Any]:
    value: object = row
    for key in field.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    if value is None:
        return 0, 0
    return (1, value) if isinstance(value, int | float) else (2, str(value))
