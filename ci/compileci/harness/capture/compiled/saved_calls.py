"""Copy a call, so that it can be made again where its test would not notice."""

from __future__ import annotations

import functools
import types
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from compileci.harness.calls.comparison import Rules, compare
from compileci.harness.calls.observation import Observation
from compileci.harness.calls.outcome import Outcome
from compileci.harness.calls.replay import Replay
from compileci.harness.capture.context import PassContext
from compileci.harness.capture.notes import CallBehaviour, CallNote
from compileci.harness.runtime import effects, isolation, logs, randomness, torch_settings
from compileci.harness.runtime.modes import Modes
from compileci.harness.runtime.snapshot import Snapshot
from compileci.harness.spec import Call
from compileci.harness.values.arrays import raw_access
from compileci.harness.values.copying import Inputs, TensorChange, UncopyableError, unchanged
from compileci.harness.values.precision import OtherPrecision

#: Memory that eager only reads is shared with the test from this size on.
_LARGE_BYTES = 1 << 20


class NotSavedError(Exception):
    """The call has effects, cannot be copied, or does something else from its copy."""


class SavedCall(Replay):
    """A copy of a call, with the state of the process that it began in. Make it before the call."""

    def __init__(
        self,
        function: types.FunctionType,
        call: Call,
        observation: Observation,
        note: CallNote,
        context: PassContext,
    ) -> None:
        if note.behaviour & (CallBehaviour.EFFECTS | CallBehaviour.CALLS_A_MOCK):
            raise NotSavedError
        self.function = function
        self.modules = note.modules
        self.has_a_self = observation.self_name is not None
        self._note = note
        self._context = context
        tensors = observation.contents.tensors
        with raw_access():
            read = {path: t for path, t in tensors.items() if t.layout == torch.strided}
            written = {read[p].untyped_storage()._cdata for p in note.outcome.changed & set(read)}
            self._only_read = {t.untyped_storage()._cdata for t in read.values()} - written
            self._other_precision = OtherPrecision(tensors.values())
        self._call = call
        try:
            self._call = self.copy().call
        except (UncopyableError, RecursionError, RuntimeError, TypeError) as error:
            raise NotSavedError from error
        self.modes = Modes.current(context.device)
        self._settings = torch_settings.read()
        self.globals = Snapshot(note.modules, function)
        if self.globals.has_a_stream and CallBehaviour.CONSUMES in note.behaviour:
            raise NotSavedError

    def copy(self, change: TensorChange = unchanged) -> Inputs:
        def may_share(storage: torch.UntypedStorage) -> bool:
            return storage._cdata in self._only_read and storage.nbytes() > _LARGE_BYTES

        return Inputs(self._call, change, is_strict=True, may_share=may_share)

    def observe(self, inputs: Inputs) -> Observation:
        return Observation(self.function, inputs.call, self._context.scope)

    def make_eagerly(self, inputs: Inputs, *, as_reference: bool) -> Any:  # noqa: ARG002
        return inputs.given_to(self.function)

    @property
    def other_precision(self) -> OtherPrecision:
        return self._other_precision

    @contextmanager
    def original_state(self) -> Iterator[None]:
        """Put the call's state back in force, with every effect blocked and no output.

        Raises NotSavedError if anything inside has tried to have an effect.
        """
        with ExitStack() as stack:
            stack.enter_context(self.globals.in_force())
            stack.enter_context(torch_settings.preserved())
            torch_settings.write(self._settings)
            stack.enter_context(self.modes.applied())
            stack.enter_context(isolation.quietly())
            stack.enter_context(logs.silenced())
            try:
                with effects.forbidden():
                    yield
            except effects.BlockedError as error:
                raise NotSavedError from error

    def repeat(self, first: Outcome, turn: int = 0) -> Outcome | None:
        return super().repeat(first, turn) if turn else self.first

    def reference(self, first: Outcome) -> Outcome | None:
        """Return the outcome in another precision, if the copy does what `first` has done."""
        return super().reference(first) if first is self.first or self.repeats_its_note else None

    def list_seeded(self, names: Collection[str]) -> list[str]:
        """Return those generators that the call seeds: they end alike, however they begin."""
        with suppress(Exception), self.original_state():
            inputs = self.copy()
            generators = self.globals.generators | self.observe(inputs).contents.generators
            randomness.advance(generators)
            inputs.given_to(self.function)
            now, drawn = randomness.states(generators), self._note.drawn
            return [n for n in sorted(generators.keys() & names) if drawn and now[n] == drawn[1][n]]
        return []

    @functools.cached_property
    def first(self) -> Outcome | None:
        """Return the outcome of an eager run of the copy, or None if that fails."""
        return super().repeat(self._note.outcome)

    @functools.cached_property
    def repeats_its_note(self) -> bool:
        """Return whether the copy makes the tensors that the eager pass saw."""
        if self.first is None:
            return False
        noted = self._note.outcome
        found = compare(self.first, noted, Rules(store=self._context.store)).found
        return found.keys().isdisjoint(noted.products)
