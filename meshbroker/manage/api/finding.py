"""Searching a queue's messages, here or in every region, a stretch with each request."""

import base64
import json

from starlette.responses import Response

from meshbroker.broker.base.selector.parsing import selector_of
from meshbroker.manage.api.getting import describe_payload
from meshbroker.manage.api.properties import decode_properties
from meshbroker.manage.api.regions import no_such_queue
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.fields import Fields
from meshbroker.manage.http.replies import Row, reply, to_json
from meshbroker.manage.http.waiting import Paced
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.survey.asking import UNREADABLE, Place, Survey
from meshbroker.manage.survey.search import MOST_BODY_BYTES, MOST_MESSAGES
from meshbroker.manage.survey.shapes import shaped
from meshbroker.operations.consuming import readable_queue, require_readable
from meshbroker.wire.values.errors import AmqpError
from meshbroker.wire.values.scalars import to_text

_WORK_S = 1.0  # no enquiry begins after this
_MOST_BYTES = 8 << 20
_PROGRESS = {
    "region": str,
    "vhost": str,
    "scanned": int,
    "withheld": int,
    "exists": bool,
    "mark": (dict, type(None)),
}


class _Cursor:
    """How far the search has come at each place. The caller keeps it, so nothing in it grants a right."""

    def __init__(self, fields: Fields) -> None:
        try:
            text = base64.urlsafe_b64decode(fields.raw("cursor", "")) or b"[]"
            rows: list[Row] = shaped(json.loads(text), [_PROGRESS])
        except (ValueError, RecursionError):
            raise ApiError(400, "cursor must be one that an earlier answer gave") from None
        self._rows = {(each["region"], each["vhost"]): each for each in rows}

    def at(self, place: Place) -> Row:
        """Its `mark` is None once the place is searched to its end."""
        start = {"region": place.region, "vhost": place.vhost, "scanned": 0, "withheld": 0}
        return self._rows.setdefault((place.region, place.vhost), start | {"exists": False, "mark": {}})

    def counts(self, places: list[Place]) -> Row:
        return {
            key: sum(self.at(each)[key] for each in places) if places else None
            for key in ("scanned", "withheld")
        }

    def encode(self) -> str:
        return base64.urlsafe_b64encode(json.dumps(list(self._rows.values())).encode()).decode()


def _describe(place: Place, row: Row, as_base64: bool) -> Row:
    """Raises ValueError, IndexError or AmqpError for what no node would send."""
    return row | {
        "id": f"{place.region}/{place.vhost}/{row['id']}",
        "region": place.region,
        "properties": decode_properties(base64.b64decode(row["properties"])),
        **describe_payload(base64.b64decode(row["payload"]), row["payload_bytes"], as_base64),
    }


async def _find(call: Call) -> Response:
    fields = await call.body()
    name, mesh = call.path.name("queue"), fields.flag("mesh")
    require_readable(call.actor(), name)
    if name in call.vhost().queues or not mesh:
        readable_queue(call.actor(), name)
    where = to_text(fields.raw("where", ""))
    selector_of(where)
    limit = fields.integer("limit", 1, MOST_MESSAGES, 100)
    truncate = fields.integer("truncate", 0, MOST_BODY_BYTES, 4096)
    as_base64 = fields.choice("encoding", ("auto", "base64"), "auto") == "base64"
    cursor, survey = _Cursor(fields), Survey(call, name)
    await survey.discover(mesh=mesh)

    messages: list[Row] = []
    until, room_bytes = call.backend.now() + _WORK_S, _MOST_BYTES
    for place in (place for places in survey.by_region().values() for place in places):
        at = cursor.at(place)
        while place.answers and at["mark"] is not None:
            if len(messages) >= limit or room_bytes < 0 or call.backend.now() > until:
                break
            request = {"where": where, "limit": limit - len(messages), "truncate": truncate}
            if (answer := await survey.ask(place, "find", mark=at["mark"], **request)) is None:
                break
            try:
                found = [_describe(place, row, as_base64) async for row in Paced(answer["messages"])]
            except (ValueError, IndexError, AmqpError):
                place.fail("refused", UNREADABLE)
                break
            messages += found
            room_bytes -= len(to_json(found))
            at |= {key: at[key] + answer[key] for key in ("scanned", "withheld")}
            at |= {"mark": answer["mark"], "exists": at["exists"] or answer["exists"]}

    summary = survey.summary(cursor.counts)
    more = any(cursor.at(each)["mark"] is not None for each in survey.answering)
    if summary["complete"] and not more and not any(cursor.at(each)["exists"] for each in survey.places):
        raise no_such_queue(call, mesh)
    scanned = cursor.counts(survey.places)["scanned"]
    return reply(
        summary | {"scanned": scanned, "messages": messages, "cursor": cursor.encode() if more else None}
    )


ROUTES = [route("POST", "/api/queues/{vhost}/{queue}/find", _find)]
