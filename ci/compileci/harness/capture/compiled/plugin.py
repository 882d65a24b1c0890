"""The plugin of the compiled pass: the tests run again, with their chosen calls compiled."""

from __future__ import annotations

import functools
import types
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import pytest

from compileci.harness import options, stash_keys
from compileci.harness.capture.compiled import from_copy, judging
from compileci.harness.capture.compiled.chosen_call import ChosenCall
from compileci.harness.capture.compiled.compiler import GroupCompiler
from compileci.harness.capture.compiled.eager_process import EagerProcess
from compileci.harness.capture.compiled.findings import PendingFindings
from compileci.harness.capture.compiled.in_place import InPlaceCall
from compileci.harness.capture.compiled.interceptor import Interceptor
from compileci.harness.capture.compiled.saved_calls import SavedCall
from compileci.harness.capture.compiled.schedule import Schedule
from compileci.harness.capture.compiled.shared_findings import SharedFindings
from compileci.harness.capture.context import PassContext
from compileci.harness.capture.noted_group import NotedGroup
from compileci.harness.capture.notes import CandidateCall
from compileci.harness.capture.phases import PassPlugin
from compileci.harness.capture.subjects.index import Subject
from compileci.harness.capture.subjects.patterns import PatternMatches
from compileci.harness.checks import per_test
from compileci.harness.checks.repeats import RepeatSeries
from compileci.harness.runtime import effects
from compileci.harness.runtime.mocks import RealBuiltins
from compileci.harness.spec import Call
from compileci.harness.worker import other_plugins


class CompiledPass(PassPlugin):
    """Runs each test with its chosen calls compiled, and keeps the eager pass ahead of that."""

    _group: NotedGroup
    _compiler: GroupCompiler
    _findings: PendingFindings
    _interceptor: Interceptor

    def __init__(self, config: pytest.Config, matches: PatternMatches) -> None:
        self._pytest_config = config
        self._eager = EagerProcess(config)
        self._context = PassContext.from_options(config, matches, self._eager.store)
        self._schedule = Schedule(config, self._eager)
        self._real_builtins = RealBuiltins()
        self._numbers: Counter[Subject] = Counter()
        self._histories: dict[Subject, list[SavedCall]] = defaultdict(list)
        #: The calls whose repeats are being compiled, by their series' number in the eager pass.
        self._series: dict[int, RepeatSeries] = {}
        self._has_a_group = False
        self._shared = SharedFindings()
        effects.scratch_folder()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """Have the eager pass run a group before its first test begins here.

        This wraps all other plugins, so that no test's timeout runs during the eager pass.
        """
        if not (self._has_a_group and item.nodeid in self._group.notes):
            self._end_group()
            self._group = self._schedule.group_from(item)
            config, activity = (
                options.compile_config(self._pytest_config),
                per_test.get_activity(self._pytest_config),
            )
            retains = any(notes.reuses_graphs for notes in self._group.notes.values())
            self._compiler = GroupCompiler(config, activity, self._real_builtins, retains=retains)
            self._has_a_group = True
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._end_group()
        self._eager.close()

    def _end_group(self) -> None:
        if self._has_a_group:
            self._compiler.close()
            self._numbers.clear()
            self._histories.clear()
            self._has_a_group = False

    def begin_test(self, item: pytest.Item) -> None:
        checker, chosen = per_test.get_checker(item), self._group.chosen[item.nodeid]
        if item.stash.get(stash_keys.MODE, None) == "plain":
            chosen = []
        checker.around_request = self.around_check
        self._series.clear()
        notes = self._group.notes[item.nodeid].with_own_counts()
        self._findings = PendingFindings(checker, notes, item)
        for candidate in chosen:
            self._findings.count(candidate.subject, chosen=1)
        paused = functools.partial(other_plugins.timeout_paused, item)
        run = functools.partial(self._run_chosen, paused)
        self._interceptor = Interceptor(self._context, self._findings, chosen, run, paused)

    @contextmanager
    def watching(self, item: pytest.Item) -> Iterator[None]:
        with self._interceptor.stand_ins.installed(on=True):
            yield

    @contextmanager
    def in_wide_set_up(self, fixturedef: Any) -> Iterator[None]:
        outer, self._interceptor.fixture = self._interceptor.fixture, fixturedef.argname
        try:
            with self._shared.collecting(fixturedef, self._findings):
                yield
        finally:
            self._interceptor.fixture = outer

    def excluding_calls(self, reason: str) -> AbstractContextManager[object]:
        return self._interceptor.stand_ins.installed(on=False)

    @contextmanager
    def around_check(self, request: object) -> Iterator[None]:
        """Count the subjects that a check reaches as compared, if it compiles anything."""
        activity = self._compiler.activity
        graphs = activity.graphs
        try:
            with super().around_check(request):
                yield
        finally:
            if activity.graphs > graphs:
                for counts in self._findings.notes.counts.values():
                    counts["compared"] += counts.pop("checked", 0)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        findings, is_over = self._findings, call.when == "teardown"
        if call.when == "setup" and report.passed:
            self._shared.pass_on(item, findings)
            return report
        if is_over:
            self._interceptor.end()
        with self.excluding_calls(""):
            while findings.postponed and (is_over or not self._real_builtins.are_replaced):
                findings.postponed.pop(0)()
        error = self._group.errors.get(item.nodeid)
        if error and not is_over:
            findings.errors.append((error, "the eager pass"))
        findings.add_to_report(report, item, call)
        counts = findings.notes.counts
        item.stash[stash_keys.CALLS] = {name: dict(+each) for name, each in counts.items()}
        item.stash[stash_keys.UNWATCHED] = findings.notes.is_unwatched
        return report

    def _run_chosen(
        self,
        paused: Any,
        candidate: CandidateCall,
        subject: Subject,
        function: types.FunctionType,
        call: Call,
    ) -> Any:
        """Make a chosen call in the way that the config allows, and return the test's result."""
        __tracebackhide__ = True
        self._numbers[subject] += 1
        note = self._context.store.record(candidate.span)
        chosen = ChosenCall(
            subject,
            function,
            call,
            self._numbers[subject],
            note,
            self._context,
            self._compiler,
            self._findings,
            paused,
        )
        if repeats := self._group.repeats.get(candidate):
            new = RepeatSeries(subject.name, chosen.digest, self._findings.checker.stats)
            chosen.series = self._series.setdefault(candidate.series, new)
            chosen.repeats = repeats
        is_saving = stash_keys.SAVER in self._pytest_config.stash
        if (
            self._pytest_config.option.compileci_probe and not is_saving
        ):  # they hold a group's every model
            chosen.history = self._histories[subject]
        if judging.is_another_call(chosen.observation.before, note):
            chosen.count(lost=1)
            self._findings.is_in_step = False
            return chosen.run_eagerly()
        if saver := self._pytest_config.stash.get(stash_keys.SAVER, None):
            chosen.save()
            self._findings.postponed.append(functools.partial(chosen.offer_to, saver))
            return chosen.run_eagerly()
        # Later tests use a fixture's values too, with other graphs or none.
        if self._compiler.config.runs_in_place and not candidate.fixture:
            return InPlaceCall(chosen).run()
        return from_copy.run(chosen)
