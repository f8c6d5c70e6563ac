"""Random selectors against a naive evaluator, and random garbage."""

import math
import operator
import random
from fractions import Fraction

import pytest

from meshbroker.broker.base.selector.parsing import parse_selector
from meshbroker.wire.values.errors import Refusal
from tests.broker.base.test_selector import with_headers

NAMES = ["a", "A", "b", "x-y"]
NUMBERS = [0, 1, 2, -3, 7, 2**53 + 1, 2**63 - 1, -(2**63), 0.0, 2.0, -0.5, 2.0**53, 1e308]
STRINGS = ["", "a", "ab", "a'b", "1", "a%", "bab"]
VALUES = [*NUMBERS, *STRINGS, *[True, False] * 3, None, b"ab", [1], {}, math.nan, math.inf]
ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
EQUALITY = {"=": operator.eq, "<>": operator.ne}
MATH = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
LEVELS = {"OR": 1, "AND": 2, "NOT": 3, "+": 5, "-": 5, "*": 6, "/": 6, "minus": 7, "name": 8, "value": 8}


def grow(rng, kind, depth):
    def sub(kind):
        return grow(rng, kind, depth - 1)

    if depth <= 0 or kind == "string" or rng.random() < 0.15:
        values = {"string": STRINGS, "number": NUMBERS, "condition": [True, False]}[kind]
        return ("name", rng.choice(NAMES)) if rng.random() < 0.5 else ("value", rng.choice(values))
    if kind == "number":
        op = rng.choice([*MATH, "minus"])
        return (op, sub(kind)) if op == "minus" else (op, sub(kind), sub(kind))
    negated = rng.random() < 0.5
    like = rng.choice(["string", "number", "condition"])
    match rng.randrange(9):
        case 0 | 1:
            return (rng.choice(["AND", "OR"]), sub(kind), sub(kind))
        case 2:
            return ("NOT", sub(kind))
        case 3:
            return (rng.choice([*ORDER]), sub("number"), sub("number"))
        case 4:
            return (rng.choice([*EQUALITY]), sub(like), sub(like))
        case 5:
            return ("BETWEEN", sub("number"), negated, sub("number"), sub("number"))
        case 6:
            return ("IN", sub("string"), negated, rng.sample(STRINGS, rng.randint(1, 3)))
        case 7:
            return ("LIKE", sub("string"), negated, rng.choices([*"ab%%_", "!%"], k=rng.randrange(4)))
    return ("IS", sub(like), negated)


def write(rng, tree, level=0):
    def word(text):
        return " " + "".join(rng.choice([c, c.lower()]) for c in text) + " "

    def quote(text):
        return "'" + text.replace("'", "''") + "'"

    op, first, *rest = tree
    own = LEVELS.get(op, 4)
    match tree:
        case ("name", name):
            parts = [f'"{name}"' if "-" in name or rng.random() < 0.2 else name]
        case ("value", bool()):
            parts = [word(str(first).upper())]
        case ("value", value):
            parts = [quote(value) if isinstance(value, str) else repr(value)]
        case ("NOT" | "minus", _):
            parts = [word(op) if op == "NOT" else "-", write(rng, first, own)]
        case ("IS", _, negated):
            parts = [write(rng, first, 5), word("IS NOT NULL" if negated else "IS NULL")]
        case ("BETWEEN" | "IN" | "LIKE", _, negated, detail, *_):
            parts = [write(rng, first, 5), word("NOT " * negated + op)]
            if op == "BETWEEN":
                parts += [write(rng, detail, 5), word("AND"), write(rng, tree[4], 5)]
            elif op == "IN":
                parts += ["(", ",".join(map(quote, detail)), ")"]
            else:
                parts += [quote("".join(detail)), word("ESCAPE") + "'!'" if "!%" in detail else ""]
        case _:
            left = write(rng, first, 5 if own == 4 else own)
            parts = [left, word(op) if op.isalpha() else op, write(rng, rest[0], own + 1)]
    text = "".join(part + rng.choice(["", "", " ", "\t", "\r\n"]) for part in parts)
    return f"({text})" if own < level or rng.random() < 0.1 else text


