"""Look failures up in trunk's history: whether they flake, and which build brought them."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from compileci.causes.cause import Cause, causes_of
from compileci.causes.identity import has_causes
from compileci.results.cell_run import RunFacts, have_same_processor
from compileci.results.history import newest_runs_first
from compileci.triage.evidence import Evidence

#: Flakiness older than this many trunk runs excuses nothing.
FLAKE_WINDOW = 20


class _Ending(NamedTuple):
    """How a test has ended in one run, in so few facts that many tests and runs share them."""

    status: str
    passed_on_retry: bool
    causes: frozenset[Cause]
    is_on_this_processor: bool


class TrackRecord:
    """The past of some tests of a cell. Each recorded run is read once, and only if needed."""

    def __init__(self, evidence: Evidence, tests: Collection[str]) -> None:
        self._evidence = evidence
        self._tests = tests

    def describe_flakes(self, test: str, causes: list[Cause]) -> str | None:
        """Say how often the same code and build both failed this way and passed, if ever."""
        recent = self._endings_of(test, self._evidence.history[:FLAKE_WINDOW])
        runs = [(run, ending) for run, ending in recent if ending.is_on_this_processor]
        passing = [run for run, ending in runs if ending.status == "passed"]
        flakes = sum(
            ending.passed_on_retry
            or any(other.commit == run.commit and other.has_same_build(run) for other in passing)
            for run, ending in runs
            if has_causes(ending.causes, causes)
        )
        said = f"it flaked this way in {flakes} of {len(runs)} recent trunk runs"
        return said if flakes else None

    def last_good_build(self, test: str, causes: list[Cause]) -> RunFacts | None:
        """Return trunk's last passing run, if since then it failed only so, and on other builds."""
        failing: list[RunFacts] = [self._evidence.cell]
        for run, ending in self._endings_of(test, self._runs):
            if not (ending.is_on_this_processor and ending.status in ("passed", "failed")):
                continue
            if ending.status == "passed" or ending.passed_on_retry:
                return None if any(map(run.has_same_build, failing)) else run
            if not has_causes(ending.causes, causes):
                return None
            failing.append(run)
        return None

    def describe_sightings(self, test: str, causes: list[Cause]) -> str:
        """Name the first and last build on which trunk failed with these causes."""
        endings = self._endings_of(test, self._evidence.history)
        builds = [b for run, e in endings if has_causes(e.causes, causes) and (b := run.build)]
        if not builds:
            return ""
        return f"; on trunk first seen with torch {builds[-1].torch}, last with {builds[0].torch}"

    def _endings_of(self, test: str, runs: Iterable[RunFacts]) -> list[tuple[RunFacts, _Ending]]:
        endings, places = self._endings[test], self._places
        return [(run, ending) for run in runs if (ending := endings[places[id(run)]])]

    @functools.cached_property
    def _runs(self) -> list[RunFacts]:
        """Return history and the base's own reports, newest first."""
        evidence = self._evidence
        return newest_runs_first([*evidence.history, *filter(None, [evidence.stored])])

    @functools.cached_property
    def _places(self) -> dict[int, int]:
        return {id(run): place for place, run in enumerate(self._runs)}

    @functools.cached_property
    def _endings(self) -> dict[str, list[_Ending | None]]:
        """Return, by test, its ending in each of `_runs`."""
        cell = self._evidence.cell
        found: dict[str, list[Any]] = defaultdict(lambda: [None] * len(self._runs))
        shared: dict[_Ending, _Ending] = {}
        alike: dict[tuple[int, ...], bool] = {}
        for place, run in enumerate(self._runs):
            for test, result, theirs in run.outcomes(self._tests):
                mine = cell.headers_of(test)
                if (pair := tuple(map(id, [*mine, None, *theirs]))) not in alike:
                    alike[pair] = have_same_processor(mine, theirs)
                causes = frozenset(map(Cause.without_details, causes_of(result)))
                ending = _Ending(result.status, result.passed_on_retry, causes, alike[pair])
                found[test][place] = shared.setdefault(ending, ending)
        return found
