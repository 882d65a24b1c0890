"""Make one variation of a saved call eagerly, and keep what is needed to compare it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from compileci.harness.calls import class_state
from compileci.harness.calls.observation import Observation
from compileci.harness.calls.outcome import GRADIENT, RESULT, Outcome, Values
from compileci.harness.calls.replay import Around
from compileci.harness.runners.base import Function
from compileci.harness.runtime import effects, isolation, randomness, seeding
from compileci.harness.runtime.modes import Modes
from compileci.harness.runtime.snapshot import Snapshot
from compileci.harness.spec import Call
from compileci.harness.values.arrays import Array
from compileci.harness.values.contents import Label, Scope
from compileci.harness.values.copying import Inputs, TensorChange, unchanged
from compileci.harness.values.plain import is_plain_data

#: The path of the error of a backward, which stands in place of the gradients.
BACKWARD_ERROR = GRADIENT + "<error>"


class _Shield(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """Holds an object of the project. Variations leave the tensors inside a module alone."""

    def __init__(self, held: object) -> None:
        super().__init__()
        self.held = held


def shield_objects(call: Call) -> Call:
    """Hide the project's objects from variations, which would break their invariants."""

    def shield(value: object) -> object:
        is_open = isinstance(value, (torch.Tensor, torch.nn.Module)) or is_plain_data(value)
        return value if is_open else _Shield(value)

    return Call(*map(shield, call.args), **{k: shield(v) for k, v in call.kwargs.items()})


def unshield_objects(call: Call) -> Call:
    def held(value: object) -> object:
        return value.held if isinstance(value, _Shield) else value

    return Call(*map(held, call.args), **{k: held(v) for k, v in call.kwargs.items()})


@dataclass
class Noise:
    """How far rounding, and what PyTorch leaves open, can move one tree's outcome."""

    #: By path, the distance for each element, or None if even the shape or an exact value moves.
    moved: dict[str, torch.Tensor | None] = field(default_factory=dict)
    #: The paths that a clock, an unseeded generator or uninitialised memory has a part in.
    unrepeatable: set[str] = field(default_factory=set)
    #: The float types that it computes in.
    floats: set[torch.dtype] = field(default_factory=set)
    #: See `OperatorWatch`.
    undefined: str = ""
    has_picked_among_equals: bool = False


@dataclass
class KeptRun:
    """A run as a file holds it. It has nothing of the project, so any process can load it."""

    outcome: Outcome
    #: The arguments before the call, with digests in place of tensors.
    before: Values
    #: The paths that lead through an attribute.
    state: set[str]
    #: The float types that the test has given, whose rounding the objects may have in them.
    given_floats: set[torch.dtype] = field(default_factory=set)
    is_a_variation: bool = False
    has_finite_inputs: bool = True
    is_ordinary: bool = True
    noise: Noise | None = None


class EagerRun(NamedTuple):
    observation: Observation
    outcome: Outcome
    error: Exception | None

    def keep(self, **fields: Any) -> KeptRun:
        """Return the run with copies of its tensors, except of state that it has left alone."""
        outcome, state = self.outcome, self.observation.contents.state

        def kept(path: str, value: Any) -> Any:
            if not isinstance(value, Array):
                return value
            is_needed = path not in state or path in outcome.changed or path.startswith(RESULT)
            values = value.values() if is_needed else None
            return dataclasses.replace(value, source=values if values is None else values.clone())

        before = self.observation.before
        return KeptRun(
            dataclasses.replace(outcome, values={p: kept(p, v) for p, v in outcome.values.items()}),
            {p: v.stored(None) if isinstance(v, Array) else v for p, v in before.items()},
            state,
            **fields,
        )


@dataclass(frozen=True)
class VariedCall:
    """A call that can be made any number of times, each time from the same state."""

    function: Function
    call: Call
    modes: Modes
    times: int
    seed: int
    globals: Snapshot
    scope: Scope
    #: By position or keyword, other arguments with which the call is made once before.
    earlier: dict[Any, Any] | None = None

    @contextmanager
    def original_state(self) -> Iterator[None]:
        """Put the seed, the modes and the globals in force. An effect raises BlockedError."""
        self.globals.restore()
        seeding.unseeded.position = 0, 0
        isolation.seed(self.seed)
        with effects.forbidden(), self.modes.applied():
            yield

    def copy(self, change: TensorChange = unchanged) -> Inputs:
        return Inputs(self.call, change)

    def run(self, inputs: Inputs | None = None, around: Around = nullcontext) -> EagerRun:
        """Make the call, and take the gradients of its results. `around` is put around each."""
        inputs = inputs or self.copy()
        with self.original_state():
            observation = Observation(self.function, inputs.call, self.scope)
            observation.begin()
            states = functools.partial(randomness.states, self.globals.generators)
            before = states()
            with class_state.restored_afterwards(observation):
                try:
                    self._make_earlier_call(inputs.call)
                    with around():
                        results = [inputs.given_to(self.function) for _ in range(self.times)]
                except Exception as error:
                    outcome = observation.end(None, error)
                    outcome.has_drawn = states() != before
                    return EagerRun(observation, outcome, error)
                outcome = observation.end(results[-1])
                outcome.has_drawn = states() != before
                class_state.snapshot_changes(outcome)
                _add_gradients(observation, outcome, around())
        return EagerRun(observation, outcome, None)

    def _make_earlier_call(self, call: Call) -> None:
        if self.earlier is not None:
            [earlier] = Inputs(Call(self.earlier)).call.args
            args = [earlier.get(index, each) for index, each in enumerate(call.args)]
            self.function(*args, **{k: earlier.get(k, each) for k, each in call.kwargs.items()})


def _add_gradients(
    observation: Observation, outcome: Outcome, around: AbstractContextManager[object]
) -> None:
    """Differentiate all results, so that each has the same weights in both trees."""
    if observation.differentiable(outcome):
        results = sorted(path for path in outcome.products if path.startswith(RESULT))
        tensors = [path for path in results if path in observation.contents.tensors]
        try:
            observation.add_gradients(outcome, tensors, around=around)
        except Exception as error:
            outcome.values[BACKWARD_ERROR] = Label(f"{type(error).__name__}: {error}")
