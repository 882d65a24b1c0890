"""Find how much of one tree's outcome is rounding or chance, by making the call in other ways."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from compileci.harness.calls import nudging, records
from compileci.harness.calls.comparison import Rules, compare
from compileci.harness.calls.outcome import ABSENT, GRADIENT, Outcome, is_same
from compileci.harness.calls.replay import vary_the_unseeded
from compileci.harness.calls.undefined import OperatorWatch
from compileci.harness.diffing.varied_call import Noise, VariedCall
from compileci.harness.runtime import randomness
from compileci.harness.values.arrays import Array
from compileci.harness.values.precision import OtherPrecision
from compileci.harness.values.walking import tensors_in

_NUDGES = 6
#: Only so many draws get the same seed, or a loop that waits for a lucky one would never end.
_RESEEDED_DRAWS = 64


def measure_noise(call: VariedCall, outcome: Outcome) -> Noise:
    """Return how far a call's outcome moves in double precision, and when its rounding is nudged.

    Both trees get the very same inputs, so those are nudged only for the gradients, which are not
    defined at a kink. Otherwise a branch such as `if x.max() == 0` would pass for noise.
    """
    watch = OperatorWatch()
    call.run(around=lambda: watch)
    noise = Noise(floats=watch.floats, undefined=watch.reason)
    noise.has_picked_among_equals = watch.has_picked_among_equals
    again = call.run(around=functools.partial(vary_the_unseeded, 1, call.globals.modules)).outcome
    noise.unrepeatable = set(compare(again, outcome, Rules(layout=False)).found)
    products = {p for p in outcome.values if p in outcome.changed or p.startswith("<")}
    gradients = {path for path in products if path.startswith(GRADIENT)}
    if reference := _in_double_precision(call, outcome):
        _add(noise, outcome, reference, products, is_strict=False)
    for turn in range(_NUDGES):
        mode = nudging.Nudging(turn)
        _add(noise, outcome, call.run(around=lambda m=mode: m).outcome, products)  # type: ignore[misc]
        if gradients:
            inputs = call.copy()
            mode.nudge_in_place(inputs.tensors, zeros=True)
            _add(noise, outcome, call.run(inputs).outcome, gradients, is_strict=False)
    return noise


def numbers_of(value: Any) -> torch.Tensor | None:
    """Return a tensor, an array or a float of an outcome as a tensor."""
    if isinstance(value, Array):
        return value.values()
    return torch.tensor(value, dtype=torch.float64) if type(value) is float else None


def _in_double_precision(call: VariedCall, outcome: Outcome) -> Outcome | None:
    precision = OtherPrecision(tensors_in((call.call.args, call.call.kwargs)))

    @contextmanager
    def as_in_the_call() -> Iterator[None]:
        draws: AbstractContextManager[object] = nullcontext()
        with precision.same_constants(), precision.same_draws() if outcome.has_drawn else draws:
            yield

    if precision.is_narrower:
        return None
    return call.run(call.copy(precision.convert), as_in_the_call).outcome


def _add(
    noise: Noise, own: Outcome, other: Outcome, paths: set[str], *, is_strict: bool = True
) -> None:
    """Add how far another run is away. Without `is_strict`, one of another form says nothing."""
    for path in () if other.error else paths:
        mine, theirs = own.values[path], other.values.get(path, ABSENT)
        a, b = numbers_of(mine), numbers_of(theirs)
        if a is not None and b is not None and a.shape == b.shape:
            distance = nudging.distance(b, a)
            if not is_strict:  # another range of numbers is no other rounding
                distance = distance.nan_to_num(posinf=0.0)
            if (earlier := noise.moved.get(path, distance)) is not None:
                noise.moved[path] = torch.maximum(earlier, distance)
        elif is_strict and not is_same(mine, theirs):
            noise.moved[path] = None


class Draws(TorchDispatchMode):  # type: ignore[misc, unused-ignore]
    """Digests the random numbers that torch draws inside.

    With `reseeds`, each draw begins at the same seed, so that their order makes no difference.
    """

    def __init__(self, *, reseeds: bool) -> None:
        super().__init__()
        self._reseeds = reseeds
        self._drawn: list[object] = []

    def digest(self) -> str:
        """Digest torch's draws, and where the other generators are. Call it right after the run."""
        states = randomness.states(randomness.default_generators())
        others = [state for name, state in states.items() if name in ("random", "numpy")]
        return records.short_digest((self._drawn, others))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        draws = torch.Tag.nondeterministic_seeded in func.tags
        if draws and self._reseeds and len(self._drawn) < _RESEEDED_DRAWS:
            torch.manual_seed(torch.initial_seed())
        state = torch.get_rng_state() if draws else None
        result = func(*args, **(kwargs or {}))
        # Attention has the tag, and draws nothing without dropout.
        if state is not None and (
            torch.cuda.is_initialized() or not state.equal(torch.get_rng_state())
        ):
            tensors = (each for each in tree_leaves(result) if isinstance(each, torch.Tensor))
            self._drawn += [Array.from_value(each).digest for each in tensors]
        return result
