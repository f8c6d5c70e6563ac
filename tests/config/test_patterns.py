import re
import warnings
from random import Random

import pytest

from meshbroker.config import patterns
from meshbroker.config.errors import BadValue
from meshbroker.config.patterns import MATCH_S, BadPattern, Overrun, Pattern
from meshbroker.config.topology import PolicySettings


class Engine:
    """Stands in for `regex` and the thread's clock. Names that start with "bad" never finish."""

    def __init__(self, monkeypatch):
        self.used_s = 0.0
        self.attempts = 0
        self.cost_s = 0.000002
        self.interruptions = []  # what the clock shows for each of the next attempts, which time out
        monkeypatch.setattr(patterns, "thread_time", lambda: self.used_s)
        monkeypatch.setattr(patterns, "_compile", lambda *_: self)

    def search(self, name, timeout, concurrent):
        self.attempts += 1
        if self.interruptions:
            self.used_s += self.interruptions.pop()
            raise TimeoutError
        if name.startswith("bad") or self.cost_s > timeout:
            self.used_s += timeout
            raise TimeoutError
        self.used_s += self.cost_s
        return True


@pytest.fixture
def engine(monkeypatch):
    patterns.begin_turn()
    yield Engine(monkeypatch)
    patterns.begin_turn()


def outcome(pattern, name):
    try:
        return pattern.found_in(name)
    except Overrun:
        return None


def test_a_pattern_finds_what_python_would():
    random = Random(0)
    pieces = [
        *"ade1.*+?|^$(){}[]:, #\\",
        "(?!",
        "(?<=",
        "(?i)",
        "(?x)",
        "{2}",
        "{,1}",
        "{d}",
        "{e<=1}",
        r"\1",
    ]
    pieces += ["[a[:alpha:]]", r"\b", r"\w", r"\Z", r"\N{DIGIT ONE}", "(a|d)", "[^a]", "[:-a]"]
    names = ["".join(random.choices("aadeA1{}[]: .", k=random.randint(0, 5))) for _ in range(40)]
    names += ["a{d}", "a{e<=1}", "a]", "p]"]
    compared = 0
    for _ in range(4000):
        text = "".join(random.choices(pieces, k=random.randint(1, 5)))
        try:
            with warnings.catch_warnings(action="error"):
                python = re.compile(text)
        except (re.error, Warning):
            continue
        pattern = Pattern(text)
        for name in names:
            assert pattern.found_in(name, MATCH_S) == bool(python.search(name)), (text, name)
        compared += 1
    assert compared > 1000


def test_nested_repeats_that_stall_python_are_answered():
    assert Pattern(r"^([a-z0-9]+\.?)+$").found_in("a" * 37 + "!") is False


def test_an_overrun_names_the_pattern_and_the_name():
    with pytest.raises(Overrun, match=re.escape(f"'^(a|aa)+$' takes too long on the name '{'a' * 80}!'")):
        Pattern("^(a|aa)+$").found_in("a" * 80 + "!", MATCH_S)


@pytest.mark.parametrize("text", [r"\p{L}", "(?V1)a", "(?R)", "(?<=a+)b", "[[:alpha:]]", "(?au)x"])
def test_what_python_refuses_is_no_pattern(text):
    with pytest.raises(BadPattern, match="not a Python regular expression"):
        Pattern(text)


@pytest.mark.parametrize("text", ["a{1000000000}", "((a{60}){60}){60}", "(?=(x|(a{999}){999}?))"])
def test_a_pattern_that_would_take_long_to_compile_is_a_mistake(text):
    with pytest.raises(BadValue, match="too many repeats"):
        PolicySettings("p", text)


def test_a_long_list_of_names_is_a_pattern():
    text = "|".join(rf"^{n}(\.\w{{1,255}})+$" for n in range(500))
    assert Pattern(text).found_in("499.x", MATCH_S)


def test_results_and_overruns_are_remembered_within_a_bound(engine):
    pattern = Pattern("")
    assert [outcome(pattern, name) for name in ["good", "bad"] * 50] == [True, None] * 50
    assert engine.attempts == 3
    for n in range(3000):
        patterns.begin_turn()
        outcome(pattern, f"bad{n}" if n % 2 else f"good{n}")
        assert len(pattern.verdicts) + len(pattern._overruns) <= 1024


@pytest.mark.parametrize("interruptions", [[0.00001] * 100, [60.0]], ids=["busy", "paused unawares"])
def test_time_in_which_the_match_did_not_run_is_no_overrun(engine, interruptions):
    engine.interruptions = list(interruptions)
    assert Pattern("").found_in("good")


@pytest.mark.parametrize("start, cost_s", [("bad", 0.0), ("slow", 0.009)])
def test_slow_matches_in_one_turn_do_not_add_up(engine, start, cost_s):
    slow, innocent = Pattern(""), Pattern("")
    engine.cost_s = cost_s
    for n in range(10_000):
        outcome(slow, f"{start}{n}")
    assert engine.used_s < 0.125
    assert innocent.found_in("good")
    assert outcome(slow, "good") is None
    patterns.begin_turn()
    assert slow.found_in("good")


def test_ordinary_names_are_matched_among_dozens_of_overruns(engine):
    pattern = Pattern("")
    for n in range(50):
        assert (outcome(pattern, f"bad{n}"), outcome(pattern, f"good{n}")) == (None, True)


def test_ordinary_matches_never_use_up_a_turn(engine):
    pattern = Pattern("")
    assert all(pattern.found_in(str(n)) for n in range(100_000))


def test_a_longer_limit_tries_again(engine):
    pattern, engine.cost_s = Pattern(""), 2 * MATCH_S
    assert outcome(pattern, "slow") is None
    assert pattern.found_in("slow", 3 * MATCH_S)
