"""Match patterns in which only `*` is special, because test ids are full of brackets."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable

#: The length of the pieces of text by which patterns are looked up.
_PIECE = 4


class PatternIndex:
    """Finds the patterns that match a text, without trying all of them.

    A pattern with a `*` is filed under its rarest piece of text.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        every = dict.fromkeys(patterns)
        self._exact = {pattern for pattern in every if "*" not in pattern}
        pieces = {
            pattern: [piece for part in pattern.split("*") for piece in _pieces_of(part)]
            for pattern in every
            if "*" in pattern
        }
        counts = Counter(itertools.chain(*pieces.values()))
        self._by_piece: dict[str, list[str]] = {}
        for pattern, own in pieces.items():
            rarest = min(own, key=counts.__getitem__, default="")
            self._by_piece.setdefault(rarest, []).append(pattern)

    def matching(self, text: str) -> list[str]:
        pieces = self._by_piece.keys() & {"", *_pieces_of(text)} if self._by_piece else ()
        found = [each for piece in pieces for each in self._by_piece[piece] if matches(each, text)]
        return [*found, text] if text in self._exact else found


def _pieces_of(text: str) -> list[str]:
    return [text[start : start + _PIECE] for start in range(len(text) - _PIECE + 1)]


def matches(pattern: str, text: str) -> bool:
    """Return whether the whole text matches the pattern.

    Matching never backtracks, so a pattern from an untrusted report is safe.
    """
    if "*" not in pattern:
        return pattern == text
    first, *middle, last = pattern.split("*")
    if not text.startswith(first):
        return False
    position = len(first)
    for part in middle:
        position = text.find(part, position)
        if position < 0:
            return False
        position += len(part)
    return text.endswith(last) and len(text) - len(last) >= position
