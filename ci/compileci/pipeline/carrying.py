"""Trace the test groups that have a record, and run the backend only for those that have changed.

docs/affected.md has the rules.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from compileci.builds.staging import PACKAGE
from compileci.common import console, files
from compileci.matrix.cells import Cell
from compileci.pipeline import output_folder
from compileci.pipeline.request import Request
from compileci.pipeline.shard_plan import ShardPlan
from compileci.pipeline.targets import Targets
from compileci.project import sources
from compileci.protocol.keys import Mode
from compileci.results import backend_work
from compileci.results.backend_work import BackendWork, LocalRecords, Record, Records
from compileci.results.group_runs import NO_RECORD, ONLY_ONCE, GroupRun
from compileci.results.header import Carrying, Header, Problem
from compileci.results.history import TRUNK_EVENTS, why_no_trunk_run
from compileci.running.execute import Execution
from compileci.running.progress import Progress
from compileci.running.stop import Stop

#: Of trunk's runs on this build and processor, only the newest are looked at.
_NEWEST_RUNS = 10
NO_RECORDS = (
    "no earlier run has a record with this torch, Python, kind of processor, C++ compiler and "
    "release of compileci"
)


@dataclass
class Carrier:
    """Decides for one shard which tests are traced, and makes the records for later runs."""

    request: Request
    cell: Cell
    header: Header
    plan: ShardPlan
    targets: Targets
    execution: Execution
    #: By traced group, why it has needed the backend after all.
    _reasons: dict[str, str] = field(default_factory=dict)
    #: By group that has both, the traced run beside the one with the backend.
    _traces: dict[str, GroupRun] = field(default_factory=dict)
    #: The groups that have failed for running a second time.
    _only_once: set[str] = field(default_factory=set)

    @property
    def why_none(self) -> str | None:
        """Why a run that is asked to carry results over cannot."""
        if not (self.request.affected and self._has_a_backend):
            return None
        if self.header.event in TRUNK_EVENTS:
            return "trunk and the schedule carry nothing over"
        return None if self._records else NO_RECORDS

    def first_modes(self) -> dict[str, Mode]:
        """Return each test's mode. Tracing is of no use for a group that lacks a record."""
        if self.request.affected and not self._has_a_backend:
            console.say(f"  nothing to carry over: {self.cell.name} has no backend to leave out")
        if not self._makes_keys:
            return {}
        units = self.targets.units
        recorded = {group for group, [newest, *_] in self._records.items() if not newest.barred}
        return {t: "traced" if units[t] in recorded else "backend" for t in self.plan.order}

    def settle(self, stop: Stop) -> Problem | None:
        """Give each traced group its result: by its record, or else by running the backend."""
        has_failed = False
        for group in self._groups:
            if (traced := self._traced(group)) is None:
                continue
            found = traced.match(self._records[group]) if traced.needs_the_backend else None
            if isinstance(found, str):
                self._reasons[group], self._traces[group] = found, traced
                has_failed |= traced.has_failed
                continue
            for entry in traced.as_results(found):
                self.execution.add(entry)
        if not self._reasons:
            return None
        console.say(f"  running the backend for {console.count(len(self._reasons), 'test group')}")
        # A failure may rest on what an earlier test's compiled code has left behind.
        before: Mode = "traced" if has_failed else "plain"
        problem = self._run(self._reasons, "backend", before, stop)
        return problem or self._withdraw_second_runs()

    def _withdraw_second_runs(self) -> Problem | None:
        """Leave a group without results if it has failed only for having run before."""
        for group, run in self._runs().items():
            if group in self._traces and run.fails_uncompiled_unlike(self._traces[group]):
                self._only_once.add(group)
                for test in run.attempts:
                    del self.execution.entries.attempts[test]
        if not self._only_once:
            return None
        return Problem(
            message=f"{min(self._only_once)} has changed, and fails when it runs a second time, so "
            "the backend could not check it; let it clean up, or run without `affected`"
        )

    def summary(self) -> Carrying | None:
        """Count the groups that were carried over, and name the others by the reason."""
        if not (self.request.affected and self._records):
            return None
        others = defaultdict(list)
        for group, run in self._backend_runs().items():
            earlier = self._records[group][0].barred if group in self._records else NO_RECORD
            others[run.barred or self._reasons.get(group, earlier)].append(group)
        carried = sum(run.is_carried for run in self._runs().values())
        return Carrying(groups=carried, not_carried=others)

    def record(self, stop: Stop) -> BackendWork | None:
        """Record the groups that have run with the backend. A carried group makes no record."""
        if not self._makes_keys:
            return None
        runs = self._backend_runs()
        untraced = {g: run for g, run in runs.items() if not (run.barred or g in self._traces)}
        if untraced and self._traces_for_keys and not stop.reason:
            self._trace(untraced, stop)
        source = (not self.header.changes and self.header.commit) or backend_work.LOCAL
        records = {
            group: run.record(self._traces.get(group), source)
            for group, run in runs.items()
            if run.barred or run.has_the_key_of_tracing or group in self._traces
        }
        records |= {group: Record(barred=ONLY_ONCE) for group in self._only_once}
        work = BackendWork(build=self._build, groups=records)
        if self.header.event is None:
            with output_folder.only_warning("the records for --affected"):
                self._local.add(work)
        return work

    def _trace(self, runs: dict[str, GroupRun], stop: Stop) -> None:
        """Trace groups as a later run would, to learn their keys and whether that works at all."""
        groups = console.count(len(runs), "test group")
        console.say(f"  tracing {groups} again, so that later runs can carry them over")
        self._run(runs, "traced", "plain", stop)  # whatever goes wrong here costs only records
        for group, run in runs.items():
            if (traced := self._traced(group)) and traced.fails_uncompiled_unlike(run):
                self._only_once.add(group)
            elif traced:
                self._traces[group] = traced

    def _run(self, groups: Iterable[str], mode: Mode, before: Mode, stop: Stop) -> Problem | None:
        """Run some groups again, after the tests before them, whose state they may rest on."""
        execution, problem = self.execution, None
        wanted = {test: mode for group in groups for test in self._groups[group]}
        execution.entries.aside.clear()
        for target, tests in self.targets.of(self.plan.order):
            own = {test: self.plan.seconds[test] for test in tests if test in wanted}
            if own and not stop.reason:
                up_to_them = tests[: tests.index(next(reversed(own))) + 1]
                execution.modes = dict.fromkeys(up_to_them, before) | wanted
                quiet = self.request.quiet
                execution.progress = None if quiet else Progress(own, target.workers, is_guess=True)
                problem = execution.run(target, up_to_them, stop) or problem
        execution.modes, execution.progress = {}, None
        return problem

    def _traced(self, group: str) -> GroupRun | None:
        return GroupRun.among(self.execution.entries.aside, self._groups[group])

    def _runs(self) -> dict[str, GroupRun]:
        attempts = self.execution.entries.attempts
        runs = ((group, GroupRun.among(attempts, tests)) for group, tests in self._groups.items())
        return {group: run for group, run in runs if run}

    def _backend_runs(self) -> dict[str, GroupRun]:
        """Return the groups on which the backend has worked in this run."""
        runs = self._runs().items()
        return {group: run for group, run in runs if run.needs_the_backend and not run.is_carried}

    @functools.cached_property
    def _groups(self) -> dict[str, list[str]]:
        """The shard's tests by their unit. Without `compile`, that is mostly a single test."""
        own, found = set(self.header.own_tests), defaultdict(list)
        for test, unit in self.targets.units.items():
            if test in own:
                found[unit].append(test)
        return dict(found)

    @property
    def _has_a_backend(self) -> bool:
        return self.cell.config.traits.uses_dynamo and self.cell.config.backend != "eager"

    @property
    def _may_be_trunk(self) -> bool:
        return not why_no_trunk_run(self.header, has_base=bool(self.request.against))

    @property
    def _makes_keys(self) -> bool:
        request = self.request
        is_of_use = request.affected or self.header.event is None or self._may_be_trunk
        is_a_probe = request.is_about_one_test or request.question
        return self._has_a_backend and is_of_use and not is_a_probe

    @property
    def _traces_for_keys(self) -> bool:
        """Whether a later run is likely to use the records, and so to repay more tracing."""
        request = self.request
        if self._may_be_trunk:
            return request.plan is None or request.project.matrix.file.affected
        return request.affected and self.header.event is None

    @functools.cached_property
    def _build(self) -> str:
        """Leave out torch's companions: one of them may be the project, whose version varies."""
        build, machine = self.header.build, self.header.machine
        assert build
        return files.digest(
            [build.torch, build.torch_commit, build.python],
            [machine.get(key) for key in ("cpu_capability", "cpu_features", "gpu", "compiler")],
            [self.cell.config.options, self.cell.device],
            _own_code(),
        )

    @property
    def _local(self) -> LocalRecords:
        return LocalRecords(self.request.out, self.cell.name)

    @functools.cached_property
    def _records(self) -> Records:
        """Those of this folder's earlier runs, unless this is a CI job, and then trunk's."""
        header, history = self.header, self.request.history
        if not (self.request.affected and self._has_a_backend) or header.event in TRUNK_EVENTS:
            return {}
        found = [self._local.on(self._build)] if header.event is None else []
        runs = history.backend_work(header, self._build) if history else ()
        shards = (work for run in islice(runs, _NEWEST_RUNS) for work in run)
        return backend_work.merged([*found, *map(backend_work.records_in, shards)])


@functools.cache
def _own_code() -> str:
    return sources.digest(sorted(PACKAGE.rglob("*.py")), PACKAGE)
