"""Reading the arguments that the broker knows. It accepts any other, and neither uses nor compares it."""

from meshbroker.wire.values.errors import AmqpError, Refusal
from meshbroker.wire.values.scalars import to_bytes
from meshbroker.wire.values.tables import Table


class Arguments:
    """Typed access to one declaration's table. `what` names the declared thing in errors."""

    def __init__(self, table: Table, what: str) -> None:
        self._table = table
        self._what = what

    def invalid(self, name: str, reason: str) -> AmqpError:
        return Refusal(f"invalid arg '{name}' for {self._what}: {reason}")

    def integer(self, name: str, lowest: int, highest: int) -> int | None:
        if name not in self._table:
            return None
        value = self._table[name]
        if not isinstance(value, int) or isinstance(value, bool) or not lowest <= value <= highest:
            raise self.invalid(name, f"expected an integer from {lowest} to {highest}, got {value!r}")
        return value

    def integers(self, name: str, highest: int, most: int) -> tuple[int, ...] | None:
        if name not in self._table:
            return None
        value = self._table[name]
        items = value if isinstance(value, list) else []
        numbers = [each for each in items if isinstance(each, int) and not isinstance(each, bool)]
        if not 0 < len(items) == len(numbers) <= most or not all(0 <= each <= highest for each in numbers):
            raise self.invalid(
                name, f"expected a list of 1 to {most} integers from 0 to {highest}, got {value!r}"
            )
        return tuple(numbers)

    def flag(self, name: str) -> bool | None:
        if name not in self._table:
            return None
        value = self._table[name]
        if not isinstance(value, bool):
            raise self.invalid(name, f"expected true or false, got {value!r}")
        return value

    def name(self, name: str) -> str | None:
        if name not in self._table:
            return None
        value = self._table[name]
        if not isinstance(value, str) or len(to_bytes(value)) > 255:
            raise self.invalid(name, f"expected a string of at most 255 bytes, got {value!r}")
        return value

    def text(self, name: str) -> str | None:
        value = self._table.get(name)
        if value is not None and not isinstance(value, str):
            raise self.invalid(name, f"expected a string, got {value!r}")
        return value

    def choice(self, name: str, choices: tuple[str, ...]) -> str | None:
        value = self.name(name)
        if value is not None and value not in choices:
            raise self.invalid(name, f"'{value}' is not supported; use one of {', '.join(choices)}")
        return value


def require_same(what: str, name: str, received: object, current: object) -> None:
    if received != current:
        raise Refusal(
            f"inequivalent arg '{name}' for {what}: "
            f"received {_show(received)} but current is {_show(current)}"
        )


def _show(value: object) -> str:
    if value is None:
        return "none"
    return f"'{str(value).lower() if isinstance(value, bool) else value}'"
