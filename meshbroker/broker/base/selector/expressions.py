"""A parsed selector: a tree that is evaluated against a message's fields.

Chains of operators are lists, so a tree is only as deep as its text is nested.
"""

from typing import Final

from meshbroker.broker.base.message import Message
from meshbroker.broker.base.selector.fields import BUILT_INS, Fields
from meshbroker.broker.base.selector.like import Pattern
from meshbroker.broker.base.selector.values import (
    ANY,
    CONDITION,
    EQUAL,
    GREATER,
    LESS,
    NUMBER,
    calculate,
    compare,
    is_unknown,
)

_NODE_NS: Final = 30  # about what one node takes, compiled
_USUAL_BYTES: Final = 256


class Expression:
    def __init__(self, kind: str, operands: list["Expression"], own_ns: int = _NODE_NS) -> None:
        self.kind = kind
        self.cost_ns: int = own_ns + sum([operand.cost_ns for operand in operands])

    def evaluate(self, fields: Fields) -> object:
        raise NotImplementedError


class Literal(Expression):
    def __init__(self, kind: str, value: object) -> None:
        super().__init__(kind, [])
        self.value = value

    def evaluate(self, fields: Fields) -> object:
        return self.value


class Header(Expression):
    def __init__(self, name: str) -> None:
        super().__init__(ANY, [])
        self._name = name

    def evaluate(self, fields: Fields) -> object:
        return fields.header(self._name)


class BuiltIn(Expression):
    def __init__(self, name: str) -> None:
        super().__init__(BUILT_INS[name], [])
        self.name = name

    def evaluate(self, fields: Fields) -> object:
        return fields.built_in(self.name)


class Arithmetic(Expression):
    """From left to right. There is one operator fewer than there are operands."""

    def __init__(self, operands: list[Expression], operators: list[str]) -> None:
        super().__init__(NUMBER, operands, 2 * _NODE_NS * len(operators))
        self._operands = operands
        self._operators = operators

    def evaluate(self, fields: Fields) -> object:
        value = self._operands[0].evaluate(fields)
        for index, operator in enumerate(self._operators):
            value = calculate(operator, value, self._operands[index + 1].evaluate(fields))
        return value


class Comparison(Expression):
    def __init__(self, wanted: int, left: Expression, right: Expression) -> None:
        super().__init__(CONDITION, [left, right])
        self._wanted = wanted
        self._left = left
        self._right = right

    def evaluate(self, fields: Fields) -> object:
        return compare(self._wanted, self._left.evaluate(fields), self._right.evaluate(fields))


class In(Expression):
    def __init__(self, operand: Expression, choices: set[str]) -> None:
        super().__init__(CONDITION, [operand])
        self._operand = operand
        self._choices = choices

    def evaluate(self, fields: Fields) -> object:
        value = self._operand.evaluate(fields)
        if is_unknown(value):
            return None
        return isinstance(value, str) and value in self._choices


class Like(Expression):
    def __init__(self, operand: Expression, pattern: Pattern) -> None:
        super().__init__(CONDITION, [operand], pattern.cost_ns)
        self._operand = operand
        self._pattern = pattern

    def evaluate(self, fields: Fields) -> object:
        value = self._operand.evaluate(fields)
        if is_unknown(value):
            return None
        return isinstance(value, str) and self._pattern.matches(value)


class IsNull(Expression):
    def __init__(self, operand: Expression) -> None:
        super().__init__(CONDITION, [operand])
        self._operand = operand

    def evaluate(self, fields: Fields) -> object:
        return self._operand.evaluate(fields) is None


class Not(Expression):
    def __init__(self, operand: Expression) -> None:
        super().__init__(CONDITION, [operand])
        self._operand = operand

    def evaluate(self, fields: Fields) -> object:
        value = self._operand.evaluate(fields)
        return not value if isinstance(value, bool) else None


class Junction(Expression):
    """One operand with the decisive value settles it: true for OR, false for AND."""

    def __init__(self, decisive: bool, operands: list[Expression]) -> None:
        super().__init__(CONDITION, operands)
        self._decisive = decisive
        self._operands = operands

    def evaluate(self, fields: Fields) -> object:
        unknown = False
        for operand in self._operands:
            value = operand.evaluate(fields)
            if not isinstance(value, bool):
                unknown = True
            elif value == self._decisive:
                return value
        return None if unknown else not self._decisive


def between(operand: Expression, low: Expression, high: Expression, negated: bool) -> Expression:
    """As JMS spells it out. With unlike types, NOT BETWEEN is false just as BETWEEN is."""
    if negated:
        return Junction(True, [Comparison(LESS, operand, low), Comparison(GREATER, operand, high)])
    at_least = Comparison(GREATER | EQUAL, operand, low)
    return Junction(False, [at_least, Comparison(LESS | EQUAL, operand, high)])


def scaled_steps(steps: int, message: Message) -> int:
    """A pattern takes longer on larger properties."""
    return steps * (1 + len(message.properties) // _USUAL_BYTES) // 2


class Selector:
    def __init__(self, text: str, condition: Expression) -> None:
        self.text = text
        self.steps: int = (condition.cost_ns + 999) // 1000  # about the microseconds that `matches` takes
        self._condition = condition

    def steps_for(self, message: Message) -> int:
        return scaled_steps(self.steps, message)

    def matches(self, fields: Fields) -> bool:
        """Unknown is no match."""
        value = self._condition.evaluate(fields)
        return isinstance(value, bool) and value
