"""Run one call twice, eagerly and under the config, and say how the two differ."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from compileci.harness.checks import compare, describe
from compileci.harness.checks.compare import Rules
from compileci.harness.runners.base import Function, Runner
from compileci.harness.spec import Call, Tolerance
from compileci.harness.tensors import Inputs, tensors_in, widened
from compileci.harness.worker import isolation
from compileci.protocol.differences import Difference, DifferingCall

_UNCHANGED = Tolerance(reason="an input must not be written to")
_HALF = (torch.float16, torch.bfloat16)

#: What is done with a function and its inputs. The simplest is `Inputs.given_to`.
Use = Callable[[Inputs, Function], Any]


class EagerError(Exception):
    """The function raised without any compiling; its error is this one's cause."""


@dataclass(frozen=True)
class Side:
    """What one of the two runs was given, and what came of it."""

    inputs: Inputs
    result: Any


@dataclass(frozen=True)
class PairedCall:
    """One call of one runner's function, which can be made both ways."""

    runner: Runner
    call: Call
    #: Counted from 1. It is also the seed of both sides.
    number: int
    #: Where the tensors go. None leaves each where it is.
    device: str | None
    tolerance: Tolerance | None = None
    mutates: bool = False
    #: Let double precision judge float32 results too, not only those in half precision.
    judged_by_float64: bool = False

    def fresh(self, change: Callable[[Any], Any] = lambda tensor: tensor) -> Inputs:
        """A new copy of the arguments."""
        return Inputs(self.call, lambda t: change(t.to(self.device) if self.device else t))

    def eager(self, use: Use = Inputs.given_to, inputs: Inputs | None = None) -> Side:
        """The run without any compiler."""
        inputs = inputs or self.fresh()
        with self.eagerly():
            return Side(inputs, use(inputs, self.runner.function))

    @contextmanager
    def eagerly(self) -> Iterator[None]:
        """Seed, and mark an error as one that is not the compiler's."""
        isolation.seed(self.number)
        try:
            yield
        except Exception as error:
            raise EagerError from error

    def compiled(self, use: Use = Inputs.given_to) -> Side:
        """The run under the config."""
        function, inputs = self.runner.ready(self.fresh), self.fresh()
        with self.runner.assert_compiled(self.fresh):
            isolation.seed(self.number)
            return Side(inputs, use(inputs, function))

    def float64_reference(self, use: Use = Inputs.given_to) -> Callable[[], Any]:
        """Gives eager's result in double precision, or None if it cannot compute one."""

        @functools.cache
        def result() -> Any:
            try:
                return self.eager(use, self.fresh(widened)).result
            except EagerError:
                return None

        return result

    def results(self, actual: Any, expected: Any, *, layout: bool = True) -> list[Difference]:
        """How two results of the plain call differ."""
        if self.runner.config.kind == "script":
            actual, expected = _as_tuples(actual), _as_tuples(expected)
        half = any(tensor.dtype in _HALF for tensor in tensors_in(expected))
        rules = Rules(layout, self.float64_reference() if self.judged_by_float64 or half else None)
        return list(compare.differences(actual, expected, self.tolerance, rules))

    def record(self, found: list[Difference]) -> DifferingCall:
        """This call with its differences, as a report keeps it."""
        return DifferingCall(
            differences=tuple(found),
            kind=describe.kind_of(self.call),
            number=self.number,
            runner=self.runner.label,
            arguments=describe.arguments(self.call),
        )

    def writes(self, actual: Side, expected: Side) -> list[Difference]:
        """How the inputs differ afterwards: from eager's if it may write, else from before."""
        if self.mutates:
            rules = Rules(
                float64_reference=self.float64_reference(_afterwards)
                if self.judged_by_float64
                else None
            )
            found = compare.differences(
                actual.inputs.tensors, expected.inputs.tensors, self.tolerance, rules
            )
        else:
            found = compare.differences(actual.inputs.tensors, self.fresh().tensors, _UNCHANGED)
        return [difference.of("input") for difference in found]


def _as_tuples(result: Any) -> Any:
    """TorchScript's types have no tuple of varying length, and drop the names of torch's own."""
    return tuple(map(_as_tuples, result)) if isinstance(result, (list, tuple)) else result


def _afterwards(inputs: Inputs, function: Function) -> list[torch.Tensor]:
    inputs.given_to(function)
    return inputs.tensors


def values(pair: PairedCall) -> list[Difference]:
    """The result, and what became of the inputs."""
    expected, actual = pair.eager(), pair.compiled()
    return pair.results(actual.result, expected.result) + pair.writes(actual, expected)


def values_on_cpu(pair: PairedCall) -> list[Difference]:
    """The result, against what eager gives on the CPU."""
    expected = pair.eager(inputs=pair.fresh(lambda tensor: tensor.cpu())).result
    actual = Inputs(Call(pair.compiled().result), lambda tensor: tensor.cpu()).args[0]
    return [found.of("cpu") for found in pair.results(actual, expected, layout=False)]
