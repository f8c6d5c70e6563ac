import sys
from random import Random

import pytest

from meshbroker.broker.routing import routers
from meshbroker.broker.routing.exchange import Binding
from meshbroker.broker.routing.routers import HeadersRouter
from meshbroker.wire.values.errors import Refusal
from meshbroker.wire.values.tables import Decimal, Timestamp, decode_table, encode_table, fingerprint

NAMES = ["a", "b", "c", "x-a", "x-match", "x-bound-from"]
MODES = ["all", "any", "all-with-x", "any-with-x"]
VALUES = [
    *(None, True, False, 0, 1, 0.0, -0.0, 1.0, 1.5, float("nan"), 2**53 + 1, float(2**53)),
    *("", b"", "1", b"1", "é", "é".encode(), "\udcff", b"\xff", b"t\x01", "all"),
    *([], {}, [1], [1.0], [True], ["1"], [b"1"], [None], [float("nan")], {"p": 1, "q": 2}, {"q": 2, "p": 1}),
    *(Timestamp(1), Decimal(0, 1), Decimal(1, 10)),
]


class Headed:
    """As much of a message as this router reads."""

    def __init__(self, headers):
        self._headers = decode_table(encode_table(headers))

    def headers(self):
        return self._headers


def same(one, other):
    if isinstance(one, dict | list):
        return fingerprint(one) == fingerprint(other)
    if isinstance(one, bytes | str) and isinstance(other, bytes | str):
        return fingerprint(one)[1:] == fingerprint(other)[1:]
    return one == other and isinstance(one, bool) == isinstance(other, bool)


def naively_matches(arguments, headers):
    mode = arguments.get("x-match", "all")
    return (any if mode.startswith("any") else all)(
        name in headers and (wanted is None or same(wanted, headers[name]))
        for name, wanted in arguments.items()
        if not name.startswith("x-") or (mode.endswith("-with-x") and name not in ("x-match", "x-bound-from"))
    )


def bind(router, arguments):
    binding = Binding(None, None, "", arguments)
    router.add(binding)
    return binding


def lines_to_route(router, headers):
    """The result, and the lines of the router's module that were run for it."""
    lines = 0

    def trace(frame, event, _):
        nonlocal lines
        lines += event == "line"
        return trace if frame.f_code.co_filename == routers.__file__ else None

    message, before = Headed(headers), sys.gettrace()
    sys.settrace(trace)
    try:
        return router.route("", message), lines
    finally:
        sys.settrace(before)


def test_each_value_matches_those_that_a_naive_matcher_says():
    router = HeadersRouter({})
    bindings = [bind(router, {"a": value}) for value in VALUES]
    for message in [Headed({"a": value}) for value in VALUES]:
        expected = [each for each in bindings if naively_matches(each.arguments, message.headers())]
        assert router.route("", message) == expected


@pytest.mark.parametrize("seed", range(40))
def test_it_picks_what_a_naive_matcher_does_in_the_order_of_binding(seed):
    random = Random(seed)
    values = random.sample(VALUES, random.choice([2, 4, 12]))
    router, bindings = HeadersRouter({}), []

    def table(most):
        return {name: random.choice(values) for name in random.sample(NAMES, random.randint(0, most))}

    for _ in range(300):
        if bindings and random.random() < 0.4:
            router.remove(bindings.pop(random.randrange(len(bindings))))
        else:
            arguments = table(4) | {"x-match": random.choice(MODES)}
            if random.random() < 0.2:
                del arguments["x-match"]
            bindings.append(bind(router, arguments))
        message = Headed(table(len(NAMES)))
        expected = [each for each in bindings if naively_matches(each.arguments, message.headers())]
        assert router.route("", message) == expected
    for binding in bindings:
        router.remove(binding)
    assert not router._root.children and not router._root.bindings


@pytest.mark.parametrize(
    "shape",
    [
        lambda n: {"id": n},
        lambda n: {"a-shared": "yes", "id": n},
        lambda n: {"id": n, "z-shared": "yes"},
        lambda n: {"a-shared": None, f"flag-{n}": None},
        lambda n: {"x-match": "any", "id": n, "other": str(n)},
        lambda n: {f"bit-{bit}": bool(n >> bit & 1) for bit in range(13)},
    ],
    ids=["alone", "shared first", "shared last", "void", "any", "no rare value"],
)
def test_a_publish_costs_no_more_among_many_bindings_than_among_few(shape):
    def cost(count):
        router = HeadersRouter({})
        bindings = [bind(router, shape(n)) for n in range(count)]
        found, lines = lines_to_route(router, shape(7))
        assert found == [bindings[7]]
        return lines

    assert cost(5000) <= 2 * cost(50)


def test_a_binding_may_have_thousands_of_arguments():
    router, table = HeadersRouter({}), {f"h{n}": n for n in range(5000)}
    binding = bind(router, table)
    found, lines = lines_to_route(router, table)
    assert found == [binding] and lines < 40 * len(table)
    router.remove(binding)


def test_a_binding_with_an_unknown_mode_is_refused_and_leaves_nothing():
    router = HeadersRouter({})
    with pytest.raises(Refusal, match="invalid x-match"):
        bind(router, {"x-match": "most"})
    assert router.route("", Headed({})) == []
