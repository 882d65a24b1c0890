"""The plugin that answers a `Question` about a test: a switch's effect, its graphs, a script."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import AbstractContextManager, nullcontext

import pytest

from compileci.harness import options, stash_keys
from compileci.harness.diagnose import graphs, reduction, switches
from compileci.harness.worker import isolation, other_plugins
from compileci.protocol.requests import Answer, Question


class Diagnosis:
    """It works on torch itself, so it reaches a test that calls `torch.compile` on its own too."""

    def __init__(self, question: Question) -> None:
        self._question = question
        self._switched = switches.apply(question)  # undone if nothing refers to it

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        item.stash[stash_keys.ANSWER] = Answer()
        with self._recording(item):  # a fixture may call a subject
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        with self._recording(item):
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, object, object]:
        report = yield
        checker, seconds = options.checker(item), self._question.reproduce
        if call.when == "teardown" and seconds is not None and checker.failed_job:
            with other_plugins.timeout_paused(item), isolation.quietly():
                found = reduction.reproducer(checker.failed_job, checker, self._question)
            item.stash[stash_keys.ANSWER].reproducer = found
        return report

    def _recording(self, item: pytest.Item) -> AbstractContextManager[object]:
        if not self._question.graphs:
            return nullcontext()
        return graphs.recording(options.activity(item.config), item.stash[stash_keys.ANSWER].graphs)
