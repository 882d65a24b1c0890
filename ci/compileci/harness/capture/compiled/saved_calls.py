"""A copy of a call, which can be made again where its test would not notice."""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch

from compileci.harness.calls.comparison import Comparison
from compileci.harness.calls.observation import Observation, Outcome
from compileci.harness.capture.notes import CallNote, Trait
from compileci.harness.capture.setting import Setting
from compileci.harness.runtime import clocks, effects, isolation, logs, randomness, seeding
from compileci.harness.runtime.modes import Modes
from compileci.harness.runtime.module_state import Globals
from compileci.harness.spec import Call
from compileci.harness.values.arrays import Array, plainly
from compileci.harness.values.copying import Copier, UncopyableError
from compileci.harness.values.precision import OtherPrecision

#: Memory that eager only reads is shared with the test from this size on.
_LARGE_BYTES = 1 << 20


class NotSavedError(Exception):
    """The call has effects, cannot be copied, or does something else from its copy."""


class SavedCall:
    """Make one just before the call."""

    def __init__(
        self,
        function: types.FunctionType,
        call: Call,
        observation: Observation,
        note: CallNote,
        setting: Setting,
    ) -> None:
        if note.traits & (Trait.EFFECTS | Trait.CALLS_A_MOCK):
            raise NotSavedError
        self.function = function
        self._note = note
        self._setting = setting
        tensors = observation.contents.tensors
        with plainly():
            read = {path: t for path, t in tensors.items() if t.layout == torch.strided}
            written = {read[p].untyped_storage()._cdata for p in note.outcome.changed & set(read)}
            self._shared = {t.untyped_storage()._cdata for t in read.values()} - written
            self.other_precision = OtherPrecision(tensors.values())
        self._call = call
        try:
            self._call = self.copy()
        except (UncopyableError, RecursionError, RuntimeError, TypeError) as error:
            raise NotSavedError from error
        self.modes = Modes.now(setting.device)
        self._globals = Globals(note.modules)
        self._generators = randomness.of_process() | randomness.of_modules(note.modules)
        self._states = randomness.states(self._generators)

    def copy(self, change: Callable[[Any], Any] = lambda tensor: tensor) -> Call:
        """New arguments each time."""
        copier = Copier(lambda s: s._cdata in self._shared and s.nbytes() > _LARGE_BYTES, change)
        args, kwargs = copier.copy((self._call.args, self._call.kwargs))
        return Call(*args, **kwargs)

    @contextmanager
    def as_it_was(self) -> Iterator[None]:
        """Around every use. Raises NotSavedError if anything inside has tried to have an effect."""
        with ExitStack() as stack:
            stack.callback(Globals(self._note.modules).restore)
            stack.callback(
                randomness.restore, self._generators, randomness.states(self._generators)
            )
            self._globals.restore()
            randomness.restore(self._generators, self._states)
            stack.enter_context(self.modes.again())
            stack.enter_context(isolation.quietly())
            stack.enter_context(logs.silenced())
            try:
                with effects.forbidden():
                    yield
            except effects.BlockedError as error:
                raise NotSavedError from error

    def again(self, turn: int = 0, *, as_reference: bool = False) -> Outcome | None:
        """Eagerly. From turn to turn, all changes that a seed does not govern."""
        precision, draws = self.other_precision, as_reference and self._note.drawn
        try:
            with self.as_it_was(), _unforeseeably(turn, self._note.modules):
                call = self.copy(precision.convert) if as_reference else self.copy()
                observation = Observation(self.function, call, self._setting.temporary)
                observation.begin()
                try:
                    with (
                        precision.same_constants() if as_reference else nullcontext(),
                        precision.same_draws() if draws else nullcontext(),
                    ):
                        result = self.function(*call.args, **call.kwargs)
                    outcome = observation.end(result)
                except Exception as error:
                    is_expected = self._note.outcome.error and not as_reference
                    return observation.end(None, error) if is_expected else None
                if paths := self._note.outcome.differentiated:
                    observation.add_gradients(outcome, paths, retain=False)
                _keep_changes(outcome)
                return outcome
        except Exception:
            return None

    def reference(self) -> Outcome | None:
        """Its outcome in the other precision, if the copy is true to its note."""
        return self.again(as_reference=True) if self.repeats_its_note else None

    @functools.cached_property
    def first(self) -> Outcome | None:
        """The first turn."""
        return self.again()

    @functools.cached_property
    def repeats_its_note(self) -> bool:
        """Whether its tensors are those that the eager pass saw."""
        if self.first is None:
            return False
        found = Comparison(self._setting.store).differences(self.first, self._note.outcome)
        return not any(path in found for path in self._note.outcome.products)


def _keep_changes(outcome: Outcome) -> None:
    """A tensor that a class holds is no part of the copy, and is about to be put back."""
    with plainly():
        for path in outcome.changed & outcome.values.keys():
            if isinstance(array := outcome.values[path], Array) and array.is_tensor:
                outcome.values[path] = dataclasses.replace(array, source=array.source.clone())


@contextmanager
def _unforeseeably(turn: int, modules: list[str]) -> Iterator[None]:
    """Other seeds for unseeded generators, a hasty clock, and NaN in uninitialised memory."""
    with ExitStack() as stack:
        if turn:
            seeding.unseeded.position = turn, -1
            stack.enter_context(clocks.hasty(modules))
            was_on = torch.are_deterministic_algorithms_enabled()
            warned = torch.is_deterministic_algorithms_warn_only_enabled()
            stack.callback(torch._C._set_deterministic_algorithms, was_on, warn_only=warned)
            torch._C._set_deterministic_algorithms(True, warn_only=True)
        yield
