"""A run from history that is parsed only as far as it is looked at.

Judging a run looks up a few failing tests in every run of a cell. Parsing them all takes far longer
than the rest. So the headers and those entries are cut out of the record's text. In JSON, a quote
inside a string is escaped, so nothing that a test has printed can look like the marks below.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from compileci.results import reading
from compileci.results.folding import CellRun
from compileci.results.header import Header
from compileci.results.outcomes import Result, merged
from compileci.results.reading import Report

_BEGINNING = '{"format": 1, "reports": [{'
_TESTS, _ENTRY, _HEADER = '"tests": [', '{"nodeid": ', '], "compileci": '
#: So many characters are searched faster than they are bisected.
_NEAR = 8000
_decode_at = json.JSONDecoder().raw_decode


class Glance(CellRun):
    """Its reports have only their headers. All else comes from `whole`, when it is needed."""

    def __init__(self, name: str, text: str, whole: Callable[[], CellRun]) -> None:
        """Raises one of `reading.MALFORMED` unless the text is laid out as `History` writes it."""
        if not text.startswith(_BEGINNING):
            raise ValueError("it has another layout")
        shards = list(_shards(text))
        self.name, self._whole = name, functools.cache(whole)
        self.reports = [Report(name, header, 0.0) for header, _, _ in shards]
        self.results = _Results(text, shards, self._whole)  # type: ignore[assignment]
        if {header.cell for header in self.headers} != {name}:
            raise ValueError("it is of another cell")

    def in_full(self) -> CellRun:
        """Parsed as any other run."""
        return self._whole()


def _shards(text: str) -> Iterator[tuple[Header, int, int]]:
    """Each header, and where its report's entries begin and end."""
    position = 0
    while (end := text.find(_HEADER + '{"format"', position)) >= 0:
        start = text.index(_TESTS, position)
        data, position = _decode_at(text, end + len(_HEADER))
        yield reading.header_from(data), start, end


class _Results(Mapping[str, Result]):
    def __init__(
        self, text: str, shards: list[tuple[Header, int, int]], whole: Callable[[], CellRun]
    ) -> None:
        self._text, self._shards, self._whole = text, shards, whole
        self._found: dict[str, Result | None] = {}

    def __getitem__(self, test: str) -> Result:
        if test not in self._found:
            try:
                self._found[test] = self._look_up(test)
            except reading.MALFORMED:
                self._found[test] = self._whole().results.get(test)
        if (result := self._found[test]) is None:
            raise KeyError(test)
        return result

    def _look_up(self, test: str) -> Result | None:
        """Raises ValueError for a test that was planned and has no entry."""
        for header, start, end in self._shards:
            if test in header.own_tests:
                mark = f"{_ENTRY}{json.dumps(test)},"
                place = self._text.find(mark, self._before(test, start, end), end)
                place = place if place >= 0 else self._text.index(mark, start, end)
                first: dict[str, Any] = _decode_at(self._text, place)[0]
                return merged([first, *header.attempts.get(test, [])[1:]])
        return None

    def _before(self, test: str, start: int, end: int) -> int:
        """A place shortly before its entry, by bisection. Entries are in order of id."""
        while end - start > _NEAR:
            middle = (start + end) // 2
            place = self._text.find(_ENTRY, middle, end)
            if place >= 0 and _decode_at(self._text, place + len(_ENTRY))[0] < test:
                start = place
            else:
                end = middle
        return start

    def __iter__(self) -> Iterator[str]:
        return iter(self._whole().results)

    def __len__(self) -> int:
        return len(self._whole().results)
