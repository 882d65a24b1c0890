"""Look a failure up in trunk's history: whether it flakes, and which build brought it."""

from __future__ import annotations

from collections.abc import Iterator

from compileci.causes.cause import Cause
from compileci.causes.identity import fails_with
from compileci.results.folding import CellRun
from compileci.results.history import newest_runs_first
from compileci.results.outcomes import Result
from compileci.triage.evidence import Evidence

#: Flakiness older than this many trunk runs excuses nothing.
FLAKE_WINDOW = 20


def describe_flakes(evidence: Evidence, test: str, causes: list[Cause]) -> str | None:
    """Say how often the same code and build both failed this way and passed, if ever."""
    runs = [
        (run, outcome)
        for run in evidence.history[:FLAKE_WINDOW]
        if (outcome := run.outcome_of(test)) and evidence.cell.has_same_processor(run, test)
    ]
    passing = [run for run, outcome in runs if outcome.status == "passed"]
    flakes = sum(
        outcome.passed_on_retry
        or any(other.commit == run.commit and other.has_same_build(run) for other in passing)
        for run, outcome in runs
        if fails_with(outcome, causes)
    )
    return f"it flaked this way in {flakes} of {len(runs)} recent trunk runs" if flakes else None


def last_good_build(evidence: Evidence, test: str, causes: list[Cause]) -> CellRun | None:
    """Return trunk's last passing run, if since then it failed only so, and on other builds."""
    failing = [evidence.cell]
    for run, result in _trunk_results(evidence, test):
        if result.status == "passed" or result.passed_on_retry:
            return None if any(map(run.has_same_build, failing)) else run
        if not fails_with(result, causes):
            return None
        failing.append(run)
    return None


def describe_sightings(evidence: Evidence, test: str, causes: list[Cause]) -> str:
    """Name the first and last build on which trunk failed with these causes."""
    builds = [
        r.build for r in evidence.history if r.build and fails_with(r.outcome_of(test), causes)
    ]
    if not builds:
        return ""
    return f"; on trunk first seen with torch {builds[-1].torch}, last with {builds[0].torch}"


def _trunk_results(evidence: Evidence, test: str) -> Iterator[tuple[CellRun, Result]]:
    """Yield the runs on this processor that passed or failed a test, newest first."""
    runs = [*evidence.history, evidence.stored] if evidence.stored else evidence.history
    for run in newest_runs_first(runs):
        result = run.outcome_of(test) if evidence.cell.has_same_processor(run, test) else None
        if result and result.status in ("passed", "failed"):
            yield run, result
