"""Compile a function once, call it several times, and hold every call against eager."""

from __future__ import annotations

import copy
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
import torch._inductor.config
from torch.utils._pytree import tree_map_only

from compileci.harness import compare, tracing
from compileci.harness.compare import Difference
from compileci.harness.isolation import fresh_compiler
from compileci.harness.spec import SHAPES, Call, CompileConfig, Mismatch, NotCompiled, Tolerance

_UNCHANGED = Tolerance(reason="an input must not be written to")


@dataclass
class Checker:
    """The `compile_check` fixture: call it with a function and the calls to make."""

    config: CompileConfig
    device: str = "cpu"
    #: What the checks of one test saw; it goes into the report.
    stats: dict[str, Any] = field(default_factory=dict)
    #: Errors beside the one that was raised. A known fault must not hide them.
    other_errors: list[BaseException] = field(default_factory=list)

    def __call__(
        self,
        function: Callable[..., Any],
        calls: Iterable[Call],
        *,
        tolerance: Tolerance | None = None,
        mutates: bool = False,
        name: str | None = None,
    ) -> None:
        """Fail unless every call, compiled, really ran compiled and agrees with eager.

        Tensor arguments are copied to the cell's device. With `mutates`, the function may write
        to its inputs, and must write what eager writes.
        """
        name = name or getattr(function, "__name__", type(function).__name__)
        calls = list(calls)
        if not calls:
            raise ValueError(f"no calls were given for {name}, so nothing would be checked")
        subject = _Subject(function, name, self.device, tolerance, mutates)
        findings: list[str] = []
        errors: list[BaseException] = []
        recompiles = 0
        with (
            fresh_compiler(),
            torch._dynamo.config.patch(suppress_errors=False, fail_on_recompile_limit_hit=True),
            torch._inductor.config.patch(fallback_random=True),
            tracing.watch() as activity,
        ):
            compiled = torch.compile(
                function,
                backend=self.config.backend,
                dynamic=SHAPES[self.config.shapes],
                fullgraph=self.config.fullgraph,
            )
            for number, call in enumerate(calls, start=1):
                graphs_before = activity.graphs
                try:
                    found = subject.compare(compiled, call, number, activity)
                except Exception as error:  # the later calls may fail in another way
                    errors.append(error)
                    continue
                recompiles += 0 < graphs_before < activity.graphs
                if found:
                    findings.append(f"call {number}: {name}({_show(call)})")
                    findings.extend(f"  {difference}" for difference in found)
            self._record(name, len(calls), activity.graphs, recompiles)
        if findings:
            errors.insert(0, Mismatch("\n".join([f"{name} differs from eager", *findings])))
        if errors:
            self.other_errors.extend(errors[1:])
            raise errors[0]

    def _record(self, name: str, calls: int, graphs: int, recompiles: int) -> None:
        self.stats.setdefault("function", name)
        for key, count in [("calls", calls), ("graphs", graphs), ("recompiles", recompiles)]:
            self.stats[key] = self.stats.get(key, 0) + count
        self.stats.setdefault("graph_breaks", []).extend(tracing.graph_breaks())


@dataclass
class _Subject:
    function: Callable[..., Any]
    name: str
    device: str
    tolerance: Tolerance | None
    mutates: bool

    def compare(
        self, compiled: Callable[..., Any], call: Call, seed: int, activity: tracing.Activity
    ) -> list[Difference]:
        expected, eager_inputs = self._run(self.function, call, seed)
        runs_before = activity.graph_runs
        actual, inputs = self._run(compiled, call, seed)
        if activity.graph_runs == runs_before:
            if not tracing.was_traced():
                raise NotCompiled(f"dynamo never traced {self.name}; is compiling turned off?")
            args, kwargs = self._inputs(call)
            if tracing.runs_operators(lambda: self.function(*args, **kwargs)):
                raise NotCompiled(f"{self.name} runs tensor operators, but no compiled graph ran")
        found = list(compare.differences(actual, expected, self.tolerance))
        if self.mutates:
            changes = compare.differences(_tensors(inputs), _tensors(eager_inputs), self.tolerance)
        else:
            changes = compare.differences(
                _tensors(inputs), _tensors(self._inputs(call)), _UNCHANGED
            )
        return found + [Difference(f"input {change.check}", change.detail) for change in changes]

    def _run(self, function: Callable[..., Any], call: Call, seed: int) -> tuple[Any, Any]:
        args, kwargs = inputs = self._inputs(call)
        random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if self.device != "cpu":
            torch.manual_seed(seed)
        return function(*args, **kwargs), inputs

    def _inputs(self, call: Call) -> Any:
        # deepcopy keeps strides, offsets and sharing between arguments; clone() does not.
        args, kwargs = copy.deepcopy((call.args, call.kwargs))
        return tree_map_only(torch.Tensor, lambda t: t.to(self.device), (args, kwargs))


def _tensors(inputs: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    tree_map_only(torch.Tensor, found.append, inputs)
    return found


def _show(call: Call) -> str:
    named = (f"{key}={compare.describe(value)}" for key, value in call.kwargs.items())
    return ", ".join([*map(compare.describe, call.args), *named])
