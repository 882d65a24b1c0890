"""The plugin of the eager pass: a pytest of its own, which runs the tests that it is asked for."""

from __future__ import annotations

import functools
import itertools
import json
import os
import traceback
from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext, suppress
from multiprocessing.connection import Connection
from typing import Any
from unittest import mock

import pytest

from compileci.harness import stash_keys
from compileci.harness.calls import origins, tracebacks
from compileci.harness.capture.context import PassContext
from compileci.harness.capture.eager.observer import CallObserver
from compileci.harness.capture.notes import RunTestRequest, TestNotes, error_fingerprint
from compileci.harness.capture.phases import PassPlugin
from compileci.harness.capture.subjects.patterns import SubjectSearch
from compileci.harness.checks import per_test
from compileci.harness.checks.checker import Checker
from compileci.harness.checks.request import CheckRequest
from compileci.harness.runners import switches
from compileci.harness.runtime import effects, isolation
from compileci.harness.values.arrays import Store
from compileci.harness.worker.imports import ImportReporter
from compileci.protocol.requests import Question


class ObservingPlugin(PassPlugin):
    """Takes the notes of each test that runs, and compiles nothing."""

    def __init__(self, config: pytest.Config, context: PassContext, observer: CallObserver) -> None:
        self._observer = observer
        self._first_runs = context.first_runs
        search = config.stash[stash_keys.SEARCH]
        search.listeners.append(observer.watch_subjects)
        observer.watch_subjects(search.subjects)
        #: The fixtures of a wider scope whose set-up has had lasting effects.
        self._fixtures_with_effects: set[str] = set()
        effects.scratch_folder()
        if basetemp := getattr(config.option, "basetemp", None):
            effects.private_paths.add(os.path.realpath(basetemp))

    def begin_test(self, item: pytest.Item) -> None:
        if self._observer.notes.candidates:  # this is another attempt at the test
            self._observer.recorder.renew_budgets()
        self._observer.begin_test()
        checker = per_test.get_checker(item)
        checker.around_request = self.around_check
        checker.substitute = functools.partial(self._run_check_eagerly, checker)

    def end_test(self, item: pytest.Item) -> TestNotes:
        """Return the notes of the test that has run, and keep its calls if it may not run again."""
        observer, notes = self._observer, self._observer.notes
        has_passed = not (notes.failure or notes.has_skipped)
        is_first = self._first_runs and not self._first_runs.find(item.nodeid)
        if self._first_runs and is_first and has_passed and notes.has_lasting_effects:
            self._first_runs.keep(item.nodeid, notes, observer.recorder.copies)
        if notes.second_order:  # most backends cannot compile its calls
            observer.recorder.renew_budgets()
        observer.begin_test()
        return notes

    @contextmanager
    def watching(self, item: pytest.Item) -> Iterator[None]:
        with effects.watched() as seen:
            try:
                with self._observer.watching():
                    yield
            finally:
                fixtures = self._fixtures_with_effects.intersection(
                    getattr(item, "fixturenames", ())
                )
                self._observer.notes.has_lasting_effects |= seen.may_last or bool(fixtures)

    @contextmanager
    def in_wide_set_up(self, fixturedef: Any) -> Iterator[None]:
        name = fixturedef.argname
        with mock.patch.object(self._observer, "fixture", name), effects.watched() as seen:
            yield
        if seen.may_last:
            self._fixtures_with_effects.add(name)

    @contextmanager
    def excluding_calls(self, reason: str) -> Iterator[None]:
        with mock.patch.object(self._observer, "exclusion_reason", reason):
            yield

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Mark an error as one that needs no compiling, before the test's entry is made."""
        report = yield
        if report.failed and not self._observer.notes.compiles_itself:
            per_test.get_checker(item).fails_eagerly = True
            if call.excinfo:
                origins.note(call.excinfo.value, {"eager": True})
        notes, code = self._observer.notes, per_test.get_checker(item).test_code
        notes.own_graphs = self._observer.own_graphs.records(item.nodeid, code)
        item.stash[stash_keys.METADATA] = notes.metadata
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_runtest_makereport")
    def pytest_runtest_makereport_into_notes(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        notes = self._observer.notes
        notes.has_skipped |= report.skipped
        if report.failed and call.excinfo:
            notes.errors.add(error_fingerprint(call.excinfo.value, item.path))
        if report.failed and not notes.failure:
            error = call.excinfo.value if call.excinfo else None
            notes.failure = f"{type(error).__name__}: {error}" if error else report.longreprtext
            stack = traceback.walk_tb(error.__traceback__ if error else None)
            notes.failure_lines = tracebacks.list_own_lines(stack)
        return report

    def _run_check_eagerly(self, checker: Checker, request: CheckRequest) -> None:
        """Stand in for a check. One eager run shows which subjects it reaches."""
        self._observer.notes.uses_the_fixture = True
        checker.run_eagerly(request)


class EagerPass(ObservingPlugin):
    """Runs the tests that the compiled pass asks for, and reports to that process alone."""

    def __init__(self, config: pytest.Config, search: SubjectSearch) -> None:
        pipe, notes = map(int, config.option.compileci_eager_pass.split(","))
        for descriptor in (pipe, notes):
            os.set_inheritable(descriptor, False)
        self._connection: Connection = Connection(pipe)
        context = PassContext.from_options(config, search, Store(notes))
        super().__init__(config, context, CallObserver(context))
        if question := config.option.compileci_probe:  # a test may compile for itself
            self._switched = switches.apply(Question(**json.loads(question)))
        self._config = config
        self._recorder = config.stash.get(stash_keys.RECORDER, None)
        self._imports = ImportReporter(config.stash.get(stash_keys.SEND, lambda _: None))
        self._wants_reports = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = {item.nodeid: item for item in session.items}
        isolation.tune_collector(for_tracing=False)
        isolation.begin_fresh_compiler()
        self._connection.send(None)
        with suppress(EOFError):
            request: RunTestRequest
            for request in itertools.chain.from_iterable(iter(self._connection.recv, None)):
                if not (item := items.get(request.test)):
                    self._connection.send("it has no test with this id; ids must not vary")
                    continue
                if request.begins_a_group:
                    self._observer.begin_group()
                self._wants_reports = request.wants_reports
                notes = self._run_or_reenact(item, items.get(request.next_test or ""))
                self._imports.report_new()
                self._connection.send(notes)
        return True

    def _run_or_reenact(self, item: pytest.Item, following: pytest.Item | None) -> TestNotes:
        """Run a test or, if it cannot do again what it did in its first run, the calls of that."""
        first = self._first_runs.find(item.nodeid) if self._first_runs else None
        if not (first and first.is_the_only_one):
            self._run_test(item, following)
        if first and (first.is_the_only_one or not first.is_repeated_by(self._observer.notes)):
            assert self._first_runs
            first.is_the_only_one = first.has_effects
            self._first_runs.write(item.nodeid, first)
            first.replace_body(item)
            self._run_test(item, following)
            notes = self._observer.notes
            notes.is_reenacted, notes.has_lasting_effects = True, first.has_effects
            for subject, counts in first.counts.items():
                notes.counts[subject].update(counts)
        return self.end_test(item)

    def _run_test(self, item: pytest.Item, following: pytest.Item | None) -> None:
        pid, getpid, end = os.getpid(), os.getpid, os._exit  # the real ones
        with suppress(Exception):  # the worker that has its last test reports that
            item.session._setupstate.teardown_exact(item)
        if self._recorder:
            self._recorder.begin(item)
        item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        if getpid() != pid:  # a child that the test has forked
            end(0)
        if self._recorder:
            self._observer.notes.entries = self._recorder.end(item)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._wants_reports:
            serialise = self._config.hook.pytest_report_to_serializable
            self._observer.notes.reports.append(serialise(config=self._config, report=report))

    @pytest.hookimpl(wrapper=True, specname="pytest_runtest_call")
    def pytest_runtest_call_in_isolation(self) -> Generator[None]:
        with isolation.isolated() if self._recorder else nullcontext():
            return (yield)
