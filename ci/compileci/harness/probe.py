"""The plugin of one-off questions about a test: its graphs, a switch's effect, a reproducer.

It works on torch itself, so it reaches a test that calls `torch.compile` on its own too.
"""

from __future__ import annotations

import functools
import linecache
import operator
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import pytest
import torch
import torch._dynamo
import torch._inductor.config

from compileci.harness import notes, reduction, runners, settings, tracing
from compileci.harness.check import Job


class Probe:
    """`asked` may have these keys.

    compile: arguments that replace those of every torch.compile. A backend of None turns it off.
    settings: values by dotted name below `torch`. fuser: False turns TorchScript's off.
    graphs: record them. reproduce: the seconds to spend on reducing a failing check.
    """

    def __init__(self, asked: dict[str, Any]) -> None:
        self._asked = asked
        self._lasting = ExitStack()
        if overrides := asked.get("compile"):
            self._lasting.enter_context(_compiling_with(overrides))
        for name, value in asked.get("settings", {}).items():
            owner, _, key = name.rpartition(".")
            setattr(operator.attrgetter(owner)(torch), key, value)
        if asked.get("fuser") is False:
            self._lasting.enter_context(torch.jit.fuser("none"))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        answer = item.stash[notes.ANSWER] = {}
        with ExitStack() as stack:
            if self._asked.get("graphs"):
                stack.enter_context(_recording_graphs(answer))
            try:
                return (yield)
            finally:
                checker = settings.checker(item)
                if "reproduce" in self._asked and checker.failed_job:
                    job: Job = checker.failed_job
                    answer |= reduction.reproducer(job, checker, self._asked["reproduce"])


@contextmanager
def _compiling_with(overrides: dict[str, Any]) -> Iterator[None]:
    real = torch.compile
    off = overrides.get("backend", "") is None

    @functools.wraps(real)
    def replaced(model: Any = None, **given: Any) -> Any:
        if off:
            return (lambda function: function) if model is None else model
        chosen = given | overrides
        if not isinstance(given.get("backend", ""), str):
            chosen["backend"] = given["backend"]  # a test's own backend may be what it asserts on
        if chosen.get("backend", "inductor") != "inductor":
            chosen |= {"mode": None, "options": None}
        return real(model, **chosen)

    with mock.patch.object(torch, "compile", replaced), ExitStack() as stack:
        if off:
            stack.enter_context(
                mock.patch.dict(runners.BY_KIND, dict.fromkeys(runners.BY_KIND, (runners.Runner,)))
            )
        yield


@contextmanager
def _recording_graphs(answer: dict[str, Any]) -> Iterator[None]:
    breaks: dict[tuple[str, str, str], None] = {}
    add_to_stats = torch._dynamo.exc.Unsupported.add_to_stats

    def noted(error: Any, category: str = "unimplemented") -> None:
        if category == "graph_break":
            note(error.msg, error.real_stack)
        add_to_stats(error, category)

    def note(reason: str, stack: Any) -> None:
        where = source = ""
        if stack:
            where = f"{stack[-1].filename}:{stack[-1].lineno} in {stack[-1].name}"
            source = linecache.getline(stack[-1].filename, stack[-1].lineno or 0).strip()
        breaks[tracing.without_hints(reason), where, source] = None

    with (
        tracing.watch() as activity,
        mock.patch.object(torch._dynamo.exc.Unsupported, "add_to_stats", noted),
    ):
        activity.texts = answer["graphs"] = []
        try:
            yield
        except torch._dynamo.exc.Unsupported as error:  # under fullgraph, a break is an error
            note(error.msg, error.real_stack)
            raise
        finally:
            activity.texts = None
            for cause in torch._dynamo.utils.graph_break_reasons:
                note(cause.reason, cause.user_stack)
            keys = ("reason", "where", "source")
            answer["breaks"] = [dict(zip(keys, found, strict=True)) for found in breaks]
