"""From regular expressions to topic patterns, where both pick exactly the same names."""

import re

_MOST_ALTERNATIVES = 256
_CHARACTER = r"(?:[\w :/@-]|\\[-_ :/@])"
_SIMPLE = re.compile(rf"(?:{_CHARACTER}|\\\.|\.\*|\(\?:|[()|^$])*")
_INNERMOST_GROUP = re.compile(r"\((?:\?:)?([^()]*)\)")
_EVERYTHING = re.compile(r"\^?(?:\.\*\$?)?|\$")
# Whole words: each end is an anchor, or a dot with anything beyond it.
_WORDS = re.compile(
    rf"(?:\^|(?P<before>(?:\^?\.\*)?\\\.))"
    rf"(?P<words>{_CHARACTER}+(?:\\\.{_CHARACTER}+)*)"
    rf"(?:\$|(?P<after>\\\.(?:\.\*\$?)?))"
)
_START = re.compile(rf"\^((?:{_CHARACTER}|\\\.)*)")


def topic_patterns(expression: str) -> list[str] | None:
    """None unless the patterns match just the names in which the expression is found."""
    alternatives = _alternatives(expression)
    if alternatives is None:
        return None
    patterns = []
    for alternative in alternatives:
        if _EVERYTHING.fullmatch(alternative):
            return ["#"]
        match = _WORDS.fullmatch(alternative)
        if match is None:
            return None
        # A lone # would also match no word at all, and so the name without its dot.
        before, after = "#.*." if match["before"] else "", ".*.#" if match["after"] else ""
        patterns.append(before + match["words"].replace("\\", "") + after)
    return list(dict.fromkeys(patterns))


def may_overlap(one: str, other: str) -> bool:
    """False only if both expressions say how a name starts, and disagree."""
    return any(a.startswith(b) or b.startswith(a) for a in _starts(one) for b in _starts(other))


def is_literal(name: str) -> bool:
    """Whether the name, as a topic pattern, matches itself alone."""
    return not {"*", "#"} & set(name.split("."))


def _starts(expression: str) -> list[str]:
    matches = map(_START.match, _alternatives(expression) or [""])
    return [match[1].replace("\\", "") if match else "" for match in matches]


def _alternatives(expression: str) -> list[str] | None:
    """The expression with its groups multiplied out. None if it is not simple enough for that."""
    if not _SIMPLE.fullmatch(expression):
        return None
    todo, done = [f"({expression})"], []
    while todo:
        text = todo.pop()
        group = _INNERMOST_GROUP.search(text)
        if group is None:
            done.append(text)
        else:
            choices = reversed(group[1].split("|"))
            todo += [text[: group.start()] + choice + text[group.end() :] for choice in choices]
        if len(todo) + len(done) > _MOST_ALTERNATIVES:
            return None
    return done
