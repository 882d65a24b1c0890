"""Decides which of the collected tests one shard runs, and in what order."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from compileci.causes.known import KnownFailure
from compileci.common import files
from compileci.pipeline import retry, workload
from compileci.pipeline.request import Request, ShardSpec
from compileci.pipeline.targets import Targets
from compileci.results.header import Header
from compileci.results.record_file import RecordedRun
from compileci.sharding import split, timings
from compileci.sharding.groups import split_by_unit


@dataclass(frozen=True, kw_only=True)
class ShardPlan:
    """All that is decided before a shard's first test."""

    #: The tests of every shard of the cell.
    split: list[list[str]]
    #: A digest of all that the shards must agree on.
    hash: str
    #: Whether an earlier attempt had the same plan, so that its results count.
    resumes: bool
    #: The tests to run now, in order.
    order: list[str]
    workers: int
    #: An estimate for every test of the cell.
    seconds: dict[str, float]
    #: How many of the estimates are measured times.
    measured: int
    predicted_seconds: float | None
    #: The remaining fields go into the header, and `Header` describes them.
    deselected: list[str]
    warm: list[str]
    families: list[str]
    groups: dict[str, str]


@dataclass(frozen=True)
class Planner:
    """Makes a shard's plan from the collected tests. It has no side effects."""

    request: Request
    spec: ShardSpec
    targets: Targets
    known: list[KnownFailure]

    def plan(
        self,
        header: Header,
        siblings: list[Header],
        earlier: Header | None,
        compiled_before: Collection[str],
    ) -> ShardPlan:
        """Return the shard's plan.

        `siblings` are the headers of the other shards' reports, and `earlier` is that of an attempt
        to resume. `compiled_before` are the tests whose binaries are probably cached.
        """
        seconds, measured = self._estimate_seconds()
        parts = self._split(header, [earlier, *siblings] if earlier else siblings, seconds)
        plan_hash, own_tests = _hash_plan(header, parts), parts[header.shard - 1]
        resumed = earlier if earlier and _can_resume(earlier, header, plan_hash) else None
        to_run = resumed.not_run if resumed else own_tests
        order = self.targets.with_siblings(self._put_failed_first(to_run))
        workers, collected = self.targets.first.workers, self.targets.collected.values()
        prediction = split.predict_seconds([seconds[test] for test in own_tests], workers)
        return ShardPlan(
            split=parts,
            hash=plan_hash,
            resumes=resumed is not None,
            order=order,
            workers=workers,
            seconds=seconds,
            measured=measured,
            predicted_seconds=prediction if measured else None,
            deselected=sorted(test for suite in collected for test in suite.deselected),
            warm=sorted(test for test in order if test in compiled_before),
            groups={t: s.groups[t] for s in collected for t in own_tests if t in s.groups},
            families=sorted({unit for test, unit in self.targets.units.items() if unit != test}),
        )

    def _estimate_seconds(self) -> tuple[dict[str, float], int]:
        """Return an estimate of each test's seconds, and how many of those were measured."""
        request, pinned = self.request, self.spec.timings
        if pinned is None:
            history = request.history or request.local_history
            pinned = workload.cell_timings(request.project.matrix, self.spec.cell, history)
        measured = timings.lookup(set(self.targets.tests), pinned)
        seconds: dict[str, float] = {}
        for suite in request.suites_of(self.spec.cell):
            tests = self.targets.collected[suite.name].tests
            seconds |= timings.estimate_all(tests, measured, suite.settings.times)
        return seconds, len(measured)

    def _split(
        self, header: Header, others: list[Header], seconds: dict[str, float]
    ) -> list[list[str]]:
        """Return each shard's tests.

        If another shard or attempt of this run has split the very same tests, its split is kept.
        """
        tests = sorted(seconds)
        for other in others:
            same_tests = sorted(test for shard in other.planned for test in shard) == tests
            same_plan = other.plan == _hash_plan(header, other.planned)
            if same_tests and same_plan and other.shards == header.shards:
                return other.planned
        return split_by_unit(seconds, header.shards, self.targets.units)

    def _put_failed_first(self, longest_first: list[str]) -> list[str]:
        """Move the tests that failed last time to the front, to answer "did I fix it?" early."""
        request, cell = self.request, self.spec.cell.name
        last = next(map(RecordedRun.load, request.local_history.runs(cell)), None)
        if last is None and request.history:
            last = next(map(RecordedRun.load, request.history.runs(cell)), None)
        failed = retry.unexpected_failures(last.results, self.known, last.policy) if last else {}
        return sorted(longest_first, key=lambda test: test not in failed)


def _can_resume(earlier: Header, header: Header, plan_hash: str) -> bool:
    """Return whether an earlier attempt had this plan, kind of processor and imported code."""
    has_same_code = earlier.imported == header.imported
    return earlier.plan == plan_hash and earlier.has_same_processor(header) and has_same_code


def _hash_plan(header: Header, parts: list[list[str]]) -> str:
    """Return a digest of all that a cell's shards must agree on for their reports to be merged."""
    build = header.build.key if header.build else None
    run = (header.cell, header.commit, header.changes, header.run_plan, build, header.pytest_args)
    return files.digest(run, parts)
