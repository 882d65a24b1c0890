"""The plugin of the compiled pass: the tests with chosen calls run again, and compile those."""

from __future__ import annotations

import functools
import time
import types
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any
from unittest import mock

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
from compileci.harness.capture.notes import CandidateCall, TestNotes
from compileci.harness.capture.phases import PassPlugin
from compileci.harness.capture.subjects.index import Subject
from compileci.harness.capture.subjects.patterns import SubjectSearch
from compileci.harness.checks import per_test
from compileci.harness.runtime import effects
from compileci.harness.runtime.mocks import RealBuiltins
from compileci.harness.spec import Call
from compileci.harness.worker import other_plugins

# Bound at import, since a test may replace it.
_now = functools.partial(time.clock_gettime, time.CLOCK_MONOTONIC)


class CompiledPass(PassPlugin):
    """Runs each test with its chosen calls compiled, and keeps the eager pass ahead of that."""

    _compiler: GroupCompiler
    _findings: PendingFindings
    _interceptor: Interceptor

    def __init__(self, config: pytest.Config, search: SubjectSearch) -> None:
        self._pytest_config = config
        self._eager = EagerProcess(config)
        self._context = PassContext.from_options(config, search, self._eager.store)
        self._schedule = Schedule(config, self._eager, self._context)
        self._real_builtins = RealBuiltins()
        self._numbers: Counter[Subject] = Counter()
        self._histories: dict[Subject, list[SavedCall]] = defaultdict(list)
        self._group = NotedGroup()
        self._has_a_compiler = False
        #: Whether an earlier test has not run here, or not as it did in the eager pass.
        self._may_have_other_state = False
        self._shared = SharedFindings()
        effects.scratch_folder()
        search.listeners.append(self._intercept_late_subjects)

    def _intercept_late_subjects(self, subjects: list[Subject]) -> None:
        if hasattr(self, "_interceptor"):
            self._interceptor.intercept(subjects)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """Have the eager pass run a group before its first test begins here.

        This wraps all other plugins, so that no test's timeout runs during the eager pass.
        """
        if item.nodeid not in self._group.notes:
            self._end_group()
            self._group = self._schedule.group_from(item)
        return (yield)

    @pytest.hookimpl(tryfirst=True, specname="pytest_runtest_protocol")
    def pytest_runtest_protocol_if_needed(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        """Let the eager pass's result stand for a test that has nothing to compile."""
        notes = self._group.notes[item.nodeid]
        if self._has_to_run(item, notes):
            first_runs = self._context.first_runs
            if notes.is_reenacted and first_runs and (first := first_runs.find(item.nodeid)):
                first.replace_body(item)
            self._begin_compiler()
            return None
        self._may_have_other_state = True
        config = self._pytest_config
        for data in notes.reports:
            report = config.hook.pytest_report_from_serializable(config=config, data=data)
            item.ihook.pytest_runtest_logreport(report=report)
        config.stash[stash_keys.RECORDER].adopt(notes.entries)
        _leave_in_the_entry(item, notes)
        with suppress(Exception):  # of a wider fixture, whose error the eager pass has reported
            item.session._setupstate.teardown_exact(nextitem)
        return True

    def _has_to_run(self, item: pytest.Item, notes: TestNotes) -> bool:
        config = self._pytest_config
        if not notes.entries or self._group.chosen[item.nodeid] or notes.uses_the_fixture:
            return True
        return bool(
            config.stash[stash_keys.SETTINGS].runs_all_twice
            or item.stash.get(stash_keys.MODE, None) == "plain"
            or config.option.compileci_probe
            or other_plugins.measures_coverage(config)
            or self._shared.has_a_fault_for(item)
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._end_group()
        self._eager.close()

    def _begin_compiler(self) -> None:
        if not self._has_a_compiler:
            config = options.compile_config(self._pytest_config)
            activity = per_test.get_activity(self._pytest_config)
            retains = any(notes.reuses_graphs for notes in self._group.notes.values())
            first = next(iter(self._group.notes))
            self._compiler = GroupCompiler(
                config, activity, self._real_builtins, group=first, retains=retains
            )
            self._has_a_compiler = True

    def _end_group(self) -> None:
        if self._has_a_compiler:
            self._compiler.close()
            self._numbers.clear()
            self._histories.clear()
            self._has_a_compiler = False

    def begin_test(self, item: pytest.Item) -> None:
        checker, chosen = per_test.get_checker(item), self._group.chosen[item.nodeid]
        if item.stash.get(stash_keys.MODE, None) == "plain":
            chosen = []
        checker.around_request = self.around_check
        notes = self._group.notes[item.nodeid].with_own_counts()
        self._findings = PendingFindings(checker, notes, item)
        if checker.note_subjects:
            checker.note_subjects([*((name, "") for name in notes.counts), ("", "")])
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
        with (
            mock.patch.object(self._interceptor, "fixture", fixturedef.argname),
            self._shared.collecting(fixturedef, self._findings),
        ):
            yield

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
            stats, ledger = self._findings.checker.stats, self._findings.notes.counts
            if stats and (names := [name for name in ledger if ledger[name]["checked"]]):
                stats["in_checks"] = sorted({*names, *stats.get("in_checks", ())})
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
            start = _now()
            while findings.postponed and (is_over or not self._real_builtins.are_replaced):
                findings.postponed.pop(0)()
            report.duration += _now() - start
        error = self._group.errors.get(item.nodeid)
        if error and not is_over:
            findings.errors.append((error, "the eager pass"))
        findings.add_to_report(report, item, call)
        _leave_in_the_entry(item, findings.notes)
        may_meet_other_state = self._may_have_other_state or findings.notes.has_lasting_effects
        if is_over and may_meet_other_state and findings.is_astray:
            item.stash[stash_keys.METADATA]["compileci_astray"] = findings.has_a_faulty_call
            self._keep_the_first_run(item.nodeid)
            self._may_have_other_state = True
        return report

    def _keep_the_first_run(self, test: str) -> None:
        """Keep a test's pass in the eager pass, in case its neighbours cannot run again."""
        first_runs, notes = self._context.first_runs, self._group.notes[test]
        if first_runs and not (notes.failure or notes.has_skipped or notes.has_lasting_effects):
            first_runs.keep_without_calls(test, notes)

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
        assert candidate.span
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
            place=f"{candidate.fixture} {candidate.number}".strip(),
        )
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
        config, device = self._compiler.config, self._context.device
        runs_in_place = config.runs_in_place(device) and not candidate.fixture
        try:
            return InPlaceCall(chosen).run() if runs_in_place else from_copy.run(chosen)
        finally:
            if runs_in_place and other_plugins.measures_coverage(self._pytest_config):
                with paused():
                    _ = chosen.saved and chosen.saved.first  # an eager run, whose lines are seen
            if self._may_have_other_state:
                differs = self._context.surroundings.differ_from(note.surroundings, note.modules)
                self._findings.has_gone_another_way |= differs
            chosen.release()


def _leave_in_the_entry(item: pytest.Item, notes: TestNotes) -> None:
    item.stash[stash_keys.CALLS] = {name: dict(+each) for name, each in notes.counts.items()}
    item.stash[stash_keys.METADATA] = notes.metadata
