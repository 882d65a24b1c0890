"""Trace the test groups that have a record, and run the backend only for those that have changed.

docs/reference/running.md has the rules.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from dataclasses import dataclass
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
from compileci.results.backend_work import BackendWork, GroupRecord, LocalRecords, Records
from compileci.results.group_runs import NO_RECORD, ONLY_ONCE, GroupRun
from compileci.results.header import Carrying, Header, Problem
from compileci.results.history import TRUNK_EVENTS, why_header_is_not_trunk
from compileci.running.execute import Execution
from compileci.running.progress import Progress
from compileci.running.stop import Stop

#: How many of trunk's newest runs on this build and processor supply records.
_NEWEST_RUNS = 10
_NO_RECORDS = (
    "no earlier run has a record with this torch, Python, kind of processor, C++ compiler and "
    "release of compileci"
)


@dataclass
class _GroupState:
    """One test group of the shard, and all that the carrier has learned about it."""

    name: str
    tests: list[str]
    #: The group's records from earlier runs, newest first.
    records: list[GroupRecord]
    #: The run that counts as the group's result, as `Carrier._read_results` last found it.
    result: GroupRun | None = None
    #: The traced run, kept only if the group also runs with the backend.
    trace: GroupRun | None = None
    #: Why the traced run matched none of the records.
    why_unmatched: str = ""
    #: Whether the group has failed merely because it ran a second time.
    cannot_run_twice: bool = False

    @property
    def is_worth_tracing(self) -> bool:
        """Return whether the group has a record that a traced run could match."""
        return bool(self.records) and not self.records[0].barred

    @property
    def backend_run(self) -> GroupRun | None:
        """Return the group's result if the backend has worked on it in this run."""
        run = self.result
        return run if run and run.needs_the_backend and not run.is_carried else None

    @property
    def why_not_carried(self) -> str:
        if self.result and self.result.barred:
            return self.result.barred
        return self.why_unmatched or (self.records[0].barred if self.records else NO_RECORD)

    def new_record(self, source: str) -> GroupRecord | None:
        """Return what later runs should know of the group, or None if this run adds nothing."""
        if self.cannot_run_twice:
            return GroupRecord(barred=ONLY_ONCE)
        run = self.backend_run
        if run and (run.barred or run.has_the_key_of_tracing or self.trace):
            return run.record(self.trace, source)
        return None


