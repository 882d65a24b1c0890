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
    """Counts that only grow. A graph outlives `watch`, and may be run by another function."""

    graphs: int = 0
    graph_runs: int = 0
    #: A list while `compileci graphs` wants to see each graph's text.
    texts: list[str] | None = None


ACTIVITY = Activity()
#: `float(x)` and its like run these, and no compiler has anything to do there.
_ONLY_READING = {"aten._local_scalar_dense.default", "aten.detach.default"}
_COMPILE_GRAPH = OutputGraph.call_user_compiler


def _counted(output: Any, module: Any, *args: Any, **kwargs: Any) -> Callable[..., Any]:
    if ACTIVITY.texts is not None:
        ACTIVITY.texts.append(module.print_readable(print_output=False))
    graph = _COMPILE_GRAPH(output, module, *args, **kwargs)
    ACTIVITY.graphs += 1

    @functools.wraps(graph)
    def run(*inputs: Any, **named: Any) -> Any:
        ACTIVITY.graph_runs += 1
        return graph(*inputs, **named)

    return run


@contextmanager
def watch() -> Iterator[Activity]:
    """Count the graphs that reach the backend, and each time that one of them runs.

    A counting backend would be the public way, but dynamo and AOTAutograd look at the backend's
    name and type, so it would test another compiler than the one users get.
    """
    dynamo_utils.counters.clear()
    dynamo_utils.graph_break_reasons.clear()
    dynamo_utils.clear_compilation_metrics()
    with mock.patch.object(OutputGraph, "call_user_compiler", _counted):
        yield ACTIVITY


def was_traced() -> bool:
    """Whether dynamo looked at any frame since `watch` began, even one that made no graph."""
    return bool(dynamo_utils.get_compilation_metrics())


def graph_breaks() -> list[dict[str, str]]:
    """One record for each place that broke the graph, however often it was traced."""
    found: dict[tuple[str, str], None] = {}
    for cause in dynamo_utils.graph_break_reasons:
        frame = cause.user_stack[-1] if cause.user_stack else None
        where = f"{frame.filename}:{frame.lineno} in {frame.name}" if frame else ""
        found[without_hints(cause.reason), where] = None
    # A break that makes dynamo give up a whole frame (inside a loop, say) is only counted.
    located = {reason for reason, _ in found}
    for reason in map(without_hints, dynamo_utils.counters["graph_break"]):
        if reason not in located:
            found[reason, ""] = None
    return [{"reason": reason, "where": where} for reason, where in found]


def without_hints(reason: str) -> str:
    """A graph break's reason, without dynamo's advice."""
    lines = (line.strip() for line in reason.splitlines())
    kept = (line for line in lines if line and not line.startswith(("Hint:", "For more details")))
    return "\n".join(kept)[:1000]


class _Operators(TorchDispatchMode):  # type: ignore[misc, unused-ignore]
    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.names.append(str(func))
        return func(*args, **(kwargs or {}))


def operators(function: Callable[[], object]) -> list[str]:
    """The tensor operators that an eager call runs, in order."""
    with torch.no_grad(), _Operators() as seen:
        function()
    return list(seen.names)


def runs_operators(function: Callable[[], object]) -> bool:
    """If an eager call runs no tensor operator, there is nothing to compile."""
    return not _ONLY_READING.issuperset(operators(function))
