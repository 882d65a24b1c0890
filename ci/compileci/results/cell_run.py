"""Describe one run of a cell: by its headers alone, or with all its results."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from compileci.protocol.counts import SubjectCounts
from compileci.results import subjects
from compileci.results.header import (
    Header,
    InstalledBuild,
    Measurement,
    Policy,
    Problem,
    list_unimported,
)
from compileci.results.outcomes import Result
from compileci.results.places import Places
from compileci.results.reading import Report


class Totals(NamedTuple):
    """A run's number of failed tests, and the two flags of `CellRun`."""

    failing: int
    complete: bool
    has_all_results: bool


class Outcome(NamedTuple):
    """How a test has ended. Of the result, only the status, failures and retries are certain."""

    test: str
    result: Result
    #: Of the shard that ran it.
    headers: list[Header]


class RunFacts(ABC):
    """What is known of a run without holding all its results, as of one in history."""

    name: str

    @property
    @abstractmethod
    def headers(self) -> list[Header]:
        """Return the shards' headers. In history, they have only `record_file.HEADER_KEYS`."""

    @property
    @abstractmethod
    def totals(self) -> Totals: ...

    @abstractmethod
    def outcomes(self, tests: Collection[str]) -> Iterator[Outcome]:
        """Yield the outcomes of those of the tests that the run has."""

    @abstractmethod
    def load(self) -> CellRun:
        """Return the run with all its results."""

    @property
    def header(self) -> Header | None:
        """Return the header of a shard that got as far as any."""
        return max(self.headers, key=lambda header: header.plan is not None, default=None)

    @property
    def commit(self) -> str | None:
        return self.header.commit if self.header else None

    @property
    def started(self) -> float | None:
        """Return when the last shard began, which tells one run of a cell from another."""
        return max((header.started for header in self.headers), default=None)

    def ran_with_arguments(self, arguments: list[str]) -> bool:
        """Return whether the matrix's suites ran with just these arguments for pytest."""
        header = self.header
        return header is not None and header.pytest_args == arguments and not header.other_suite

    @property
    def build(self) -> InstalledBuild | None:
        """Return the build that the tests ran on, if that is recorded."""
        return self.header.build if self.header else None

    @property
    def is_narrowed(self) -> bool:
        """Return whether the run's arguments may have left tests out."""
        return any(header.is_narrowed for header in self.headers)

    def has_same_selection(self, other: RunFacts) -> bool:
        """Return whether both chose their tests alike, so that their counts can be compared."""
        mine, theirs = (run.header.selection if run.header else [] for run in (self, other))
        return mine == theirs

    def has_same_config(self, other: RunFacts) -> bool:
        """Return whether both runs used one config.

        Otherwise they only share a name, and neither says anything about the other.
        """
        return not (self.header and other.header) or self.header.has_same_config(other.header)

    def has_same_build(self, other: RunFacts) -> bool:
        """Return whether both ran on one build. Two plain runs count as the same build."""
        if self.build and other.build:
            return self.build.key == other.build.key
        return not (self.headers or other.headers) and bool(
            self.load().reports and other.load().reports
        )


@dataclass
class CellRun(RunFacts):
    """One cell's results over all its shards. A planned test without one has `NOT_RUN`."""

    name: str
    #: The reports that count: of the newest plan, the newest attempt at each shard.
    reports: list[Report] = field(default_factory=list)
    results: dict[str, Result] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    #: Shards that sent nothing, apart from the problems because they may still be running.
    missing_shards: list[str] = field(default_factory=list)
    #: False if only one of several shards was asked for.
    whole: bool = True
    #: Whether every test of the cell has a result.
    has_all_results: bool = False
    #: The cell was skipped, and these are the results of its last run.
    is_repeated: bool = False

    @property
    def headers(self) -> list[Header]:
        """Return the headers of the reports. Plain reports have none."""
        return [report.header for report in self.reports if report.header]

    @property
    def policy(self) -> Policy:
        """Return the rules that the run's own commit has for judging this cell."""
        return self.header.policy if self.header else Policy()

    @property
    def complete(self) -> bool:
        """Return whether every planned test has a result, and nothing else went wrong."""
        lost = any(result.status == "not_run" for result in self.results.values())
        return not (self.problems or self.missing_shards or lost)

    @property
    def reach(self) -> dict[str, SubjectCounts]:
        """Return every watched function, with its calls in all tests together."""
        if not (found := dict.fromkeys(self.definitions, SubjectCounts())):
            return {}
        crashed = subjects.subjects_in_crashes(self.results, self.definitions)
        return found | crashed | subjects.counts_of(self.results)

    @functools.cached_property
    def definitions(self) -> dict[str, str]:
        """Return the subjects that any shard has found, each with its `file:line` if known."""
        found = {name: "" for each in self.headers for name in each.watched}
        found |= {name: at for each in self.headers for name, at in each.places.items()}
        return dict(sorted(found.items()))

    @property
    def unimported(self) -> list[str]:
        """Return the modules that `compile` covers, and that no shard has imported."""
        return list_unimported(self.headers)

    def lacks(self, measurement: Measurement) -> bool:
        """Return whether the header of any report says that this was not measured."""
        return any(measurement in header.unmeasured for header in self.headers)

    @property
    def has_subjects(self) -> bool:
        """Return whether graph breaks and counts are known by subject. A plain report has none."""
        return bool(self.headers) and not self.lacks(Measurement.SUBJECTS)

    @property
    def has_left_out_calls(self) -> bool:
        """Return whether a time limit has kept any chosen call from being compiled."""
        has_a_limit = any(header.time_limit for header in self.headers)
        return has_a_limit and any(counts.left_out for counts in self.reach.values())

    @functools.cached_property
    def _header_by_test(self) -> dict[str, Header]:
        return {test: header for header in self.headers for test in header.own_tests}

    def header_of(self, test: str) -> Header | None:
        """Return the header of the shard that a test belongs to."""
        return self._header_by_test.get(test)

    @functools.cached_property
    def groups(self) -> dict[str, str]:
        """Return the `groups` of all shards."""
        return {test: group for each in self.headers for test, group in each.groups.items()}

    @property
    def carried(self) -> dict[str, str]:
        """Return, by test, the commit or local run that its result was carried over from."""
        return {test: r.carried_from for test, r in self.results.items() if r.carried_from}

    @functools.cached_property
    def places(self) -> Places:
        """Return the `Places` that shorten the paths in this run's reports."""
        shards = ((r.root, r.header.checkout if r.header else None) for r in self.reports if r.root)
        return Places.of_shards(shards, self.header.own_packages if self.header else {})

    @property
    def totals(self) -> Totals:
        failing = sum(result.status == "failed" for result in self.results.values())
        return Totals(failing, self.complete, self.has_all_results)

    def outcomes(self, tests: Collection[str]) -> Iterator[Outcome]:
        for test in filter(self.results.__contains__, tests):
            yield Outcome(test, self.results[test], self.headers_of(test))

    def load(self) -> CellRun:
        return self

    def has_same_processor(self, other: CellRun, test: str | None = None) -> bool:
        """Return whether both ran a test, or all tests, with the same processor features."""
        return have_same_processor(self.headers_of(test), other.headers_of(test))

    def headers_of(self, test: str | None) -> list[Header]:
        """Return the header of a test's shard or, if that is not known, all headers."""
        own = self.header_of(test) if test and len(self.reports) > 1 else None
        return [own] if own else self.headers


def have_same_processor(mine: list[Header], theirs: list[Header]) -> bool:
    return all(one.has_same_processor(another) for one in mine for another in theirs)
