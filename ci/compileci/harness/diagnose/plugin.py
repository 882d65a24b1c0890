"""The plugin that answers a `Question` about a test: a switch's effect, its graphs, a script."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack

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
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        answer = item.stash[stash_keys.ANSWER] = Answer()
        with ExitStack() as stack:
            if self._question.graphs:
                stack.enter_context(graphs.recording(options.activity(item.config), answer.graphs))
            try:
                return (yield)
            finally:
                checker, seconds = options.checker(item), self._question.reproduce
                if seconds is not None and checker.failed_job:
                    with other_plugins.timeout_paused(item), isolation.quietly():
                        failed = checker.failed_job
                        answer.reproducer = reduction.reproducer(failed, checker, seconds)