@dataclass
class Carrier:
    """Carries the backend's work over into one shard, and records it for later runs.

    The shard calls it at three points:

    1. `first_modes`, before any test runs, says which groups are only traced.
    2. `settle`, after the first attempts, gives each traced group a result. `summary` and
       `why_none_carried` then describe what was carried over.
    3. `record`, after all retries, makes the records of the groups that ran with the backend.
    """

    request: Request
    cell: Cell
    header: Header
    plan: ShardPlan
    targets: Targets
    execution: Execution

    def first_modes(self) -> dict[str, Mode]:
        """Return the mode of each test's first attempt, or nothing if the run makes no keys."""
        if self.request.affected and not self._has_backend:
            console.say(f"  nothing to carry over: {self.cell.name} has no backend to leave out")
        if not self._makes_keys:
            return {}
        traced = {test for group in self._groups if group.is_worth_tracing for test in group.tests}
        return {test: "traced" if test in traced else "backend" for test in self.plan.order}

    def settle(self, stop: Stop) -> Problem | None:
        """Give each traced group its result: by its record, or else by running the backend."""
        for group in self._groups:
            self._carry_if_unchanged(group)
        changed = [group for group in self._groups if group.trace]
        problem = None
        if changed:
            console.say(f"  running the backend for {console.count(len(changed), 'test group')}")
            # A failure may rest on what an earlier test's compiled code has left behind.
            has_failed = any(group.trace and group.trace.has_failed for group in changed)
            problem = self._rerun(changed, "backend", "traced" if has_failed else "plain", stop)
        self._read_results()
        return problem or self._withdraw_unrepeatable(changed)

    def summary(self) -> Carrying | None:
        """Count the groups that were carried over, and list the others by reason."""
        if not (self._makes_keys and self._records):
            return None
        not_carried = defaultdict(list)
        for group in self._groups:
            if group.backend_run:
                not_carried[group.why_not_carried].append(group.name)
        carried = sum(group.result.is_carried for group in self._groups if group.result)
        return Carrying(groups=carried, not_carried=not_carried)

    @property
    def why_none_carried(self) -> str | None:
        """Return why nothing can be carried over, if the run was asked to and has a backend."""
        if not (self.request.affected and self._has_backend):
            return None
        if self.request.minutes is not None:
            return "a run with a time limit carries nothing over"
        if self.header.event in TRUNK_EVENTS:
            return "trunk and the schedule carry nothing over"
        return None if self._records else _NO_RECORDS

    def record(self, stop: Stop) -> BackendWork | None:
        """Record the groups that have run with the backend. A carried group makes no record."""
        if not self._makes_keys:
            return None
        self._read_results()  # retries have added attempts since `settle`
        if self._is_worth_tracing_for_keys and not stop.reason:
            self._trace_for_keys(stop)
        source = (not self.header.changes and self.header.commit) or backend_work.LOCAL
        records = {g.name: record for g in self._groups if (record := g.new_record(source))}
        work = BackendWork(build=self._build_digest, groups=records)
        if self._is_local_run:
            with output_folder.warn_if_unsaved("the records for --affected"):
                self._local_records.add(work)
        return work

    def _carry_if_unchanged(self, group: _GroupState) -> None:
        """Make a group's traced run its result, or else keep it as the group's `trace`."""
        if (trace := self._find_trace(group)) is None:
            return
        record_or_reason = trace.match(group.records) if trace.needs_the_backend else None
        if isinstance(record_or_reason, str):
            group.trace, group.why_unmatched = trace, record_or_reason
        else:
            for entry in trace.as_results(record_or_reason):
                self.execution.add(entry)

    def _withdraw_unrepeatable(self, changed: list[_GroupState]) -> Problem | None:
        """Delete the results of the groups that have failed only for having run before."""
        for group in changed:
            if (
                group.result
                and group.trace
                and group.result.newly_fails_before_compiling(group.trace)
            ):
                group.cannot_run_twice, group.result = True, None
                for test in group.tests:
                    del self.execution.entries.attempts[test]
        withdrawn = [group.name for group in changed if group.cannot_run_twice]
        if not withdrawn:
            return None
        return Problem(
            message=f"{min(withdrawn)} has changed, and fails when it runs a second time, so "
            "the backend could not check it; let it clean up, or run without `affected`"
        )

    def _trace_for_keys(self, stop: Stop) -> None:
        """Trace groups as a later run would, to learn their keys and whether that works at all."""
        untraced = [
            group
            for group in self._groups
            if (run := group.backend_run) and not (run.barred or group.trace)
        ]
        if not untraced:
            return
        groups = console.count(len(untraced), "test function")
        console.say(f"  tracing {groups} again, so that `affected` can reuse their results")
        self._rerun(untraced, "traced", "plain", stop)  # a problem here costs only records
        for group in untraced:
            trace = self._find_trace(group)
            if trace and group.result and trace.newly_fails_before_compiling(group.result):
                group.cannot_run_twice = True
            else:
                group.trace = trace

    def _rerun(
        self, groups: list[_GroupState], mode: Mode, mode_of_others: Mode, stop: Stop
    ) -> Problem | None:
        """Run groups again, together with the tests before them, whose state they may rest on."""
        execution, problem = self.execution, None
        wanted = {test: mode for group in groups for test in group.tests}
        execution.entries.aside.clear()
        for target, tests in self.targets.group_by_target(self.plan.order):
            seconds = {test: self.plan.seconds[test] for test in tests if test in wanted}
            if not seconds or stop.reason:
                continue
            last_wanted = next(reversed(seconds))
            earlier = tests[: tests.index(last_wanted) + 1]
            to_run = [t for t in earlier if t in wanted or t not in execution.with_effects]
            execution.modes = dict.fromkeys(to_run, mode_of_others) | wanted
            quiet = self.request.quiet
            execution.progress = None if quiet else Progress(seconds, target.workers, is_guess=True)
            problem = execution.run(target, to_run, stop) or problem
        execution.modes, execution.progress = {}, None
        return problem

    def _find_trace(self, group: _GroupState) -> GroupRun | None:
        """Return a group's traced run in the latest pass, if each of its tests was traced."""
        return GroupRun.from_attempts(self.execution.entries.aside, group.tests)

    def _read_results(self) -> None:
        for group in self._groups:
            group.result = GroupRun.from_attempts(self.execution.entries.attempts, group.tests)

    @functools.cached_property
    def _groups(self) -> list[_GroupState]:
        """Return the shard's groups. Without `compile`, most have a single test."""
        own_tests, by_unit = set(self.header.own_tests), defaultdict(list)
        for test, unit in self.targets.units.items():
            if test in own_tests:
                by_unit[unit].append(test)
        return [
            _GroupState(unit, tests, self._records.get(unit, [])) for unit, tests in by_unit.items()
        ]

    @property
    def _has_backend(self) -> bool:
        return self.cell.config.traits.uses_dynamo and self.cell.config.backend != "eager"

    @property
    def _is_local_run(self) -> bool:
        """Return whether this is no CI job. Only a local run keeps records in the output folder."""
        return self.header.event is None

    @property
    def _may_be_trunk(self) -> bool:
        return not why_header_is_not_trunk(self.header, has_base=bool(self.request.against))

    @property
    def _makes_keys(self) -> bool:
        """Return whether the tests compute keys, for this run to match or for later ones."""
        request = self.request
        are_keys_useful = request.affected or self._is_local_run or self._may_be_trunk
        is_probe = request.is_about_one_test or request.question
        return self._has_backend and are_keys_useful and not is_probe and request.minutes is None

    @property
    def _is_worth_tracing_for_keys(self) -> bool:
        """Return whether a later run is likely to use the records, and so to repay more tracing."""
        request = self.request
        if self._may_be_trunk:
            return request.plan is None or request.project.matrix.file.affected
        return request.affected and self._is_local_run

    @functools.cached_property
    def _build_digest(self) -> str:
        """Return a digest of all that two runs must share for one to use the other's records.

        Torch's companions are left out: one of them may be the project, whose version varies.
        """
        build, machine = self.header.build, self.header.machine
        assert build
        return files.digest(
            [build.torch, build.torch_commit, build.python],
            [machine.get(key) for key in ("cpu_capability", "cpu_features", "gpu", "compiler")],
            [self.cell.config.options, self.cell.device],
            _compileci_digest(),
        )

    @property
    def _local_records(self) -> LocalRecords:
        return LocalRecords(self.request.out, self.cell.name)

    @functools.cached_property
    def _records(self) -> Records:
        """Return the records that this run may carry over: the output folder's, then trunk's."""
        header, history = self.header, self.request.history
        if not (self.request.affected and self._has_backend) or header.event in TRUNK_EVENTS:
            return {}
        local = [self._local_records.for_build(self._build_digest)] if self._is_local_run else []
        trunk_runs = history.backend_work(header, self._build_digest) if history else ()
        trunk_shards = (work for run in islice(trunk_runs, _NEWEST_RUNS) for work in run)
        return backend_work.merge_records([*local, *map(backend_work.records_in, trunk_shards)])


@functools.cache
def _compileci_digest() -> str:
    return sources.digest(sorted(PACKAGE.rglob("*.py")), PACKAGE)
