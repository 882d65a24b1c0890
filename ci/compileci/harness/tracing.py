"""Watch what dynamo does: graphs made, graphs run, and graph breaks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch._dynamo import utils as dynamo_utils
from torch._dynamo.output_graph import OutputGraph
from torch.utils._python_dispatch import TorchDispatchMode


@dataclass
class Activity:
    """Counts that grow while `watch` is active."""

    graphs: int = 0
    graph_runs: int = 0


@contextmanager
def watch() -> Iterator[Activity]:
    """Count the graphs that reach the backend, and each time that one of them runs.

    A counting backend would be the public way, but dynamo and AOTAutograd look at the backend's
    name and type, so it would test another compiler than the one users get.
    """
    activity = Activity()
    compile_graph = OutputGraph.call_user_compiler

    def counted(*args: Any, **kwargs: Any) -> Callable[..., Any]:
        graph = compile_graph(*args, **kwargs)
        activity.graphs += 1

        @functools.wraps(graph)
        def run(*inputs: Any, **named: Any) -> Any:
            activity.graph_runs += 1
            return graph(*inputs, **named)

        return run

    dynamo_utils.counters.clear()
    dynamo_utils.clear_compilation_metrics()
    with mock.patch.object(OutputGraph, "call_user_compiler", counted):
        yield activity


def was_traced() -> bool:
    """Whether dynamo looked at any frame since `watch` began, even one that made no graph."""
    return bool(dynamo_utils.get_compilation_metrics())


def graph_breaks() -> list[dict[str, str]]:
    """One record for each place that broke the graph, however often it was traced."""
    found: dict[tuple[str, str], None] = {}
    for cause in dynamo_utils.graph_break_reasons:
        frame = cause.user_stack[-1] if cause.user_stack else None
        where = f"{frame.filename}:{frame.lineno} in {frame.name}" if frame else ""
        found[_without_hints(cause.reason), where] = None
    # A break that makes dynamo give up a whole frame (inside a loop, say) is only counted.
    located = {reason for reason, _ in found}
    for reason in map(_without_hints, dynamo_utils.counters["graph_break"]):
        if reason not in located:
            found[reason, ""] = None
    return [{"reason": reason, "where": where} for reason, where in found]


def _without_hints(reason: str) -> str:
    lines = (line.strip() for line in reason.splitlines())
    kept = (line for line in lines if line and not line.startswith(("Hint:", "For more details")))
    return "\n".join(kept)[:1000]


class _OperatorCount(TorchDispatchMode):  # type: ignore[misc, unused-ignore]
    count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += 1
        return func(*args, **(kwargs or {}))


def runs_operators(function: Callable[[], object]) -> bool:
    """Whether an eager call runs any tensor operator. If not, there is nothing to compile."""
    with torch.no_grad(), _OperatorCount() as operators:
        function()
    return bool(operators.count)
