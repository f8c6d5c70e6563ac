"""LIKE's patterns.

The % signs cut a pattern into pieces of fixed length. The first and the last are pinned to the ends of the
text. The earliest place for each other piece leaves the most room for the rest, so none is tried twice.
"""

from typing import Final

_ANY_CHARACTER: Final = -1  # among code points


class _Piece:
    def __init__(self, codes: list[int]) -> None:
        self.length = len(codes)
        self.literal: str | None = None
        # A bit for each place: those that hold _, and those that hold each character.
        self._blanks = 0
        self._places: dict[int, int] = {}
        if _ANY_CHARACTER not in codes:
            self.literal = "".join([chr(code) for code in codes])
            return
        for place, code in enumerate(codes):
            if code == _ANY_CHARACTER:
                self._blanks |= 1 << place
            else:
                self._places[code] = self._places.get(code, 0) | 1 << place

    def after_first(self, text: str, start: int, stop: int) -> int:
        """Where its first match in text[start:stop] ends, or -1."""
        literal = self.literal
        if literal is not None:
            found = text.find(literal, start, stop)
            return found + self.length if found >= 0 else -1
        # Shift-and: bit n is set while the first n + 1 places match, so each character is read once.
        whole = 1 << (self.length - 1)
        matched = 0
        for at in range(start, stop):
            matched = (matched << 1 | 1) & (self._places.get(ord(text[at]), 0) | self._blanks)
            if matched >= whole:
                return at + 1
        return -1


class Pattern:
    def __init__(self, pieces: list[_Piece]) -> None:
        self._first = pieces[0]
        self._middle = [piece for piece in pieces[1:-1] if piece.length]
        self._last = pieces[-1] if len(pieces) > 1 else None
        self.scans = any(piece.literal is None for piece in self._middle)  # slowly, on a long text
        # For a text of a few dozen characters.
        self.cost_ns = sum([80 if piece.literal is not None else 1000 for piece in pieces])

    def matches(self, text: str) -> bool:
        at = self._first.length
        last = self._last
        stop = len(text) - (0 if last is None else last.length)
        if stop < at or self._first.after_first(text, 0, at) < 0:
            return False
        if last is None:
            return at == stop
        if last.after_first(text, stop, len(text)) < 0:
            return False
        for piece in self._middle:
            at = piece.after_first(text, at, stop)
            if at < 0:
                return False
        return True


def parse_pattern(text: str, escape: str) -> Pattern | None:
    """None if it ends in an escape character that has nothing to escape."""
    pieces: list[list[int]] = [[]]
    escaped = False
    for character in text:
        if escaped:
            pieces[-1].append(ord(character))
            escaped = False
        elif character == escape:
            escaped = True
        elif character == "%":
            pieces.append([])
        else:
            pieces[-1].append(_ANY_CHARACTER if character == "_" else ord(character))
    return None if escaped else Pattern([_Piece(codes) for codes in pieces])
