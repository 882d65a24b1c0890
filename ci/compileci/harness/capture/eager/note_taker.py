"""Take the note of one call in the eager pass, between its first instruction and its last."""

from __future__ import annotations

import functools
import io
import sys
import types
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import torch

from compileci.harness.calls import gradients
from compileci.harness.calls.observation import Observation
from compileci.harness.capture.context import PassContext
from compileci.harness.capture.eager.lines import NOT_A_LIBRARY, LineTracer
from compileci.harness.capture.notes import CallBehaviour, CallNote, ShownWarning
from compileci.harness.capture.subjects.index import is_compiled_by_its_library
from compileci.harness.runtime import effects, module_state, randomness
from compileci.harness.spec import Call
from compileci.harness.values.arrays import Array, Store
from compileci.harness.values.objects import is_a

#: What a built-in function or method does, by its name. Python's audit hook sees none of these.
BEHAVIOUR_OF_BUILTINS = {
    **dict.fromkeys(
        [
            "time",
            "time_ns",
            "perf_counter",
            "perf_counter_ns",
            "monotonic",
            "monotonic_ns",
            "process_time",
            "process_time_ns",
            "clock_gettime",
            "now",
            "utcnow",
            "today",
            "strftime",
            "localtime",
            "gmtime",
            "ctime",
            "getpid",
            "get_ident",
            "getrusage",
            "urandom",
        ],
        CallBehaviour.READS_A_CLOCK,
    ),
    **dict.fromkeys(
        [
            "write",
            "writelines",
            "send",
            "sendall",
            "sendfile",
            "tofile",
            "imwrite",
            "serialize_file",
            "fork_exec",
        ],
        CallBehaviour.EFFECTS,
    ),
    **dict.fromkeys(("next", "put", "put_nowait", "get_nowait"), CallBehaviour.CONSUMES),
    **dict.fromkeys(("random", "getrandbits"), CallBehaviour.DRAWS | CallBehaviour.READS_A_CLOCK),
}


class NoteTaker:
    """Collects what one call does, as the profile hook reports it, and makes its `CallNote`."""

    def __init__(
        self,
        function: types.FunctionType,
        call: Call,
        observation: Observation,
        frame: types.FrameType,
        context: PassContext,
    ) -> None:
        self.function, self.call = function, call
        self.observation = observation
        self.behaviour = CallBehaviour.NONE
        self.modules: set[object] = set()
        self.inner_subjects: set[str] = set()
        #: How many values each module held before the call ran its code.
        self._held_counts: dict[str, int] = {}
        self._generators = randomness.default_generators() | observation.contents.generators
        self._states = randomness.states(self._generators)
        self.enter_module(function.__globals__.get("__name__"))
        observation.begin()
        self._stack = ExitStack()
        self._effects = self._stack.enter_context(effects.watched())
        self._stack.callback(self._show_warnings)
        self._warnings = self._stack.enter_context(_recording_warnings())
        if is_compiled_by_its_library(function):  # it has no eager result but its original's
            self._stack.enter_context(torch.compiler.set_stance("force_eager"))
        self.tracer = self._stack.enter_context(closing(LineTracer(frame, context)))

    def enter_module(self, module: Any) -> None:
        """Record a module's state and generators, before the call first runs its code."""
        self.modules.add(module)
        if module == "queue":
            self.behaviour |= CallBehaviour.CONSUMES
        if _is_library_module(module):
            self._held_counts[module] = module_state.count_held_values(module)
            known = {id(generator) for generator in self._generators.values()}
            found = {
                n: g
                for n, g in randomness.generators_in_modules([module]).items()
                if id(g) not in known
            }
            self._generators |= found
            self._states = randomness.states(found) | self._states

    def record_builtin(self, builtin: Any, caller: object) -> None:
        """Record a call of one of `BEHAVIOUR_OF_BUILTINS` by a module, unless it is harmless.

        Logging is, since it is silenced whenever a call is made again.
        """
        owner, behaviour = builtin.__self__, BEHAVIOUR_OF_BUILTINS[builtin.__name__]
        is_harmless = is_a(owner, (io.StringIO, io.BytesIO, types.GeneratorType))
        if behaviour in (CallBehaviour.EFFECTS | CallBehaviour.CONSUMES):
            is_harmless |= caller == "logging"
        if behaviour is CallBehaviour.CONSUMES:  # `contextlib` and torch advance their own
            is_harmless |= not _is_library_module(caller)
        if not (is_harmless or owner is sys.stdout or owner is sys.stderr):
            self.behaviour |= behaviour

    def close(self) -> None:
        """Stop watching the call, and show the warnings that it has issued."""
        self._stack.close()

    def make_note(self, result: Any, *, raised: bool, may_differentiate: bool) -> CallNote:
        """Return the call's note, with its gradients. Call `close` first.

        The note refers to the live tensors until `store_note` has been given it.
        """
        after = randomness.states(self._generators)
        if after["unseeded"] != self._states["unseeded"]:
            self.behaviour |= CallBehaviour.UNSEEDED
        if self._effects.events:
            self.behaviour |= CallBehaviour.EFFECTS
        if self._effects.has_opened_a_file:
            self.behaviour |= CallBehaviour.USES_FILES
        if any(
            module_state.count_held_values(name) > had for name, had in self._held_counts.items()
        ):
            self.behaviour |= CallBehaviour.WARMS_UP
        observation = self.observation
        outcome = observation.end(result, self.tracer.error if raised else None)
        outcome.has_drawn = after != self._states
        paths = [] if raised else observation.differentiable(outcome)
        may_differentiate &= not gradients.has_hooks(observation.contents.tensors.values())
        if paths and may_differentiate:
            # If eager cannot give the gradients, there is nothing to hold the compiled ones to.
            with suppress(Exception), warnings.catch_warnings(), effects.watched(blocks=True):
                warnings.simplefilter("ignore")
                backward = functools.partial(observation.add_possible_gradients, outcome, paths)
                self.tracer.trace_backward(backward)
        return CallNote(
            observation.before,
            outcome,
            self.behaviour,
            sorted(str(module) for module in self.modules if _is_library_module(module)),
            (self._states, after) if outcome.has_drawn else None,
            [
                ShownWarning(
                    str(w.message), w.category.__module__, w.category.__name__, w.filename, w.lineno
                )
                for w in self._warnings
            ],
            lacks_gradients=bool(paths) and not may_differentiate,
        )

    def _show_warnings(self) -> None:
        for each in self._warnings:
            warnings.showwarning(each.message, each.category, each.filename, each.lineno)


@contextmanager
def _recording_warnings() -> Iterator[list[warnings.WarningMessage]]:
    """Record warnings in place of showing them, and keep the filters that are set meanwhile."""
    filters: Any = warnings.filters
    with warnings.catch_warnings(record=True) as recorded:
        try:
            yield recorded
        finally:
            filters[:] = warnings.filters


def store_note(note: CallNote, store: Store) -> CallNote:
    """Move a note's tensors into the store, so that it can go to the other process. Return it."""
    note.before = {p: v.stored(None) if isinstance(v, Array) else v for p, v in note.before.items()}
    note.outcome = note.outcome.stored(store)
    return note


def _is_library_module(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] not in NOT_A_LIBRARY
