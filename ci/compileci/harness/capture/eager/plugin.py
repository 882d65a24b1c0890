"""The plugin of the eager pass: a pytest of its own, which runs the tests that it is asked for."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from multiprocessing.connection import Connection
from typing import Any
from unittest import mock

import pytest

from compileci.harness.capture.context import PassContext
from compileci.harness.capture.eager.observer import CallObserver
from compileci.harness.capture.notes import RunTestRequest, error_fingerprint
from compileci.harness.capture.phases import PassPlugin
from compileci.harness.capture.subjects.patterns import PatternMatches
from compileci.harness.checks import per_test
from compileci.harness.checks.checker import Checker
from compileci.harness.checks.request import CheckRequest
from compileci.harness.runners import switches
from compileci.harness.runtime import effects, isolation
from compileci.harness.values.arrays import Store
from compileci.protocol.requests import Question


class ObservingPlugin(PassPlugin):
    """Takes the notes of each test that runs, and compiles nothing."""

    def __init__(self, observer: CallObserver) -> None:
        self._observer = observer
        effects.scratch_folder()

    def begin_test(self, item: pytest.Item) -> None:
        if self._observer.notes.candidates:  # the project's own plugin runs the test again
            self._observer.renew_budgets()
        self._observer.begin_test()
        checker = per_test.get_checker(item)
        checker.around_request = self.around_check
        checker.substitute = functools.partial(self._run_check_eagerly, checker)

    def watching(self, item: pytest.Item) -> AbstractContextManager[object]:
        return self._observer.watching()

    @contextmanager
    def in_wide_set_up(self, fixturedef: Any) -> Iterator[None]:
        outer, self._observer.fixture = self._observer.fixture, fixturedef.argname
        try:
            yield
        finally:
            self._observer.fixture = outer

    @contextmanager
    def excluding_calls(self, reason: str) -> Iterator[None]:
        with mock.patch.object(self._observer, "exclusion_reason", reason):
            yield

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        notes = self._observer.notes
        if report.failed and call.excinfo:
            notes.errors.add(error_fingerprint(call.excinfo.value, item.path))
        if report.failed and not notes.failure:
            error = call.excinfo.value if call.excinfo else None
            notes.failure = f"{type(error).__name__}: {error}" if error else report.longreprtext
        return report

    def _run_check_eagerly(self, checker: Checker, request: CheckRequest) -> None:
        """Stand in for a check. One eager run shows which subjects it reaches."""
        self._observer.notes.uses_the_fixture = True
        checker.run_eagerly(request)


class EagerPass(ObservingPlugin):
    """Runs the tests that the compiled pass asks for, and reports to that process alone."""

    def __init__(self, config: pytest.Config, matches: PatternMatches) -> None:
        pipe, notes = map(int, config.option.compileci_eager_pass.split(","))
        for descriptor in (pipe, notes):
            os.set_inheritable(descriptor, False)
        self._connection: Connection = Connection(pipe)
        super().__init__(CallObserver(PassContext.from_options(config, matches, Store(notes))))
        if question := config.option.compileci_probe:  # a test may compile for itself
            self._switched = switches.apply(Question(**json.loads(question)))
        self._is_launched = bool(config.option.compileci_launch)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = {item.nodeid: item for item in session.items}
        pid, getpid, end = os.getpid(), os.getpid, os._exit  # the real ones
        isolation.tune_collector()
        self._connection.send(None)
        with suppress(EOFError):
            while request := self._connection.recv():
                assert isinstance(request, RunTestRequest)
                if request.test not in items:
                    self._connection.send("it has no test with this id; ids must not vary")
                    continue
                if request.begins_a_group:
                    self._observer.begin_group()
                    isolation.begin_fresh_compiler()
                self._run_test(
                    session,
                    items[request.test],
                    items.get(request.next_test or ""),
                    request.is_last,
                )
                if getpid() != pid:  # a child that the test has forked
                    end(0)
                self._connection.send(self._observer.notes)
                if self._observer.notes.second_order:  # most backends cannot compile its calls
                    self._observer.renew_budgets()
        return True

    def _run_test(
        self,
        session: pytest.Session,
        item: pytest.Item,
        next_test: pytest.Item | None,
        is_last: bool,
    ) -> None:
        """Run one test. If the next one is not known yet, the wider fixtures stay until it is."""
        with suppress(Exception):  # the compiled pass has met the same error, and reported it
            session._setupstate.teardown_exact(item)
        self._observer.begin_test()
        item.ihook.pytest_runtest_protocol(
            item=item, nextitem=None if is_last else next_test or item.parent
        )

    @pytest.hookimpl(wrapper=True, specname="pytest_runtest_call")
    def pytest_runtest_call_in_isolation(self) -> Generator[None]:
        with isolation.isolated() if self._is_launched else nullcontext():
            return (yield)
