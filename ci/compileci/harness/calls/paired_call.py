"""Run one call twice, eagerly and through a runner, each on its own copy, and compare the runs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from compileci.harness.calls import class_state, noise, records
from compileci.harness.calls.comparison import Comparison, Rules, compare
from compileci.harness.calls.observation import Observation
from compileci.harness.calls.outcome import Outcome, Part
from compileci.harness.calls.records import CallLabel
from compileci.harness.calls.replay import Replay
from compileci.harness.runners import dynamo_hooks
from compileci.harness.runners.base import Function, Runner, with_config_modes
from compileci.harness.runtime import isolation
from compileci.harness.spec import Call, Tolerance
from compileci.harness.values.arrays import Array
from compileci.harness.values.closeness import EXACT
from compileci.harness.values.contents import Scope
from compileci.harness.values.copying import Inputs, TensorChange, unchanged
from compileci.harness.values.precision import OtherPrecision
from compileci.harness.values.resizing import Shapes
from compileci.harness.values.walking import tensors_in
from compileci.protocol.differences import Difference

_BEFORE = "before the call; to allow writes, pass mutates=True"


class EagerError(Exception):
    """The function raised without any compiling; its error is this one's cause."""


class CallRun(NamedTuple):
    """One side of a paired call: what it was given, and what came of it."""

    inputs: Inputs
    result: Any
    observation: Observation
    outcome: Outcome
    #: What was called, if that may be called again.
    function: Function | None = None

    def differentiate_like(self, eager: CallRun) -> None:
        """Add to the outcome the gradients that the eager run has."""
        self.observation.add_gradients(self.outcome, eager.outcome.differentiated)


@dataclass
class CallRecord:
    """What the comparisons of a call have met, apart from differences."""

    #: Whether a number, or a tensor with elements, was held against eager's.
    has_compared_values: bool = False
    #: The shapes at which it has failed, if it is right at its own.
    other_shapes: Shapes = ()
    #: Whether its graph may be wrong at sizes that could not be tried.
    has_untried_sizes: bool = False


