"""Lists, with RabbitMQ's parameters: name, use_regex, sort, sort_reverse, page, page_size and columns."""

import math
from collections.abc import Awaitable, Callable, Iterable
from operator import itemgetter
from typing import Any, TypeVar

from starlette.responses import Response

from meshbroker.config.patterns import MATCH_S, BadPattern, Overrun, Pattern
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.replies import Row, encoded_reply, reply, to_json
from meshbroker.manage.http.waiting import Paced
from meshbroker.manage.requests.calls import Call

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
    try:
        compiled = Pattern(pattern, ignore_case=True)
    except BadPattern as error:
        raise ApiError(400, f"name {error}") from None

    def matches(name: str) -> bool:
        try:
            return compiled.found_in(name, MATCH_S)
        except Overrun as overrun:
            raise ApiError(400, f"{overrun}; simplify it") from None

    return matches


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
