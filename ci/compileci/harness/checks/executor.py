"""Run a check's request, and keep the counts that go into its test's report."""

from __future__ import annotations

import dataclasses
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field

import pytest

from compileci.harness.calls import records
from compileci.harness.calls.paired_call import EagerError, PairedCall
from compileci.harness.checks import repeats, results
from compileci.harness.checks.calls_made import CallsMade
from compileci.harness.checks.request import CheckRequest, ToleranceRule
from compileci.harness.checks.tally import Tally
from compileci.harness.keys.recorder import KeyRecorder
from compileci.harness.runners import dynamo_hooks, graph_breaks, runners_of
from compileci.harness.runners.base import call_module
from compileci.harness.runtime import isolation
from compileci.harness.spec import Call, Mismatch, Tolerance
from compileci.harness.values.copying import Inputs
from compileci.harness.values.walking import tensors_in
from compileci.protocol.config import CompileConfig
from compileci.protocol.counts import MOST_REPEATS, GraphBreak, TestCounts, Work
from compileci.protocol.differences import Difference, MismatchRecord
from compileci.protocol.keys import FAILED


@dataclass
class CheckExecutor:
    """Runs the checks of one test, and holds all that has come of them."""

    config: CompileConfig
    device: str = "cpu"
    #: What the checks of one test saw; it goes into the report.
    stats: TestCounts = field(default_factory=TestCounts)
    #: Errors beside the one that was raised. A known fault must not hide them.
    other_errors: list[BaseException] = field(default_factory=list)
    #: For calls without a tolerance of their own. The first that fits wins.
    tolerances: list[ToleranceRule] = field(default_factory=list)
    #: Whether every error so far was raised without any compiling.
    fails_eagerly: bool = False
    #: The first that has failed, for `compileci repro`.
    failed_job: CheckRequest | None = None
    #: Entered around each job, by the parts of the plugin that need to see it.
    around: Callable[[CheckRequest], AbstractContextManager[object]] = nullcontext
    #: Entered around all that a check does, for the plugin to pause the project's own timeout.
    compiling: Callable[[], AbstractContextManager[object]] = nullcontext
    #: If set, each request goes here and is not checked. The eager pass and the saver use this.
    substitute: Callable[[CheckRequest], None] | None = None
    #: Counts the graphs. The plugin gives all checkers of a process the same one.
    activity: dynamo_hooks.Activity = field(default_factory=dynamo_hooks.Activity)
    #: Which calls were made, and which of them failed.
    tally: Tally = field(default_factory=Tally)
    #: See `Metadata.compileci_first_calls`.
    first_calls: dict[str, list[str]] = field(default_factory=dict)
    #: Makes the test's key, if results may be carried over.
    keys: KeyRecorder | None = None

    def __post_init__(self) -> None:
        self.activity.keys = self.keys

    def execute(self, job: CheckRequest) -> None:
        with self.compiling(), isolation.quietly(), self.around(job):
            is_plain = self.keys and self.keys.mode == "plain"
            if substitute := self.only_eagerly if is_plain else self.substitute:
                with self.recording(job.name):  # a check of graphs reads the counts
                    substitute(job)
                return
            found = self.errors_of(job)
            if not found:
                return
            self.fails_eagerly = all(isinstance(error, EagerError) for error in found)
            if not self.fails_eagerly:
                self.bar_carrying()
            errors = [e.__cause__ or e if isinstance(e, EagerError) else e for e in found]
            self.other_errors.extend(errors[1:])
            if self.failed_job is None:
                self.failed_job = dataclasses.replace(
                    job, differences=_differences(errors[0]), error=type(errors[0]).__name__
                )
            raise errors[0]

    @contextmanager
    def recording(
        self,
        name: str,
        call: str = "",
        breaks: Callable[[str], list[GraphBreak]] = graph_breaks.records,
    ) -> Iterator[None]:
        """Add the graphs, breaks and work that arise inside to `stats`. `call` is a digest."""
        self.stats.setdefault("function", name)
        self.stats.setdefault("calls", 0)
        self.stats.setdefault("graphs", 0)
        self.stats.setdefault("recompiles", 0)
        with self.activity.watching():
            before = self.activity.work()
            try:
                yield
            finally:
                work = Work(*map(operator.sub, self.activity.work(), before))
                self.stats["graphs"] += work.graphs
                self.stats.setdefault("graph_breaks", []).extend(breaks(name))
                subjects = self.stats.setdefault("subjects", {})
                subjects[name] = subjects.get(name, 0) + work.graphs
                if work.graphs:
                    self._record_work(name, call, work)

    def _record_work(self, name: str, call: str, work: Work) -> None:
        """Where a test compiles one call several times, the largest counts."""
        calls = self.stats.setdefault("work", {}).setdefault(name, {})
        calls[call] = Work(*map(max, work, Work(**calls.get(call, {}))))._asdict()
        if files := set(filter(graph_breaks.is_the_projects, self.activity.traced)):
            traced = self.stats.setdefault("traced", {})
            traced[name] = sorted(files.union(traced.get(name, ())))

    def record_signature(self, name: str, signature: str, *, is_whole: bool) -> None:
        """Whether a call has compiled without a graph break."""
        known = self.stats.setdefault("signatures", {}).setdefault(name, {})
        known[signature] = known.get(signature, True) and is_whole

    def add_to_key(self, *parts: object) -> None:
        """Add what decides whether a call passes to the test's key, if it has one."""
        if self.keys:
            self.keys.add_call(*parts)

    def bar_carrying(self) -> None:
        """Note that a compiled call has failed, even if the test then swallows that."""
        if self.keys:
            self.keys.bar(FAILED)

    def only_eagerly(self, job: CheckRequest) -> None:
        """Make a job's calls once, in place of checking them."""
        for call in job.calls:
            with suppress(Exception):
                Inputs(call, lambda tensor: tensor.to(self.device)).given_to(job.function)

    def tolerance_for(self, names: Iterable[str], call: Call) -> Tolerance | None:
        """The matrix's tolerance for a call, if it has one."""
        names = list(names)
        return next((rule.tolerance for rule in self.tolerances if rule.fits(names, call)), None)

    def errors_of(self, job: CheckRequest) -> list[BaseException]:
        """Make all of a job's calls, since the later ones may fail in another way."""
        found = CallsMade(self.tally)
        self.first_calls.setdefault(job.name, [_digest(job.calls[:1]), ""])
        runners = runners_of(job.function, job.name, self.config, self.activity)
        pairs = [
            PairedCall(
                runner,
                call,
                number=number,
                device=self.device,
                device_type=self.device,
                tolerance=self.tolerance_of(job, call),
                mutates=job.mutates,
            )
            for runner in runners
            for number, call in enumerate(job.calls, start=1)
        ]
        limits = [(pair.tolerance, pair.call.raises) for pair in pairs]
        self.add_to_key(job.name, job.check.name, job.mutates, _digest(job.calls), limits)
        with isolation.fresh_compiler(), runners[0].settings():
            returning = [pair for pair in pairs if not pair.call.raises]
            with self.recording(job.name, _digest([pair.call for pair in returning])):
                self._check_all(job, returning, found)
            if self.config.traits.uses_dynamo and job.check.counts_recompiles and not found.errors:
                self._repeat(job, returning)
            # These come last, and are not counted: on its way to an error a call may break the
            # graph, and dynamo gives up on a frame after one.
            for pair in [pair for pair in pairs if pair.call.raises]:
                found.make(pair, results.missing_error)
            for pair in found.raised_in_eager:
                with suppress(EagerError):
                    found.add_differences(pair, results.missing_error(pair))
        if len(found.skipped) == len(pairs):
            pytest.skip(f"{job.name}: {found.skipped[0]}")
        if found.differing:
            return [Mismatch.of(MismatchRecord(job.name, tuple(found.differing))), *found.errors]
        return found.errors

    def _check_all(self, job: CheckRequest, pairs: list[PairedCall], found: CallsMade) -> None:
        at_first = self.activity.graphs
        for pair in pairs:
            before = self.activity.graphs
            found.make(pair, job.check.differences)
            if at_first < before < self.activity.graphs:
                self.stats["recompiles"] += 1
        self.stats["calls"] += len(job.calls)
        if self.config.traits.uses_dynamo and not (found.errors or found.skipped):
            is_whole = not graph_breaks.records()
            self.record_signature(job.name, _digest(job.calls), is_whole=is_whole)

    def _repeat(self, job: CheckRequest, pairs: list[PairedCall]) -> None:
        alike = defaultdict(list)
        for pair in pairs:
            tensors = tensors_in((pair.call.args, pair.call.kwargs))
            sizes = list(map(records.sizes_and_strides, tensors))
            alike[records.short_digest((_digest([pair.call]), sizes))].append(pair)
        for call, same in alike.items():
            if len(same) > 1:
                series = repeats.Series(job.name, call, self.stats)
                repeats.make(
                    same[: 1 + MOST_REPEATS], series, has_a_self=job.function is call_module
                )

    def tolerance_of(self, job: CheckRequest, call: Call) -> Tolerance | None:
        """A check's own, or else the matrix's."""
        return job.tolerance or self.tolerance_for(_names(job), call)


def _digest(calls: list[Call]) -> str:
    return records.short_digest([(records.kind_of(c), records.arguments(c)) for c in calls])


def _names(job: CheckRequest) -> list[str]:
    subject = type(job.calls[0].args[0]) if job.function is call_module else job.function
    return [job.name, f"{getattr(subject, '__module__', '')}.{getattr(subject, '__name__', '')}"]


def _differences(error: BaseException) -> tuple[Difference, ...]:
    record = error.record if isinstance(error, Mismatch) else None
    return tuple(record.differences) if record else ()
