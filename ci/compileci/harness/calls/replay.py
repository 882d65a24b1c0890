"""Make a call again in eager, to learn which of its differences are only noise."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from unittest import mock

import torch

from compileci.harness.calls import class_state
from compileci.harness.calls.observation import Observation
from compileci.harness.calls.outcome import Outcome
from compileci.harness.runtime import clocks, seeding
from compileci.harness.values.copying import Inputs, TensorChange, unchanged
from compileci.harness.values.precision import OtherPrecision

#: Makes a context to put around a call, and another to put around its backward.
Around = Callable[[], AbstractContextManager[object]]


class Replay:
    """A call that can be made eagerly any number of times, each time on a new copy.

    A subclass says how to copy, observe and make the call. `PairedCall` and `SavedCall` are two.
    """

    #: The modules whose code the call runs, and which may have imported a clock.
    modules: Sequence[str] = ()

    def copy(self, change: TensorChange = unchanged) -> Inputs:
        """Return a new copy of the arguments."""
        raise NotImplementedError

    def observe(self, inputs: Inputs) -> Observation:
        """Return a new observation of a run on this copy."""
        raise NotImplementedError

    def make_eagerly(self, inputs: Inputs, *, as_reference: bool) -> Any:
        """Make the call on this copy, and return its result."""
        raise NotImplementedError

    def original_state(self) -> AbstractContextManager[object]:
        """Put in force the seeds and the state that the call began with."""
        raise NotImplementedError

    @property
    def other_precision(self) -> OtherPrecision:
        """Return the precision that the reference is made in."""
        raise NotImplementedError

    @property
    def reference_lacks_autocast(self) -> bool:
        """Return whether both sides ran under a cell's autocast, and the reference does not."""
        return False

    def rerun(
        self,
        first: Outcome,
        inputs: Inputs,
        around: Around = nullcontext,
        *,
        as_reference: bool = False,
    ) -> Outcome:
        """Make the call on this copy, and take the gradients that its first run has.

        Use it inside `original_state`. It raises the call's error, unless that first run raised.
        """
        observation = self.observe(inputs)
        observation.begin()
        with class_state.restored_afterwards(observation):
            try:
                with around():
                    result = self.make_eagerly(inputs, as_reference=as_reference)
            except Exception as error:
                if first.error and not as_reference:
                    return observation.end(None, error)
                raise
            outcome = observation.end(result)
            outcome.has_drawn = first.has_drawn
            observation.add_gradients(outcome, first.differentiated, around=around())
            class_state.snapshot_changes(outcome)
        return outcome

    def repeat(self, first: Outcome, turn: int = 0) -> Outcome | None:
        """Return the outcome of another eager run, or None if that fails.

        From turn 1 on, all that no seed governs is different in each turn.
        """
        try:
            with (
                self.original_state(),
                vary_the_unseeded(turn, self.modules) if turn else nullcontext(),
            ):
                return self.rerun(first, self.copy())
        except Exception:
            return None

    def reference(self, first: Outcome) -> Outcome | None:
        """Return the outcome in another precision, which shows how much of it is rounding."""
        precision = self.other_precision

        @contextmanager
        def as_in_the_call() -> Iterator[None]:
            same_draws = precision.same_draws() if first.has_drawn else nullcontext()
            # What uninitialised memory happens to hold must not pass for eager's rounding.
            with precision.same_constants(), same_draws, _nan_in_new_memory():
                yield

        try:
            with self.original_state():
                inputs = self.copy(precision.convert)
                return self.rerun(first, inputs, as_in_the_call, as_reference=True)
        except Exception:
            return None


@contextmanager
def vary_the_unseeded(turn: int, modules: Sequence[str]) -> Iterator[None]:
    """Give unseeded generators other seeds, make clocks leap, and fill new memory with NaN."""
    with (
        mock.patch.object(seeding.unseeded, "position", (turn, -1)),
        clocks.leaping(list(modules)),
        _nan_in_new_memory(),
    ):
        yield


@contextmanager
def _nan_in_new_memory() -> Iterator[None]:
    was_on = torch.are_deterministic_algorithms_enabled()
    warned = torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(was_on, warn_only=warned)
