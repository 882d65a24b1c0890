"""From the collected tests to those that one shard runs, in order."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from compileci.causes.known import KnownFailure
from compileci.common import files
from compileci.pipeline import retry, workload
from compileci.pipeline.request import Request, ShardSpec
from compileci.pipeline.targets import Targets
from compileci.results.header import Header
from compileci.sharding import split, timings
from compileci.sharding.groups import split_keeping


@dataclass(frozen=True, kw_only=True)
class ShardPlan:
    """All that is decided before a shard's first test."""

    #: The tests of every shard of the cell, and a hash of all that they must agree on.
    split: list[list[str]]
    hash: str
    #: Whether an earlier attempt had the same plan, so that its results count.
    resumes: bool
    #: What is to run now.
    order: list[str]
    workers: int
    #: An estimate for every test of the cell, and how many of those were measured.
    seconds: dict[str, float]
    measured: int
    predicted_seconds: float | None
    #: These go into the header as they are; `Header` describes them.
    deselected: list[str]
    warm: list[str]
    watched: list[str]
    places: dict[str, str]
    unimportable: dict[str, str]
    groups: list[str]


@dataclass(frozen=True)
class Planner:
    """Decides, and changes nothing."""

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
        """`siblings` are the other shards' reports, and `earlier` an attempt to resume."""
        seconds, measured = self._seconds()
        parts = self._split(header, [earlier, *siblings] if earlier else siblings, seconds)
        plan_hash, own = _hash(header, parts), parts[header.shard - 1]
        is_alike = earlier and earlier.plan == plan_hash and earlier.has_the_processor_of(header)
        resumed = earlier if is_alike and earlier and earlier.imported == header.imported else None
        to_run = resumed.not_run if resumed else own
        order = self.targets.with_siblings(self._failed_first(to_run))
        workers, collected = self.targets.first.workers, self.targets.collected.values()
        prediction = split.predict([seconds[test] for test in own], workers)
        return ShardPlan(
            split=parts,
            hash=plan_hash,
            resumes=resumed is not None,
            order=order,
            workers=workers,
            seconds=seconds,
            measured=measured,
            predicted_seconds=prediction if measured else None,
            deselected=sorted(test for found in collected for test in found.deselected),
            warm=sorted(test for test in order if test in compiled_before),
            watched=sorted({name for found in collected for name in found.watched}),
            places={name: at for found in collected for name, at in found.places.items()},
            unimportable={m: why for found in collected for m, why in found.unimportable.items()},
            groups=sorted({unit for test, unit in self.targets.units.items() if unit != test}),
        )

    def _seconds(self) -> tuple[dict[str, float], int]:
        request, pinned = self.request, self.spec.timings
        if pinned is None:
            history = request.history or request.learned
            pinned = workload.cell_timings(request.project.matrix, self.spec.cell, history)
        measured = timings.lookup(set(self.targets.tests), pinned)
        seconds: dict[str, float] = {}
        for suite in request.suites_of(self.spec.cell):
            tests = self.targets.collected[suite.name].tests
            seconds |= timings.estimates(tests, measured, suite.settings.times)
        return seconds, len(measured)

    def _split(
        self, header: Header, others: list[Header], seconds: dict[str, float]
    ) -> list[list[str]]:
        """A new one, unless an earlier shard or attempt has split the very same tests."""
        tests = sorted(seconds)
        for other in others:
            same_tests = sorted(test for shard in other.planned for test in shard) == tests
            same_run = other.shards == header.shards and other.plan == _hash(header, other.planned)
            if same_tests and same_run:
                return other.planned
        return split_keeping(seconds, header.shards, self.targets.units)

    def _failed_first(self, longest_first: list[str]) -> list[str]:
        """What failed last time goes first, so that the answer to "did I fix it?" comes early."""
        request, cell = self.request, self.spec.cell.name
        last = next(request.learned.runs(cell), None)
        if last is None and request.history:
            last = next(request.history.runs(cell), None)
        failed = retry.unexpected(last.results, self.known, last.policy) if last else {}
        return sorted(longest_first, key=lambda test: test not in failed)


def _hash(header: Header, parts: list[list[str]]) -> str:
    build = header.build.key if header.build else None
    run = (header.cell, header.commit, header.changes, header.run_plan, build, header.pytest_args)
    return files.digest(run, parts)
