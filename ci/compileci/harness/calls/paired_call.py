"""Run one call twice, eagerly and under the config, and say how the two differ."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import torch

from compileci.harness.calls import describe
from compileci.harness.runners import dynamo_hooks
from compileci.harness.runners.base import Function, NotApplicable, Runner, in_modes_of
from compileci.harness.runtime import isolation
from compileci.harness.spec import Call, Tolerance
from compileci.harness.values import closeness
from compileci.harness.values.closeness import Rules
from compileci.harness.values.precision import OtherPrecision
from compileci.harness.values.tensors import Inputs, tensors_in
from compileci.protocol.differences import Difference, DifferingCall

_BEFORE = "before the call; to allow writes, pass mutates=True"
_UNCHANGED = Tolerance(reason="an input must not be written to")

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
    #: The cell's, which autocast is turned on for.
    device_type: str = "cpu"
    #: A hunt may make the call several times on the same copy. The last result counts.
    times: int = 1

    def in_modes(self, function: Function) -> Function:
        """With the config's autocast and grad mode around it."""
        return in_modes_of(self.runner.config, self.device_type, self._repeated(function))

    def _repeated(self, function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            return [function(*args, **kwargs) for _ in range(self.times)][-1]

        return call if self.times > 1 else function

    def fresh(self, change: Callable[[Any], Any] = lambda tensor: tensor) -> Inputs:
        """A new copy of the arguments."""
        return Inputs(self.call, lambda t: change(t.to(self.device) if self.device else t))

    def eager(self, use: Use = Inputs.given_to, inputs: Inputs | None = None) -> Side:
        """The run without any compiler."""
        inputs = inputs or self.fresh()
        with self.eagerly():
            side = Side(inputs, use(inputs, self.in_modes(self.runner.function)))
        if keys := self.runner.activity.keys:
            keys.add_result((side.result, inputs.tensors))
        return side

    @contextmanager
    def eagerly(self) -> Iterator[None]:
        """Seed, and mark an error as one that is not the compiler's."""
        isolation.seed(self.number)
        try:
            yield
        except Exception as error:
            raise EagerError from error

    def has_drawn(self) -> bool:
        """Whether the run that has just ended drew from one of torch's generators."""
        after = _generator_states()
        isolation.seed(self.number)
        return after != _generator_states()

    def draws_otherwise(self) -> bool:
        """Freezing makes a convolution channels-last, and a mask is then drawn in that order."""
        if not self.runner.config.options_of_backend.get("freezing"):
            return False
        with self.eagerly():
            names = dynamo_hooks.operators(lambda: self.fresh().given_to(self.runner.function))
        return self.has_drawn() and any("convolution" in name for name in names)

    def compiled(self, use: Use = Inputs.given_to) -> Side:
        """The run under the config."""
        function, inputs = self.in_modes(self.runner.ready(self.fresh)), self.fresh()
        with self.runner.assert_compiled(self.fresh):
            isolation.seed(self.number)
            return Side(inputs, use(inputs, function))

    def rules(self, use: Use = Inputs.given_to, *, layout: bool = True) -> Rules:
        """For comparing what `use` gives, with eager in another precision as the reference."""
        precision = OtherPrecision(tensors_in((self.call.args, self.call.kwargs)))

        @functools.cache
        def reference() -> Any:
            result, inputs = None, self.fresh(precision.convert)
            function = self._repeated(self.runner.function)
            if self.runner.config.is_for_inference:  # but no autocast, which is what is measured
                function = torch.no_grad()(function)
            with suppress(EagerError), precision.same_constants():
                with self.eagerly():
                    states = _generator_states()
                    result = use(inputs, function)
                if _generator_states() != states:
                    inputs = self.fresh(precision.convert)
                    with self.eagerly(), precision.same_draws():
                        result = use(inputs, function)
            return result

        return Rules(layout, reference, precision.is_narrower, bool(self.runner.config.autocast))

    def results(self, actual: Any, expected: Any, *, layout: bool = True) -> list[Difference]:
        """How two results of the plain call differ."""
        actual, expected = map(self.runner.comparable, (actual, expected))
        return list(
            closeness.differences(actual, expected, self.tolerance, self.rules(layout=layout))
        )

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
            tensors = actual.inputs.tensors, expected.inputs.tensors
            found = closeness.differences(*tensors, self.tolerance, self.rules(_afterwards))
        else:
            found = closeness.differences(actual.inputs.tensors, self.fresh().tensors, _UNCHANGED)
            found = (replace(each, expected=f"{each.expected} {_BEFORE}") for each in found)
        return [difference.of("input") for difference in found]


def _generator_states() -> list[bytes]:
    on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return [bytes(state.tolist()) for state in (torch.get_rng_state(), *on_gpus)]


def _afterwards(inputs: Inputs, function: Function) -> list[torch.Tensor]:
    inputs.given_to(function)
    return inputs.tensors


def values(pair: PairedCall) -> list[Difference]:
    """The result, and what became of the inputs."""
    expected, actual = pair.eager(), pair.compiled()
    found = pair.results(actual.result, expected.result) + pair.writes(actual, expected)
    if found and pair.draws_otherwise():
        raise NotApplicable("it draws other random numbers after a frozen convolution")
    return found


def missing_error(pair: PairedCall) -> list[Difference]:
    """Where eager raises, the compiled call must too. Its type of error may be another."""
    expected = pair.call.raises
    try:
        pair.eager()
    except EagerError as raised:
        error = raised.__cause__
        if expected and not isinstance(error, expected):
            raise
    else:
        if expected:
            message = f"call {pair.number} of {pair.runner.name} did not raise {expected.__name__}"
            raise EagerError from AssertionError(message)
        return []
    try:
        function = pair.in_modes(pair.runner.ready(pair.fresh))
        isolation.seed(pair.number)
        pair.fresh().given_to(function)
    except Exception:
        return []
    return [Difference("missing error", "no error", f"{type(error).__name__}: {error}"[:200])]


def values_on_cpu(pair: PairedCall) -> list[Difference]:
    """The result, against what eager gives on the CPU."""
    expected = pair.eager(inputs=pair.fresh(lambda tensor: tensor.cpu())).result
    actual = Inputs(Call(pair.compiled().result), lambda tensor: tensor.cpu()).args[0]
    return [found.of("cpu") for found in pair.results(actual, expected, layout=False)]
