"""Run a check's request, and keep the counts that go into its test's report."""

from __future__ import annotations

import dataclasses
import operator
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from compileci.harness.calls import records, variables
from compileci.harness.calls.paired_call import EagerError, PairedCall
from compileci.harness.calls.repeatable import RepeatableCall
from compileci.harness.checks import repeats, results
from compileci.harness.checks.call_results import CallResults
from compileci.harness.checks.graph_counter import GraphCounter
from compileci.harness.checks.request import CheckRequest, ToleranceRule
from compileci.harness.checks.tally import CallTally
from compileci.harness.keys.describing import describe_code
from compileci.harness.keys.recorder import KeyRecorder
from compileci.harness.runners import dynamo_hooks, graph_breaks, make_runners
from compileci.harness.runners.base import call_module
from compileci.harness.runtime import isolation
from compileci.harness.runtime.snapshot import Snapshot
from compileci.harness.spec import Call, Mismatch, Tolerance
from compileci.harness.values.copying import Inputs
from compileci.protocol.changes import digest_function_name
from compileci.protocol.config import CompileConfig
from compileci.protocol.counts import CompileWork, GraphBreak, TestCounts
from compileci.protocol.differences import Difference
from compileci.protocol.keys import FAILED


@dataclass
class CheckExecutor:
    """Runs the checks of one test, and holds all that has come of them."""

    config: CompileConfig
    device: str = "cpu"
    #: The counts of the test's graphs, breaks and calls, which go into the report.
    stats: TestCounts = field(default_factory=TestCounts)
    #: Errors beside the one that was raised. A known fault must not hide them.
    other_errors: list[BaseException] = field(default_factory=list)
    #: What compiling has made a check raise, until a stage fails with it. The test may catch it.
    faults: list[BaseException] = field(default_factory=list)
    #: The rules for calls without a tolerance of their own. The first that fits wins.
    tolerances: list[ToleranceRule] = field(default_factory=list)
    #: Whether every error so far was raised without any compiling.
    fails_eagerly: bool = False
    #: The first request that has failed, for `compileci repro`.
    failed_request: CheckRequest | None = None
    #: See `Question.arguments`.
    wanted_arguments: tuple[str, ...] = ()
    #: Is given each request, and a subject's saved calls as one whenever they have grown.
    note_request: Callable[[CheckRequest], None] | None = None
    #: Entered around each request, by the parts of the plugin that need to see it.
    around_request: Callable[[CheckRequest], AbstractContextManager[object]] = nullcontext
    #: Entered around all that a check does, for the plugin to pause the project's own timeout.
    compiling: Callable[[], AbstractContextManager[object]] = nullcontext
    #: Takes each request in place of its check, if set. The eager pass and `CallSaver` use this.
    substitute: Callable[[CheckRequest], None] | None = None
    #: Counts the graphs. The plugin gives all checkers of a process the same one.
    activity: dynamo_hooks.CompilerActivity = field(default_factory=dynamo_hooks.CompilerActivity)
    #: Which calls were made, and which of them failed.
    tally: CallTally = field(default_factory=CallTally)
    #: See `Metadata.compileci_first_calls`.
    first_calls: dict[str, list[str]] = field(default_factory=dict)
    #: Makes the test's key, if results may be carried over.
    keys: KeyRecorder | None = None
    #: The id of the test, and a digest of its code.
    test: str = ""
    test_code: str = ""
    #: Is told the name and the place of each subject before it is compiled.
    note_subjects: Callable[[list[tuple[str, str]]], None] | None = None

    def __post_init__(self) -> None:
        self._requests = 0
        self.activity.keys = self.keys

    def execute(self, request: CheckRequest) -> None:
        """Make a request's calls, and raise the first error. The rest go into `other_errors`."""
        with self.compiling(), isolation.quietly(), self.around_request(request):
            is_plain = self.keys and self.keys.mode == "plain"
            if substitute := self.run_eagerly if is_plain else self.substitute:
                with self.recording(request.name):  # a check of graphs reads the counts
                    substitute(request)
                return
            if self.note_request:
                self.note_request(request)
            checked = self._check_request(request)
            if not (found := checked.list_errors(request.name)):
                return
            self.fails_eagerly = all(isinstance(error, EagerError) for error in found)
            if not self.fails_eagerly:
                self.prevent_carrying_over()
            self.faults += [error for error in found if not isinstance(error, EagerError)]
            errors = list(map(_unwrap_eager_error, found))
            self.other_errors.extend(errors[1:])
            if self.failed_request is None:
                self.failed_request = dataclasses.replace(
                    request,
                    differences=_differences_in(errors[0]),
                    error=type(errors[0]).__name__,
                    other_shapes=checked.other_shapes,
                )
            raise errors[0]

    @contextmanager
    def recording(
        self,
        name: str,
        call: str = "",
        breaks: Callable[[str], list[GraphBreak]] = graph_breaks.make_records,
    ) -> Iterator[None]:
        """Add the graphs, breaks and work that arise inside to `stats`. `call` is a digest."""
        if self.note_subjects:
            _, place = self.stats.get("homes", {}).get(name, ("", ""))
            self.note_subjects([(name, place)])
        self.stats.setdefault("function", name)
        self.stats.setdefault("calls", 0)
        self.stats.setdefault("graphs", 0)
        self.stats.setdefault("recompiles", 0)
        with self.activity.watching():
            before = self.activity.work()
            try:
                yield
            finally:
                work = CompileWork(*map(operator.sub, self.activity.work(), before))
                self.stats["graphs"] += work.graphs
                self.stats.setdefault("graph_breaks", []).extend(breaks(name))
                subjects = self.stats.setdefault("subjects", {})
                subjects[name] = subjects.get(name, 0) + work.graphs
                if work.graphs:
                    self._record_work(name, call, work)

    def _record_work(self, name: str, call: str, work: CompileWork) -> None:
        """Record what compiling a call has taken. If a test compiles it again, the most counts."""
        calls = self.stats.setdefault("work", {}).setdefault(name, {})
        calls[call] = CompileWork(*map(max, work, CompileWork(**calls.get(call, {}))))._asdict()
        own = [c for c in self.activity.traced if graph_breaks.is_project_file(c.co_filename)]
        if own:
            traced = self.stats.setdefault("traced", {})
            traced[name] = sorted({code.co_filename for code in own}.union(traced.get(name, ())))
            self.stats.setdefault("code", {}).setdefault(name, {}).update(map(_digest_code, own))

    def digest_place(self, place: str) -> str:
        """Digest a call's place in the test, with the test's id and code."""
        return records.short_digest((self.test, self.test_code, place))

    def record_signature(self, name: str, signature: str, *, is_whole: bool) -> None:
        """Record whether a call has compiled without a graph break, every time so far."""
        known = self.stats.setdefault("signatures", {}).setdefault(name, {})
        known[signature] = known.get(signature, True) and is_whole

    def record_comparison(self, call: records.CallLabel) -> None:
        """Record the dtypes of a call whose values were compared with eager's."""
        known = self.stats.setdefault("dtypes", {}).setdefault(call.subject, [])
        known[:] = sorted({*known, call.kind.dtypes})

    def add_to_key(self, *parts: object) -> None:
        """Add what decides whether a call passes to the test's key, if it has one."""
        if self.keys:
            self.keys.add_call(*parts)

    def prevent_carrying_over(self) -> None:
        """Keep this test's result out of history: a compiled call has failed in it."""
        if self.keys:
            self.keys.bar(FAILED)

    def run_eagerly(self, request: CheckRequest) -> None:
        """Make a request's calls once, in place of checking them."""
        for call in request.calls:
            with suppress(Exception):
                Inputs(call, lambda tensor: tensor.to(self.device)).given_to(request.function)

    def matrix_tolerance(self, names: Iterable[str], call: Call) -> Tolerance | None:
        """Return the matrix's tolerance for a call of a function with these names, or None."""
        names = list(names)
        return next((rule.tolerance for rule in self.tolerances if rule.fits(names, call)), None)

    def _check_request(self, request: CheckRequest) -> CallResults:
        """Check all of a request's calls, and skip the test if the config can express none."""
        found = CallResults(self.tally)
        self.first_calls.setdefault(request.name, [_digest_calls(request.calls[:1]), ""])
        runners = make_runners(request.function, request.name, self.config, self.activity)
        pairs = [
            PairedCall(
                runner,
                call,
                number=number,
                device=self.device,
                device_type=self.device,
                tolerance=self.tolerance_of(request, call),
                mutates=request.mutates,
            )
            for runner in runners
            for number, call in enumerate(request.calls, start=1)
        ]
        limits = [(pair.tolerance, pair.call.raises) for pair in pairs]
        self.add_to_key(
            request.name, request.check.name, request.mutates, _digest_calls(request.calls), limits
        )
        module = _module_of(request)
        is_torchs = module.partition(".")[0] == "torch"
        before = Snapshot(["" if is_torchs else module], request.function)
        with isolation.fresh_compiler(), runners[0].settings():
            home = [module.partition("._")[0], request.place]
            self.stats.setdefault("homes", {}).setdefault(request.name, home)
            returning = [pair for pair in pairs if not pair.call.raises]
            with self.recording(request.name, _digest_calls([pair.call for pair in returning])):
                compiled = self._check_calls(request, returning, found)
            if self.config.traits.uses_dynamo and request.check.counts_recompiles:
                for pair in [] if found.errors else compiled:
                    self._follow_up(request, pair, before, found)
            # These come last, and are not counted: on its way to an error a call may break the
            # graph, and dynamo gives up on a frame after one.
            for pair in [pair for pair in pairs if pair.call.raises]:
                found.check_call(pair, results.check_raises)
            for pair in found.raised_in_eager:
                with suppress(EagerError):
                    found.add_differences(pair, results.check_raises(pair))
        if len(found.skipped) == len(pairs):
            pytest.skip(f"{request.name}: {found.skipped[0]}")
        return found

    def _check_calls(
        self, request: CheckRequest, pairs: list[PairedCall], found: CallResults
    ) -> list[PairedCall]:
        """Check calls that should return, and return those that have needed a new graph."""
        self._requests += 1
        counter, compiled = GraphCounter(self.activity, f"{self.test} {self._requests}"), []
        for pair in pairs:
            graphs = self.activity.graphs
            keys = [records.short_digest((self.test_code, _digest_calls([pair.call])))]
            with counter.counting(self.stats, request.name, self._place_of(pair), keys):
                has_ended = found.check_call(pair, request.check.differences)
            if has_ended and request.check.compares_values and pair.record.has_compared_values:
                self.record_comparison(pair.label)
            compiled += [pair] if self.activity.graphs > graphs else []
        self.stats["recompiles"] += len(compiled[1:])
        self.stats["calls"] += len(request.calls)
        if self.config.traits.uses_dynamo and not (found.errors or found.skipped):
            is_whole = not graph_breaks.make_records()
            self.record_signature(request.name, _digest_calls(request.calls), is_whole=is_whole)
        return compiled

    def _place_of(self, pair: PairedCall) -> str:
        """Return what tells a call of the running check from the test's other calls."""
        return f"check {self._requests} call {pair.number}"

    def _follow_up(
        self, request: CheckRequest, pair: PairedCall, snapshot: Snapshot, found: CallResults
    ) -> None:
        """Make a call again, to count its recompiles and to compare its module's variables."""
        has_a_self = request.function is call_module
        call = RepeatableCall(pair.runner, pair.copy, snapshot, self.device, has_a_self)
        with snapshot.in_force(), call.repeating():
            if request.check is results.VALUES and not found.differing:
                found.add_differences(pair, variables.find_differences(call, pair.tolerance))
            place = self.digest_place(self._place_of(pair))
            name = repeats.CallName(request.name, _digest_calls([pair.call]), place)
            repeats.measure(call, name, self.stats, {})

    def tolerance_of(self, request: CheckRequest, call: Call) -> Tolerance | None:
        """Return the request's own tolerance, or else the matrix's for this call."""
        return request.tolerance or self.matrix_tolerance(_subject_names(request), call)


