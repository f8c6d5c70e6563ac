"""JSON on its way out."""

import json
import math
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import Response

from meshbroker.manage.http.errors import ApiError, Denied
from meshbroker.wire.values.scalars import to_text
from meshbroker.wire.values.tables import Decimal, Timestamp

Row = dict[str, Any]

# ASCII only, so a name's bytes that are not UTF-8 survive, as the escapes \udc80 to \udcff.
to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def reply(value: object, status: int = 200) -> Response:
    return encoded_reply(to_json(value), status)


def encoded_reply(text: str, status: int = 200) -> Response:
    return Response(text, status, media_type="application/json")


def refusal(error: ApiError, headers: Headers) -> Response:
    """A page that marks its requests has a login form of its own, and must know when to show it."""
    from_page = "x-requested-with" in headers
    status = 403 if from_page and isinstance(error, Denied) else error.status
    body = {"error": error.error, "reason": error.reason}
    if status == 404 and not from_page:  # RabbitMQ's clients compare these words
        body |= {"reason": "Not Found", "cause": error.reason}
    response = reply(body, status)
    if status == 401 and not from_page:
        response.headers["www-authenticate"] = 'Basic realm="meshbroker", charset="UTF-8"'
    return response


def plain(value: object) -> Any:
    """A field table, or any value in one, in JSON's types."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, bytes):
        return to_text(value)
    if isinstance(value, Timestamp):
        return value.value
    if isinstance(value, Decimal):
        return value.digits / 10**value.scale
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
