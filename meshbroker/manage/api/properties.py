"""A message's properties, between JSON and the bytes that they travel as."""

from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.fields import Fields
from meshbroker.manage.http.replies import Row, plain
from meshbroker.wire.values import properties as props
from meshbroker.wire.values.scalars import short_string
from meshbroker.wire.values.tables import encode_table

_NAMES = (
    "content_type",
    "content_encoding",
    "headers",
    "delivery_mode",
    "priority",
    "correlation_id",
    "reply_to",
    "expiration",
    "message_id",
    "timestamp",
    "type",
    "user_id",
    "app_id",
    "cluster_id",
)
_FLAGS = {name: props.CONTENT_TYPE >> index for index, name in enumerate(_NAMES)}


def encode_properties(fields: Fields) -> bytes:
    for name in fields.values.keys() - _FLAGS.keys():
        raise ApiError(400, f"{name} is not a property; use one of {', '.join(_NAMES)}")
    given = [name for name in _NAMES if fields.has(name)]
    flags = sum(_FLAGS[name] for name in given)
    return flags.to_bytes(2) + b"".join(_encode(fields, name) for name in given)


def decode_properties(raw: bytes) -> Row:
    return {name: _decode(raw, flag) for name, flag in _FLAGS.items() if props.has(raw, flag)}


def _encode(fields: Fields, name: str) -> bytes:
    flag = _FLAGS[name]
    if flag == props.HEADERS:
        return encode_table(fields.table(name))
    if size := props.NUMBER_BYTES.get(flag):
        return fields.integer(name, 0, 256**size - 1).to_bytes(size)
    return short_string(fields.name(name))


def _decode(raw: bytes, flag: int) -> object:
    if flag == props.HEADERS:
        return plain(props.headers(raw))
    return props.number(raw, flag) if flag in props.NUMBER_BYTES else props.text(raw, flag)
