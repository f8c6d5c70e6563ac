"""The form of each topic's answer. Another node's is checked, and only the known fields are kept."""

import math
from typing import Any

from meshbroker.manage.survey.figures import FIGURES
from meshbroker.manage.survey.holders import IDENTITY

_NONE = type(None)
_NUMBER = (int, float)
_COUNTS = dict.fromkeys(FIGURES, int)
_NEIGHBOUR = {"name": str, "state": str, "reason": str, "loans": int}
_LINK = {"upstream_vhost": str, "kind": str, "priority": int, "round_trip_ms": _NUMBER}
_NEIGHBOURS = {
    "limit": str,
    "links": [_NEIGHBOUR | _LINK | {"rate": (*_NUMBER, _NONE)}],
    "borrowers": [_NEIGHBOUR],
}
_MESSAGE = {
    **dict.fromkeys(("id", "state", "exchange", "routing_key", "properties", "payload"), str),
    **dict.fromkeys(("held_s", "due_in_s"), (*_NUMBER, _NONE)),
    "held_by": (str, _NONE),
    "redelivered": bool,
    "payload_bytes": int,
}
_HOLDER = {"kind": str, "messages": int, "borrowed": int, "oldest_s": (*_NUMBER, _NONE)}

SHAPES: dict[str, object] = {
    "neighbours": _NEIGHBOURS,
    "status": {
        **_NEIGHBOURS,
        "version": str,
        "uptime_s": _NUMBER,
        "alarms": [str],
        "draining": bool,
        "problems": [str],
        "totals": _COUNTS | {"queues": int},
    },
    "queues": {"queues": [{"name": str, **_COUNTS}], "more": bool},
    "holders": {
        "exists": bool,
        "holders": [{**_HOLDER, **dict.fromkeys(IDENTITY, (str, int, _NONE))}],
        "loans": [{"region": str, "messages": int, "oldest_s": _NUMBER, "connected": bool}],
    },
    "find": {"exists": bool, "messages": [_MESSAGE], "scanned": int, "withheld": int, "mark": (dict, _NONE)},
}


def shaped(value: object, shape: Any) -> Any:
    """Raises ValueError."""
    if isinstance(shape, dict):
        if isinstance(value, dict):
            return {key: shaped(value.get(key), inner) for key, inner in shape.items()}
    elif isinstance(shape, list):
        if isinstance(value, list):
            return [shaped(item, shape[0]) for item in value]
    elif isinstance(value, shape) and (not isinstance(value, float) or math.isfinite(value)):
        return value
    raise ValueError("an answer has another form")
