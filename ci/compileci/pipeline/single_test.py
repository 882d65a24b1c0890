"""Runs one test once, for a command that asks about it. Nothing is retried, and no report stays."""

from __future__ import annotations

import dataclasses
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

from compileci.causes.cause import Cause, causes_of, join_causes, locate_cause
from compileci.causes.known import KnownIndex
from compileci.common.errors import SetupError
from compileci.pipeline.request import Request, ShardSpec
from compileci.pipeline.run import run_shards
from compileci.pipeline.shard import NO_TEST_SELECTED
from compileci.protocol.counts import Metadata
from compileci.protocol.requests import Answer
from compileci.results import reading
from compileci.results.cell_run import CellRun
from compileci.results.header import InstalledBuild, Policy, Problem
from compileci.results.places import Places
from compileci.running.stop import Stop
from compileci.triage.classify_test import CellJudge
from compileci.triage.evidence import Evidence
from compileci.triage.model import Verdict


class NoTestError(SetupError):
    """The request's arguments select no test."""


class FaultOnBase(BaseModel, frozen=True):
    """The answer to whether the base has a test's fault too."""

    commit: str
    #: Whether the base has the fault, or None if that could not be found out.
    has_it: bool | None
    evidence: str
    #: The changed lines that the failing calls have run, each with its text.
    changed_lines: list[str] = []

    def __str__(self) -> str:
        base = f"the base {self.commit[:12]}"
        if self.has_it is None:
            return f"it is not known whether {base} has this fault: {self.evidence}"
        if self.has_it:
            return f"{base} has this fault too, so the change did not bring it"
        first = f"{base} does NOT have this fault, so look at the change first: {self.evidence}"
        return "\n  changed: ".join([first, *self.changed_lines])


@dataclass(frozen=True)
class Attempt:
    """The outcome of running one test once. With several cases, it has failed if any has."""

    #: The distinct causes of the test's failures.
    causes: tuple[Cause, ...] = ()
    #: Why the test has neither failed nor passed.
    problem: Problem | None = None
    build: InstalledBuild | None = None
    machine: dict[str, Any] = field(default_factory=dict)
    #: The harness's answer to the request's question, by test id.
    answers: dict[str, Answer] = field(default_factory=dict)
    #: The base's answer, if the request names a base and the test has failed.
    base: FaultOnBase | None = None
    #: Shortens the paths in the answers for display.
    places: Places = field(default_factory=Places)

    @property
    def passed(self) -> bool:
        """Return whether the test really ran, and nothing failed."""
        return not (self.causes or self.problem)

    def has_cause(self, cause: str | None) -> bool:
        """Return whether the test failed with this cause, among others or alone."""
        return any(cause == own.text for own in self.causes)

    def raise_for_problem(self) -> Attempt:
        """Return this attempt, or raise SetupError if the test could not run."""
        if self.problem and self.problem.message == NO_TEST_SELECTED:
            raise NoTestError(self.problem.message)
        if self.problem:
            raise SetupError(self.problem.message, self.problem.log)
        return self

    def __str__(self) -> str:
        return self.problem.message if self.problem else join_causes(self.causes) or "passes"


def run_single_test(request: Request, spec: ShardSpec, stop: Stop, **overrides: Any) -> Attempt:
    """Run the request's test once, and return the outcome.

    `overrides` replace fields of the request. Raise KeyboardInterrupt if the run is cancelled.
    """
    with tempfile.TemporaryDirectory() as folder:
        request = dataclasses.replace(
            request, out=Path(folder), retry=False, workers=1, quiet=True, is_about_one_test=True
        )
        request = dataclasses.replace(request, **overrides)
        cell = run_shards(request, [spec], stop).cells[spec.cell.name]
        if stop.signals:
            raise KeyboardInterrupt
        entries = reading.load(spec.report(request.out))["tests"]
    all_causes = (cause for result in cell.results.values() for cause in causes_of(result))
    causes = [locate_cause(cause, cell) for cause in dict.fromkeys(all_causes)]
    problem = None
    if not (causes or cell.complete):
        problem = next(iter(cell.problems), Problem(message="it did not finish"))
    return Attempt(
        tuple(causes),
        problem,
        cell.build,
        dict(cell.header.machine) if cell.header else {},
        {e["nodeid"]: _parse_answer(e.get("metadata", {})) for e in entries},
        _judge_against_base(cell, request.against) if request.against and causes else None,
        cell.places,
    )


def _judge_against_base(cell: CellRun, commit: str) -> FaultOnBase:
    """Judge a failed test against the base alone, without known failures or the matrix's policy."""
    evidence = Evidence(cell, None, commit, None, trunk=False)
    judge = CellJudge(evidence, KnownIndex(), Policy(), has_base=True)
    failed = [f for f in judge.findings() if f.causes and not f.is_of_a_subject]
    by_verdict = {finding.verdict: finding.evidence for finding in failed}
    places = dict.fromkeys(p for f in failed for each in f.changed_lines.values() for p in each)
    source = cell.header.source if cell.header else {}
    lines = [f"{place}: {source.get(place, '')}" for place in places]
    for verdict, has_it in [(Verdict.NEW, False), (Verdict.UNCLASSIFIED, None)]:
        if why := by_verdict.get(verdict):
            return FaultOnBase(commit=commit, has_it=has_it, evidence=why, changed_lines=lines)
    return FaultOnBase(
        commit=commit, has_it=True, evidence=by_verdict.get(Verdict.BROKEN_TRUNK, "")
    )


def _parse_answer(metadata: Metadata) -> Answer:
    return TypeAdapter(Answer).validate_python(metadata.get("compileci_answer", {}))
