"""The plugin that answers a `Question` about a test: its graphs, a script, its calls."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Generator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import pytest

from compileci.harness import options, stash_keys
from compileci.harness.checks import per_test
from compileci.harness.checks.checker import Checker
from compileci.harness.checks.request import CheckRequest
from compileci.harness.diagnose import graphs, reduction
from compileci.harness.runners import switches
from compileci.harness.runtime import isolation
from compileci.harness.standalone.saving import CallSaver
from compileci.harness.worker import other_plugins
from compileci.protocol.requests import Answer, Question, Reproducer


class DiagnosisPlugin:
    """Runs each test as a `Question` asks, and leaves an `Answer` on it.

    The switches change torch itself, so they also reach a test's own `torch.compile`.
    """

    def __init__(self, config: pytest.Config, question: Question) -> None:
        self._question = question
        self._switched = switches.apply(question)  # undone if nothing refers to it
        #: The last request of the running test.
        self._requests: deque[CheckRequest] = deque(maxlen=1)
        if question.save_calls:
            config.stash[stash_keys.SAVER] = CallSaver(
                Path(question.folder), options.compile_config(config)
            )

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        item.stash[stash_keys.ANSWER] = Answer()
        if saver := item.config.stash.get(stash_keys.SAVER, None):
            checker = per_test.get_checker(item)
            checker.substitute = functools.partial(saver.offer_calls_of, checker=checker)
        if self._question.arguments:
            per_test.get_checker(item).wanted_arguments = tuple(self._question.arguments)
        if self._question.counts_graphs:
            per_test.get_checker(item).note_request = self._requests.append
        with self._capturing_graphs(item):  # a fixture may call a subject
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        with self._capturing_graphs(item):
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, object, object]:
        report = yield
        checker, seconds = per_test.get_checker(item), self._question.reproduce
        if call.when == "teardown" and seconds is not None:
            with other_plugins.timeout_paused(item), isolation.quietly():
                item.stash[stash_keys.ANSWER].reproducer = self._make_reproducer(checker)
        if call.when == "teardown" and (saver := item.config.stash.get(stash_keys.SAVER, None)):
            with other_plugins.timeout_paused(item):
                saver.write_all(item.nodeid)
        return report

    def _make_reproducer(self, checker: Checker) -> Reproducer | None:
        if self._requests:
            return reduction.make_counting_script(self._requests.pop(), checker, self._question)
        request = checker.failed_request
        return reduction.make_reproducer(request, checker, self._question) if request else None

    def _capturing_graphs(self, item: pytest.Item) -> AbstractContextManager[object]:
        if not self._question.graphs:
            return nullcontext()
        return graphs.capturing(
            per_test.get_activity(item.config), item.stash[stash_keys.ANSWER].graphs
        )
