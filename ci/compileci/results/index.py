"""Index a history record, so that a run is parsed only when its index is not enough.

Judging a run looks up a few failing tests in every recorded run of a cell, and parsing all those
runs would take far longer than the rest. Most tests simply pass, so the index has only the headers
and the entries of the other tests.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from compileci.protocol.events import Entry
from compileci.results import reading
from compileci.results.folding import CellRun
from compileci.results.header import Header, Problem
from compileci.results.outcomes import NOT_RUN, Result, is_a_plain_pass, merge_attempts
from compileci.results.reading import Report

#: Each shard's `header` and `tests`. The latter has, by id, the first entry of each planned
#: test that did not simply pass, or None if the test has no entry.
Index = list[dict[str, Any]]


def build_index(reports: list[dict[str, Any]]) -> Index | None:
    """Return the index of a record's reports, or None if their tests do not fit their plan."""
    index = []
    for report in reports:
        header = report["compileci"]
        planned = header["planned"][header["shard"] - 1] if header["planned"] else []
        entries = {entry["nodeid"]: entry for entry in report["tests"]}
        if len(entries) < len(report["tests"]) or entries.keys() - planned:
            return None
        tests = {
            test: entries.get(test)
            for test in planned
            if test not in entries
            or test in header["attempts"]
            or not is_a_plain_pass(entries[test])
        }
        index.append({"header": header, "tests": tests})
    return index


class IndexedRun(CellRun):
    """A recorded run that takes its headers and `outcome_of` from the index.

    Any other use parses the whole record first, so it can stand wherever a `CellRun` does.
    """

    def __init__(self, name: str, index: Index, parse: Callable[[], CellRun]) -> None:
        """Raise one of `reading.MALFORMED` if the index is malformed, or is of another cell."""
        self.name, self._parse = name, parse
        self._shards: list[tuple[Header, dict[str, Entry | None]]] = [
            (reading.parse_header(shard["header"]), dict(shard["tests"])) for shard in index
        ]
        if {header.cell for header in self.headers} != {name}:
            raise ValueError("it is of another cell")
        self._outcomes: dict[str, Result | None] = {}

    @property
    def headers(self) -> list[Header]:
        return [header for header, _ in self._shards]

    def outcome_of(self, test: str) -> Result | None:
        if test not in self._outcomes:
            try:
                self._outcomes[test] = self._look_up(test)
            except reading.MALFORMED:
                self._outcomes[test] = super().outcome_of(test)
        return self._outcomes[test]

    def _look_up(self, test: str) -> Result | None:
        for header, entries in self._shards:
            if entry := entries.get(test):
                return merge_attempts([entry, *header.attempts.get(test, [])[1:]]).outcome
            if test in header.own_tests:
                return NOT_RUN.outcome if test in entries else Result("passed")
        return super().outcome_of(test) if self._lacks_a_shard else None

    @property
    def _lacks_a_shard(self) -> bool:
        return len(self._shards) < self.headers[0].shards

    @functools.cached_property
    def _parsed(self) -> CellRun:
        return self._parse()

    @functools.cached_property
    def reports(self) -> list[Report]:  # type: ignore[override]
        return self._parsed.reports

    @functools.cached_property
    def results(self) -> dict[str, Result]:  # type: ignore[override]
        return self._parsed.results

    @functools.cached_property
    def problems(self) -> list[Problem]:  # type: ignore[override]
        return self._parsed.problems

    @functools.cached_property
    def missing_shards(self) -> list[str]:  # type: ignore[override]
        return self._parsed.missing_shards

    @functools.cached_property
    def has_all_results(self) -> bool:  # type: ignore[override]
        return self._parsed.has_all_results
