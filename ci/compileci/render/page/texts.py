"""Store the page's texts in little room, so that every failure can have its own."""

from __future__ import annotations

from typing import Generic, TypeVar

from compileci.common.console import printable

T = TypeVar("T")


class Numbering(dict[T, int], Generic[T]):
    """A dict that numbers its keys in the order in which they are first looked up."""

    def __missing__(self, key: T) -> int:
        self[key] = len(self)
        return self[key]


class TextTable:
    """Stores each text as the numbers of its pieces. Text 0 is empty.

    This saves room because tracebacks share most of their lines, and commands most of their words.
    """

    def __init__(self) -> None:
        self._pieces: Numbering[str] = Numbering()
        self._numbers: dict[str, int] = {"": 0}
        self._texts: list[list[int]] = [[]]

    def add_by_line(self, text: str) -> int:
        """Store a text line by line, and return its number."""
        return self._add(text, "\n")

    def add_by_word(self, text: str) -> int:
        """Store a text word by word, and return its number."""
        return self._add(text, " ")

    def to_json(self) -> dict[str, object]:
        """Return the pieces and the texts for data.js, which joins them again."""
        return {"pieces": list(self._pieces), "texts": self._texts}

    def _add(self, text: str, separator: str) -> int:
        if text not in self._numbers:
            *first, last = printable(text).split(separator)
            pieces = [*(piece + separator for piece in first), last]
            self._numbers[text] = len(self._texts)
            self._texts.append([self._pieces[piece] for piece in pieces])
        return self._numbers[text]
