"""Cuts a selector's text into tokens."""

import re
from typing import Final

from meshbroker.wire.values.errors import Refusal

# A keyword's or an operator's kind is itself, in upper case. These are the other kinds.
NAME: Final = "name"
QUOTED_NAME: Final = "quoted"
TEXT: Final = "text"
NUMERAL: Final = "numeral"
END: Final = "end"

_KEYWORDS: Final = ("AND", "BETWEEN", "ESCAPE", "FALSE", "IN", "IS", "LIKE", "NOT", "NULL", "OR", "TRUE")
_MOST_SHOWN: Final = 32  # an error must fit a short string

# A numeral takes the letters after it too, so that 12abc is one mistake and not two tokens.
_TOKEN: Final = re.compile(
    r"""(?P<text>'(?:[^']|'')*+')
      | (?P<quoted>"(?:[^"]|"")*+")
      | (?P<numeral>0[xX](?:[pP][+-]|[\w.])* | \.?[0-9](?:[eE][+-]|[\w.])*)
      | (?P<name>(?!\d)[\w$][\w$.]*)
      | <> | <= | >= | != | == | \S""",
    re.VERBOSE,
)


class Token:
    def __init__(self, kind: str, source: str, start: int) -> None:
        self.kind = kind
        self.source = source
        self.start = start

    def unquoted(self) -> str:
        quote = self.source[0]
        return self.source[1:-1].replace(quote + quote, quote)

    def refusal(self, expected: str) -> Refusal:
        return refusal_at(self.start, expected, "the end" if self.kind == END else shown(self.source))


def shown(source: str) -> str:
    short = source if len(source) <= _MOST_SHOWN else source[:_MOST_SHOWN] + "..."
    return "`" + "".join([each if each.isprintable() else ascii(each)[1:-1] for each in short]) + "`"


def refusal_at(start: int, expected: str, found: str) -> Refusal:
    return Refusal(f"invalid selector at column {start + 1}: found {found}, expected {expected}")


def tokenize(text: str) -> list[Token]:
    """A stray character is a token too: the parser knows what should have been there."""
    tokens: list[Token] = []
    for match in _TOKEN.finditer(text):
        source = match.group()
        if source in ("'", '"'):
            raise refusal_at(match.start(), f"a closing {source}", shown(text[match.start() :]))
        kind = match.lastgroup or source
        if kind == NAME and source.isascii() and source.upper() in _KEYWORDS:
            kind = source.upper()
        tokens.append(Token(kind, source, match.start()))
    tokens.append(Token(END, "", len(text)))
    return tokens