def naive_like(pattern, text):
    if not pattern:
        return not text
    if pattern[0] == "%":
        return any(naive_like(pattern[1:], text[n:]) for n in range(len(text) + 1))
    return bool(text) and pattern[0] in ("_", text[0], "!" + text[0]) and naive_like(pattern[1:], text[1:])


def naive_math(op, a, b):
    if not {type(a), type(b)} <= {int, float} or (op == "/" and b == 0):
        return None
    if float in (type(a), type(b)):
        result = MATH[op](float(a), float(b))
        return result if math.isfinite(result) else None
    result = math.trunc(MATH[op](Fraction(a), Fraction(b)))
    return result if result in range(-(2**63), 2**63) else None


def naive_compare(op, a, b):
    types = {type(a), type(b)}
    if types & {type(None), list, dict}:
        return None
    if types == {int, float}:
        return naive_compare(op, float(a), float(b))
    if len(types) == 2 or (op in ORDER and types & {str, bool}):
        return False
    return (ORDER | EQUALITY)[op](a, b)


def naive(tree, headers):
    def of(tree):
        return naive(tree, headers)

    def rank(tree):
        value = of(tree)
        return 2 if value is True else 0 if value is False else 1

    match tree:
        case ("name", name):
            value = headers.get(name)
            return value.decode() if isinstance(value, bytes) else value
        case ("value", value):
            return value
        case ("NOT", a):
            return [True, None, False][rank(a)]
        case ("AND" | "OR" as op, a, b):
            return [False, None, True][(min if op == "AND" else max)(rank(a), rank(b))]
        case ("minus", a):
            return naive_math("*", -1, of(a))
        case ("IS", a, negated):
            return (of(a) is None) != negated
        case ("BETWEEN", a, False, low, high):
            return of(("AND", (">=", a, low), ("<=", a, high)))
        case ("BETWEEN", a, True, low, high):
            return of(("OR", ("<", a, low), (">", a, high)))
        case ("IN" | "LIKE" as op, a, negated, detail):
            value = of(a)
            if value is None or isinstance(value, list | dict):
                return None
            found = isinstance(value, str) and (value in detail if op == "IN" else naive_like(detail, value))
            return found != negated
        case (op, a, b):
            return (naive_math if op in MATH else naive_compare)(op, of(a), of(b))


@pytest.mark.parametrize("seed", range(4))
def test_selectors_agree_with_a_naive_evaluator(seed):
    rng = random.Random(seed)
    messages = [{name: rng.choice(VALUES) for name in NAMES if rng.random() < 0.9} for _ in range(100)]
    pairs = [(headers, with_headers(headers)) for headers in messages]
    for _ in range(400):
        tree = grow(rng, "condition", rng.randint(1, 4))
        text = write(rng, tree)
        selector, opposite = parse_selector(text), parse_selector(f"NOT ({text})")
        for headers, fields in rng.sample(pairs, 8):
            expected = naive(tree, headers)
            assert selector.matches(fields) is (expected is True), (text, headers)
            assert opposite.matches(fields) is (expected is False), (text, headers)


def test_like_agrees_with_a_naive_matcher():
    rng = random.Random(0)
    for _ in range(3000):
        pattern = rng.choices([*"aab%%%__", "!%", "!_", "!!"], k=rng.randrange(7))
        text = "".join(rng.choices("aaaabb%_!", k=rng.randrange(7)))
        selector = parse_selector(f"v LIKE '{''.join(pattern)}' ESCAPE '!'")
        assert selector.matches(with_headers({"v": text})) is naive_like(pattern, text), (pattern, text)


def test_garbage_raises_nothing_but_a_refusal():
    rng = random.Random(0)
    scraps = [*"()'\"=<>+-*/,._019efxbpL \0é²\udcff", " NOT ", " IN ", " LIKE ", " ESCAPE ", " IS ", "amqp."]
    fields = with_headers({"a": 1})
    for _ in range(4000):
        text = write(rng, grow(rng, "condition", 2)) if rng.random() < 0.5 else ""
        at = rng.randint(0, len(text))
        text = text[:at] + "".join(rng.choices(scraps, k=rng.randrange(6))) + text[at + rng.randrange(9) :]
        try:
            parse_selector(text).matches(fields)
        except Refusal as refusal:
            assert refusal.reason.startswith("invalid selector at column ")
