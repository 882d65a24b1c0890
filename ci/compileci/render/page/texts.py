"""Store the page's texts in little room, so that every failure can have its own."""

from __future__ import annotations

from typing import Generic, TypeVar

from compileci.common.console import printable

T = TypeVar("T")


class Indexes(dict[T, int], Generic[T]):
    """Numbers its keys in the order in which they are first looked up."""

    def __missing__(self, key: T) -> int:
        self[key] = len(self)
        return self[key]


class Texts:
    """Tracebacks share most of their lines, and commands most of their words.

    So a text is stored as the numbers of its pieces. Text 0 is empty.
    """

    def __init__(self) -> None:
        self._pieces: Indexes[str] = Indexes()
        self._numbers: dict[str, int] = {"": 0}
        self._texts: list[list[int]] = [[]]

    def lines(self, text: str) -> int:
        """The number of a text that is stored line by line."""
        return self._add(text, "\n")

    def words(self, text: str) -> int:
        """The number of a text that is stored word by word."""
        return self._add(text, " ")

    def stored(self) -> dict[str, object]:
        """For data.js, which joins the pieces again."""
        return {"pieces": list(self._pieces), "texts": self._texts}

    def _add(self, text: str, separator: str) -> int:
        if text not in self._numbers:
            *first, last = printable(text).split(separator)
            pieces = [*(piece + separator for piece in first), last]
            self._numbers[text] = len(self._texts)
            self._texts.append([self._pieces[piece] for piece in pieces])
        return self._numbers[text]
