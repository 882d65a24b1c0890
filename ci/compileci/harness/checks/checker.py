"""Offer each check as a method of `Checker`, which the `compile_check` fixture gives to a test."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Literal

import pytest
import torch

from compileci.harness.checks import aliasing, derivatives, lowering, results, shapes
from compileci.harness.checks.executor import CheckExecutor
from compileci.harness.checks.request import Check, CheckRequest
from compileci.harness.runners.base import Function, call_module
from compileci.harness.spec import Call, GraphBudget, OverBudget, Tolerance


class Checker(CheckExecutor):
    """Compares a function or an `nn.Module` under the cell's config with eager, on the given calls.

    The function is compiled once for all calls. Each side gets its own copy of the arguments and of
    the module, on the cell's device. A check that cannot apply skips the test, and says why.
    """

    def __call__(
        self,
        function: Function,
        calls: Iterable[Call],
        *,
        tolerance: Tolerance | None = None,
        mutates: bool = False,
        name: str | None = None,
    ) -> None:
        """Fail unless every call really ran compiled and agrees with eager.

        With `mutates`, the function may write to its inputs, and must write what eager writes.
        """
        self._run_check(results.VALUES, function, calls, name, tolerance, mutates)

    def gradients(
        self,
        function: Function,
        calls: Iterable[Call],
        *,
        mode: Literal["first_order", "second_order", "forward_mode"] = "first_order",
        tolerance: Tolerance | None = None,
        mutates: bool = False,
        name: str | None = None,
    ) -> None:
        """Check the derivatives for the tensors that require a gradient, or else for all floats."""
        check = derivatives.CHECKS[mode]
        self._require(mode if mode == "second_order" else "gradients")
        calls = [derivatives.require_gradients(call, mutates=mutates) for call in calls]
        if mode == "forward_mode" and self.config.traits.uses_dynamo:
            name = name or _name_of(function)
            function, calls = derivatives.with_jvp_inside(*_as_function(function, calls))
            check = derivatives.JVP_INSIDE
        with torch.enable_grad():
            self._run_check(check, function, calls, name, tolerance, mutates)

    def aliasing(
        self,
        function: Function,
        calls: Iterable[Call],
        *,
        tolerance: Tolerance | None = None,
        name: str | None = None,
    ) -> None:
        """Check that results share memory with inputs, and inputs change, just as in eager."""
        self._run_check(aliasing.SHARING, function, calls, name, tolerance, mutates=True)

    def shapes(
        self,
        function: Function,
        calls: Iterable[Call],
        *,
        by: Literal["fake_tensors", "torchscript"] = "fake_tensors",
        complete: bool = False,
        name: str | None = None,
    ) -> None:
        """Check that no predicted size is wrong and, with `complete`, that all are predicted."""
        predict = {
            "fake_tensors": shapes.predict_with_fake_tensors,
            "torchscript": shapes.predict_with_torchscript,
        }[by]
        if by == "torchscript":
            self._require(by)
        self._run_check(shapes.make_check(predict, complete=complete), function, calls, name)

    def graphs(
        self,
        function: Function,
        calls: Iterable[Call],
        budget: GraphBudget,
        *,
        name: str | None = None,
    ) -> None:
        """Check that all calls together stay within a budget of graphs and graph breaks."""
        self._require("compile")
        graphs, breaks = self.stats.get("graphs", 0), len(self.stats.get("graph_breaks", ()))
        name = self._run_check(results.ONLY_COMPILED, function, calls, name)
        graphs = self.stats["graphs"] - graphs
        self.add_to_key(budget)
        found = {(each["reason"], each["where"]) for each in self.stats["graph_breaks"][breaks:]}
        if graphs > budget.graphs or len(found) > budget.breaks:
            self.prevent_carrying_over()
            raise OverBudget(
                f"{name} made {graphs} graphs and {len(found)} graph breaks; its budget is "
                f"{budget.graphs} and {budget.breaks}"
            )

    def against_cpu(
        self,
        function: Function,
        calls: Iterable[Call],
        *,
        tolerance: Tolerance | None = None,
        name: str | None = None,
    ) -> None:
        """Check that the result on the cell's device agrees with what eager gives on the CPU."""
        self._run_check(results.VALUES_ON_CPU, function, calls, name, tolerance)

    def declarations(
        self, function: Function, calls: Iterable[Call], *, name: str | None = None
    ) -> None:
        """Check that each operator writes to and aliases only what its schema declares."""
        self._run_check(aliasing.DECLARATIONS, function, calls, name)

    def remaps(
        self, alias: Function, original: Function, calls: Iterable[Call], *, name: str | None = None
    ) -> None:
        """Check that an alias turns into the same operators as its original."""
        self._run_check(lowering.make_remapping_check(original), alias, calls, name)

    def autodiff(
        self,
        function: Function,
        calls: Iterable[Call],
        nodes: Collection[str],
        *,
        name: str | None = None,
    ) -> None:
        """Check that TorchScript differentiates these nodes, such as `aten::mul`, symbolically."""
        self._require("fuser")
        calls = [derivatives.require_gradients(call, mutates=False) for call in calls]
        self._run_check(lowering.make_autodiff_check(nodes), function, calls, name)

    def _require(self, need: str) -> None:
        """Skip the test unless the config has this word of `compileci_needs`."""
        if need not in self.config.abilities:
            pytest.skip(f"this config has no {need.replace('_', ' ')}")

    def _run_check(
        self,
        check: Check,
        function: Function,
        calls: Iterable[Call],
        name: str | None,
        tolerance: Tolerance | None = None,
        mutates: bool = False,
    ) -> str:
        """Run a check on these calls, and return the name that reports give the function."""
        name = name or _name_of(function)
        calls = list(calls)
        if not calls:
            raise ValueError(f"no calls were given for {name}, so nothing would be checked")
        if not all(isinstance(call, Call) for call in calls):
            raise TypeError(f"give the calls of {name} as a list such as [Call(x), Call(y)]")
        mutates = mutates or isinstance(function, torch.nn.Module)  # it may update its buffers
        request = CheckRequest(check, *_as_function(function, calls), name, tolerance, mutates)
        self.execute(request)
        return name


def _name_of(function: Function) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def _as_function(function: Function, calls: list[Call]) -> tuple[Function, list[Call]]:
    """Turn a module into the first argument of `call_module`. Leave a function as it is."""
    if not isinstance(function, torch.nn.Module):
        return function, calls
    return call_module, [c.with_arguments(function, *c.args, **c.kwargs) for c in calls]
