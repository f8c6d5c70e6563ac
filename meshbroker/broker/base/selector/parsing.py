"""Parses a selector, and refuses the type errors that show without a message.

From the loosest to the tightest: OR, AND, NOT, comparisons and other tests, + and -, * and /, signs.
"""

from difflib import get_close_matches
from typing import Final

from meshbroker.broker.base.selector.expressions import (
    Arithmetic,
    BuiltIn,
    Comparison,
    Expression,
    Header,
    In,
    IsNull,
    Junction,
    Like,
    Literal,
    Not,
    Selector,
    between,
)
from meshbroker.broker.base.selector.fields import BUILT_INS, IDS, PREFIX
from meshbroker.broker.base.selector.ids import as_stored
from meshbroker.broker.base.selector.like import parse_pattern
from meshbroker.broker.base.selector.numerals import parse_number
from meshbroker.broker.base.selector.tokens import (
    END,
    NAME,
    NUMERAL,
    QUOTED_NAME,
    TEXT,
    Token,
    refusal_at,
    shown,
    tokenize,
)
from meshbroker.broker.base.selector.values import ANY, COMPARISONS, CONDITION, NUMBER, STRING

MOST_CHARACTERS: Final = 4096
MOST_NESTING: Final = 32
_MOST_SCANS: Final = 16  # no turn can end within one selector


def parse_selector(text: str) -> Selector:
    if len(text) > MOST_CHARACTERS:
        raise refusal_at(MOST_CHARACTERS, f"at most {MOST_CHARACTERS}", f"{len(text)} characters")
    return Selector(text, _Parser(text).whole())


