"""JSON on its way in: typed access to one object, with errors that name the field."""

import json
import struct
from typing import NoReturn

from meshbroker.manage.http.errors import ApiError
from meshbroker.wire.values.errors import AmqpError
from meshbroker.wire.values.scalars import to_bytes, to_text
from meshbroker.wire.values.tables import MAX_NESTING, Table, decode_table, encode_table

_TABLE_BYTES = 64 << 10  # leaves room for the rest of a frame


class Fields:
    """rabbitmqadmin sends flags and numbers as strings, and RabbitMQ writes an empty object as []."""

    def __init__(self, value: object, what: str = "the body") -> None:
        if value != [] and not isinstance(value, dict):
            raise ApiError(400, f"{what} must be a JSON object")
        self.values: Table = value if isinstance(value, dict) else {}

    @classmethod
    def parse(cls, body: bytes | bytearray) -> "Fields":
        try:
            return cls(json.loads(body or b"{}", parse_constant=_no_constant))
        except (ValueError, RecursionError) as error:
            raise ApiError(400, f"the body is not JSON: {error}") from None

    def has(self, key: str) -> bool:
        return self.values.get(key) is not None

    def raw(self, key: str, default: str | None = None) -> bytes:
        value = self._get(key, default)
        if not isinstance(value, str):
            _wrong(key, "a string")
        try:
            return to_bytes(value)
        except UnicodeEncodeError:
            _wrong(key, "valid Unicode")

    def name(self, key: str, default: str | None = None) -> str:
        raw = self.raw(key, default)
        if len(raw) > 255:
            _wrong(key, "at most 255 bytes long")
        return to_text(raw)

    def choice(self, key: str, choices: tuple[str, ...], default: str | None = None) -> str:
        value = self.name(key, default)
        if value not in choices:
            _wrong(key, f"one of {', '.join(choices)}")
        return value

    def flag(self, key: str, default: bool = False) -> bool:
        value = self._get(key, default)
        text = str(value).lower() if isinstance(value, bool | str) else ""  # Python's clients send True
        if text not in ("true", "false"):
            _wrong(key, "true or false")
        return text == "true"

    def integer(self, key: str, lowest: int, highest: int, default: int | None = None) -> int:
        value = self._get(key, default)
        if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) <= 20:
            value = int(value)
        if type(value) is not int or not lowest <= value <= highest:
            _wrong(key, f"an integer from {lowest} to {highest}")
        return value

    def items(self, key: str) -> list[object]:
        value = self._get(key, [])
        if not isinstance(value, list):
            _wrong(key, "a list")
        return value

    def inner(self, key: str) -> "Fields":
        return Fields(self._get(key, {}), key)

    def table(self, key: str) -> Table:
        try:
            encoded = encode_table(self.inner(key).values)
            if len(encoded) > _TABLE_BYTES:
                _wrong(key, f"at most {_TABLE_BYTES} bytes long")
            return decode_table(encoded)
        except (ValueError, struct.error, RecursionError, AmqpError):
            _wrong(
                key,
                "an AMQP table: valid Unicode, names of at most 255 bytes, integers of at most 64 bits, "
                f"nested at most {MAX_NESTING} deep",
            )

    def _get(self, key: str, default: object) -> object:
        if not self.has(key) and default is None:
            raise ApiError(400, f"{key} is missing")
        return self.values[key] if self.has(key) else default


def _wrong(key: str, wanted: str) -> NoReturn:
    raise ApiError(400, f"{key} must be {wanted}")


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is no number")