@dataclass(frozen=True)
class PairedCall(Replay):
    """One call of a runner's function, which can be made both eagerly and compiled."""

    runner: Runner
    call: Call
    _: dataclasses.KW_ONLY
    #: Counted from 1. It is also the seed of both sides.
    number: int = 1
    #: Where the tensors go. None leaves each where it is.
    device: str | None = None
    #: The cell's device, which autocast is turned on for.
    device_type: str = "cpu"
    tolerance: Tolerance | None = None
    #: Whether the function may write to its tensors.
    mutates: bool = True
    #: How often a run makes the call on the same copy, as a hunt may. The last result counts.
    times: int = 1
    #: Makes the call, and returns what stands for its result. A check may return derivatives.
    use: Callable[[Inputs, Function], Any] = Inputs.given_to
    #: Whether the compiler is left to draw other random numbers than eager, as it is for users.
    draws_its_own: bool = False
    record: CallRecord = field(default_factory=CallRecord, init=False, compare=False)

    def run_and_compare(self, parts: Collection[Part], *, layout: bool = True) -> Comparison:
        """Run both sides, and compare these parts.

        Raises EagerError if the eager run fails, and else whatever the compiled run raises.
        """
        expected = self.eager(with_gradients=Part.GRADIENTS in parts)
        actual = self.compiled()
        actual.differentiate_like(expected)
        return self.compare(actual, expected, parts, layout=layout)

    def eager(self, inputs: Inputs | None = None, *, with_gradients: bool = False) -> CallRun:
        """Run the call without any compiler. Gradients are left out where eager has none."""
        inputs = inputs or self.copy()
        with self.original_state():
            states = _generator_states()
            run = self.run(self.runner.eager_function, inputs)
            run.outcome.has_drawn = _generator_states() != states
        if with_gradients and self.runner.has_gradients and not self.runner.config.is_for_inference:
            paths = run.observation.differentiable(run.outcome)
            run.observation.add_possible_gradients(run.outcome, paths)
        if keys := self.runner.activity.keys:
            keys.add_call(run.outcome.summary())
        return run

    def compiled(self) -> CallRun:
        """Run the call under the config. Raises NotCompiled if it ran as plain Python."""
        function, inputs = self.runner.prepare(self.copy), self.copy()
        with self.runner.assert_compiled(self.copy):
            isolation.seed(self.number)
            return self.run(function, inputs)

    def run(self, function: Function, inputs: Inputs) -> CallRun:
        """Make the call with this function, and observe it."""
        observation = self.observe(inputs)
        observation.begin()
        with class_state.restored_afterwards(observation):
            result = self.runner.comparable(self.use(inputs, self.in_modes(function)))
            outcome = observation.end(result)
            class_state.snapshot_changes(outcome)
        return CallRun(inputs, result, observation, outcome, function)

    def compare(
        self, actual: CallRun, expected: CallRun, parts: Collection[Part], *, layout: bool = True
    ) -> Comparison:
        """Compare two runs. Without `layout`, neither strides nor `requires_grad` count."""
        if self.runner.only_returns:
            parts, layout = {Part.RESULT}.intersection(parts), False
        rules = Rules(
            parts=parts,
            tolerance=self.tolerance,
            layout=layout,
            requires_grad=layout and self.runner.config.traits.uses_dynamo,
        )
        comparison = compare(actual.outcome, expected.outcome, rules, self)
        noise.drop_unrepeatable_beside_tensors(comparison, self)
        if comparison.found and expected.outcome.has_drawn and self._may_draw_other_numbers():
            noise.drop_other_draws(comparison, functools.partial(self._redraw, actual, expected))
        # With a generator of its own, it agrees with eager only by chance.
        comparison.has_other_draws |= expected.outcome.has_drawn and self.runner.has_own_generator
        if not self.record.has_compared_values:
            self.record.has_compared_values = comparison.has_compared_values
        if Part.INPUTS in parts and actual.outcome.changed and not self.mutates:
            comparison.found |= self._forbidden_writes(actual)
        return comparison

    @property
    def promised_parts(self) -> list[Part]:
        """Return the parts that the config must get right. Only dynamo keeps eager's aliases."""
        keeps_aliases = self.runner.config.traits.uses_dynamo
        return [part for part in Part if keeps_aliases or part != Part.ALIASING]

    @functools.cached_property
    def label(self) -> CallLabel:
        kind, arguments = records.kind_of(self.call), records.arguments(self.call)
        return CallLabel(self.runner.name, kind, arguments, self.number)

    def _redraw(
        self, actual: CallRun, expected: CallRun, turn: int
    ) -> Iterator[tuple[Outcome, Outcome]]:
        """Run each side with another seed, and yield that outcome with the side's first."""
        for first in (expected, actual):
            isolation.seed(self.number + 1 + turn)
            with suppress(Exception):
                if first.function:
                    yield self.run(first.function, self.copy()).outcome, first.outcome

    def _may_draw_other_numbers(self) -> bool:
        """Return whether the config may draw other random numbers than eager, from equal seeds.

        Freezing makes a convolution channels-last, and a mask is then drawn in that order.
        """
        if self.draws_its_own or self.runner.has_own_generator:
            return True
        if not self.runner.config.options_of_backend.get("freezing"):
            return False
        with self.original_state():
            names = dynamo_hooks.list_operators(lambda: self.copy().given_to(self.runner.function))
        return any("convolution" in name for name in names)

    def in_modes(self, function: Function) -> Function:
        """Return the function with the config's autocast and grad mode around it."""
        return with_config_modes(self.runner.config, self.device_type, self._repeated(function))

    def copy(self, change: TensorChange = unchanged) -> Inputs:
        inputs = Inputs(self.call, lambda t: change(t.to(self.device) if self.device else t))
        if self.runner.config.traits.uses_eval_mode:
            for argument in (*inputs.args, *inputs.kwargs.values()):
                if isinstance(argument, torch.nn.Module):
                    argument.eval()
        return inputs

    def observe(self, inputs: Inputs) -> Observation:
        only_tensors = not self.runner.config.traits.uses_dynamo
        scope = Scope(opens_the_class_of_self=not only_tensors)
        return Observation(self.runner.function, inputs.call, scope, only_tensors=only_tensors)

    def make_eagerly(self, inputs: Inputs, *, as_reference: bool) -> Any:
        config = self.runner.config
        if as_reference:  # without autocast, whose rounding is what the reference measures
            config = dataclasses.replace(config, autocast="")
        function = with_config_modes(
            config, self.device_type, self._repeated(self.runner.eager_function)
        )
        return self.runner.comparable(self.use(inputs, function))

    @contextmanager
    def original_state(self) -> Iterator[None]:
        """Seed an eager run, and mark its error as one that is not the compiler's."""
        isolation.seed(self.number)
        try:
            yield
        except Exception as error:
            raise EagerError from error

    @functools.cached_property
    def other_precision(self) -> OtherPrecision:
        return OtherPrecision(tensors_in((self.call.args, self.call.kwargs)))

    @property
    def reference_lacks_autocast(self) -> bool:
        return bool(self.runner.config.autocast)

    def _repeated(self, function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            return [function(*args, **kwargs) for _ in range(self.times)][-1]

        return call if self.times > 1 else function

    def _forbidden_writes(self, actual: CallRun) -> dict[str, list[Difference]]:
        """Return how the tensors that a run was given differ from what they were before it."""
        before, after = (
            Outcome({path: Array.from_value(tensor) for path, tensor in observation.given.items()})
            for observation in (self.observe(self.copy()), actual.observation)
        )
        found = compare(after, before, Rules(tolerance=EXACT)).found
        return {
            path: [dataclasses.replace(d, expected=f"{d.expected} {_BEFORE}") for d in differences]
            for path, differences in found.items()
        }


def _generator_states() -> list[bytes]:
    on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return [bytes(state.tolist()) for state in (torch.get_rng_state(), *on_gpus)]