def selector_of(text: str) -> Selector | None:
    """As in JMS, an empty one is none."""
    return parse_selector(text) if text.strip() else None


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = tokenize(text)
        self._at = 0
        self._depth = 0
        self._scans = 0

    def whole(self) -> Expression:
        first = self._peek()
        condition = self._junction("OR")
        if self._peek().kind != END:
            raise self._peek().refusal("an operator or the end")
        return self._require(CONDITION, condition, first)

    def _peek(self) -> Token:
        return self._tokens[self._at]

    def _take(self) -> Token:
        self._at += 1
        return self._tokens[self._at - 1]

    def _accept(self, kind: str) -> bool:
        if self._peek().kind != kind:
            return False
        self._at += 1
        return True

    def _expect(self, kind: str, expected: str) -> Token:
        if self._peek().kind != kind:
            raise self._peek().refusal(expected)
        return self._take()

    def _descend(self, token: Token) -> None:
        self._depth += 1
        if self._depth > MOST_NESTING:
            raise token.refusal(f"brackets, NOT and signs to be nested at most {MOST_NESTING} deep")

    def _require(self, kind: str, expression: Expression, first: Token) -> Expression:
        """Check the kind of what has just been read, from `first` on."""
        if kind != ANY and expression.kind not in (kind, ANY):
            last = self._tokens[self._at - 1]
            source = self._text[first.start : last.start + len(last.source)]
            raise refusal_at(first.start, kind, f"{shown(source)} ({expression.kind})")
        return expression

    def _junction(self, keyword: str) -> Expression:
        operands: list[Expression] = []
        while True:
            first = self._peek()
            operand = self._junction("AND") if keyword == "OR" else self._negation()
            if not operands and self._peek().kind != keyword:
                return operand
            operands.append(self._require(CONDITION, operand, first))
            if not self._accept(keyword):
                return Junction(keyword == "OR", operands)

    def _negation(self) -> Expression:
        if self._peek().kind != "NOT":
            return self._test()
        self._descend(self._take())
        first = self._peek()
        operand = self._require(CONDITION, self._negation(), first)
        self._depth -= 1
        return Not(operand)

    def _test(self) -> Expression:
        first = self._peek()
        left = self._chain("+", "-")
        operator = self._peek().kind
        if operator in ("!=", "=="):
            raise self._peek().refusal("<>" if operator == "!=" else "=")
        if operator in COMPARISONS:
            kind = left.kind if operator in ("=", "<>") else NUMBER
            self._require(kind, left, first)
            self._take()
            right = self._operand(kind)
            return Comparison(COMPARISONS[operator], _facing(right, left), _facing(left, right))
        if self._accept("IS"):
            negated = self._accept("NOT")
            self._expect("NULL", "NULL" if negated else "NULL or NOT NULL")
            return Not(IsNull(left)) if negated else IsNull(left)
        negated = operator == "NOT"
        word = self._tokens[self._at + 1] if negated else self._peek()
        if word.kind not in ("BETWEEN", "IN", "LIKE"):
            if negated:
                raise word.refusal("BETWEEN, IN or LIKE")
            return left
        self._require(NUMBER if word.kind == "BETWEEN" else STRING, left, first)
        self._at += 2 if negated else 1
        if word.kind == "BETWEEN":
            low = self._operand(NUMBER)
            self._expect("AND", "AND")
            return between(left, low, self._operand(NUMBER), negated)
        test = self._in(left) if word.kind == "IN" else self._like(left)
        return Not(test) if negated else test

    def _operand(self, kind: str) -> Expression:
        first = self._peek()
        return self._require(kind, self._chain("+", "-"), first)

    def _in(self, operand: Expression) -> Expression:
        self._expect("(", "(")
        choices = {self._expect(TEXT, STRING).unquoted()}
        while self._accept(","):
            choices.add(self._expect(TEXT, STRING).unquoted())
        self._expect(")", "a comma or )")
        return In(operand, {as_stored(each) for each in choices} if _is_id(operand) else choices)

    def _like(self, operand: Expression) -> Expression:
        written = self._expect(TEXT, "a pattern in single quotes")
        escape = ""
        if self._accept("ESCAPE"):
            token = self._take()
            if token.kind != TEXT or len(token.unquoted()) != 1:
                raise token.refusal("one character in single quotes")
            escape = token.unquoted()
        pattern = parse_pattern(written.unquoted(), escape)
        if pattern is None:
            raise written.refusal("a character after the pattern's last escape character")
        self._scans += pattern.scans
        if self._scans > _MOST_SCANS:
            raise written.refusal(f"at most {_MOST_SCANS} patterns that have a _ between two %")
        return Like(operand, pattern)

    def _chain(self, one: str, other: str) -> Expression:
        """A sum or a product, by its two operators."""
        operands: list[Expression] = []
        operators: list[str] = []
        while True:
            first = self._peek()
            operand = self._chain("*", "/") if one == "+" else self._signed()
            more = self._peek().kind in (one, other)
            if not operands and not more:
                return operand
            operands.append(self._require(NUMBER, operand, first))
            if not more:
                return Arithmetic(operands, operators)
            operators.append(self._take().kind)

    def _signed(self) -> Expression:
        if self._peek().kind not in ("+", "-"):
            return self._primary()
        sign = self._take()
        first = self._peek()
        if self._accept(NUMERAL):
            return _number(first, sign.kind == "-")
        self._descend(sign)
        operand = self._require(NUMBER, self._signed(), first)
        self._depth -= 1
        return Arithmetic([Literal(NUMBER, 0), operand], [sign.kind])

    def _primary(self) -> Expression:
        token = self._take()
        if token.kind == "(":
            self._descend(token)
            inner = self._junction("OR")
            self._expect(")", "an operator or )")
            self._depth -= 1
            return inner
        if token.kind == NAME:
            return _named(token)
        if token.kind == QUOTED_NAME:
            return Header(token.unquoted())
        if token.kind == TEXT:
            return Literal(STRING, token.unquoted())
        if token.kind == NUMERAL:
            return _number(token, False)
        if token.kind in ("TRUE", "FALSE"):
            return Literal(CONDITION, token.kind == "TRUE")
        hint = "; test for null with IS NULL" if token.kind == "NULL" else ""
        raise token.refusal(f"a name, a value or ({hint}")


def _is_id(expression: Expression) -> bool:
    return isinstance(expression, BuiltIn) and expression.name in IDS


def _facing(other: Expression, operand: Expression) -> Expression:
    """The operand, as it is to be compared with the other."""
    if _is_id(other) and isinstance(operand, Literal) and isinstance(operand.value, str):
        return Literal(STRING, as_stored(operand.value))
    return operand


def _number(token: Token, negative: bool) -> Expression:
    value = parse_number(token.source, negative)
    if value is None:
        raise token.refusal("a number as Java writes it, in the range of its type")
    return Literal(NUMBER, value)


def _named(token: Token) -> Expression:
    name = token.source
    if name in BUILT_INS:
        return BuiltIn(name)
    if name.startswith(PREFIX):
        known = [each for each in BUILT_INS if each.startswith(PREFIX)]
        raise token.refusal(f"a property, such as {get_close_matches(name[:64], known, 1, 0.0)[0]}")
    if "." in name:
        raise token.refusal("double quotes around a header's name that has a dot")
    return Header(name)