def _digest_code(code: types.CodeType) -> tuple[str, str]:
    """Return a digest of a function's file and name, and one of what it does."""
    name = Path(code.co_filename).name, getattr(code, "co_qualname", code.co_name)
    return digest_function_name(*name), records.short_digest(describe_code(code))[:6]


def _digest_calls(calls: list[Call]) -> str:
    return records.short_digest([(records.kind_of(c), records.arguments(c)) for c in calls])


def _subject_of(request: CheckRequest) -> object:
    """Return the function that is checked, or the class of the module."""
    return type(request.calls[0].args[0]) if request.function is call_module else request.function


def _module_of(request: CheckRequest) -> str:
    """Return the name of the module that defines what is checked."""
    return str(getattr(_subject_of(request), "__module__", None) or "")


def _subject_names(request: CheckRequest) -> list[str]:
    """Return the names that a tolerance's pattern may match: the short one and the dotted one."""
    subject = _subject_of(request)
    return [
        request.name,
        f"{getattr(subject, '__module__', '')}.{getattr(subject, '__name__', '')}",
    ]


def _differences_in(error: BaseException) -> tuple[Difference, ...]:
    record = error.record if isinstance(error, Mismatch) else None
    return tuple(record.differences) if record else ()


def _unwrap_eager_error(error: BaseException) -> BaseException:
    return (error.__cause__ or error) if isinstance(error, EagerError) else error
