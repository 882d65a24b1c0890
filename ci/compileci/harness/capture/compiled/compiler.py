"""Hold what a test group has compiled. Its cases share that, as some faults need a second call."""

from __future__ import annotations

import types
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch._functorch.config

from compileci.harness.capture.subjects.index import (
    Subject,
    function_to_compile,
)
from compileci.harness.checks.graph_counter import GraphCounter
from compileci.harness.checks.repeats import KnownCounters
from compileci.harness.runners import make_runners
from compileci.harness.runners.base import Function, Runner
from compileci.harness.runners.compile import NO_RECOMPILE_LIMIT
from compileci.harness.runners.dynamo_hooks import CompilerActivity
from compileci.harness.runtime import isolation
from compileci.harness.runtime.mocks import RealBuiltins
from compileci.harness.spec import Call
from compileci.harness.values.objects import is_a
from compileci.protocol.config import CompileConfig


class GroupCompiler:
    """The runners of one test group. It starts with nothing compiled; close it after the group."""

    def __init__(
        self,
        config: CompileConfig,
        activity: CompilerActivity,
        real_builtins: RealBuiltins,
        *,
        group: str,
        retains: bool,
    ) -> None:
        """Reset the compiler. With `retains`, backward can run through a graph more than once."""
        self.config = config
        self.activity = activity
        self.real_builtins = real_builtins
        self.retains = retains
        #: The runners for which dynamo has looked at a frame.
        self.traced: set[Runner] = set()
        self.counter = GraphCounter(activity, group)
        #: The subjects whose calls have been repeated, each with what that has shown.
        self.repeated: dict[Subject, KnownCounters] = {}
        self._runners: dict[object, list[Runner]] = {}
        self._stack = ExitStack()
        isolation.begin_fresh_compiler()
        # A graph that the test compiles itself may be the one that runs for us later.
        self._stack.enter_context(activity.watching())
        if retains:
            self._stack.enter_context(torch._functorch.config.patch(donated_buffer=False))

    def close(self) -> None:
        """Undo the group's settings."""
        self._stack.close()

    def runners(
        self, subject: Subject, function: types.FunctionType, call: Call, *, raises: bool = False
    ) -> list[Runner]:
        """Return the runners for a call, which are made at the first call of its sort.

        Calls that raise have their own, since dynamo gives up on a frame after an error.
        """
        arguments = [*call.args, *call.kwargs.values()]
        shows_a_tensor = any(is_a(value, (torch.Tensor, torch.nn.Module)) for value in arguments)
        key = subject, function, shows_a_tensor, raises
        if key not in self._runners:
            target = function_to_compile(function)
            # Dynamo passes over a frame with no sign of torch, and over its own wrappers.
            is_passed_over = not shows_a_tensor or vars(target).get("_torchdynamo_disable")
            if is_passed_over and self.config.traits.uses_dynamo:
                target = _wrap_in_frame_with_torch(target)
            self._runners[key] = make_runners(target, subject.name, self.config, self.activity)
        return self._runners[key]

    @contextmanager
    def settings(self, runner: Runner) -> Iterator[None]:
        """Put a runner's settings in force, with no recompile limit and no mocks in the backend."""
        # The budget bounds the compiles. A helper after a graph break may need several a call.
        with runner.settings(), torch._dynamo.config.patch(NO_RECOMPILE_LIMIT):
            before, self.activity.around_backend = (
                self.activity.around_backend,
                self.real_builtins.real,
            )
            try:
                yield
            finally:
                self.activity.around_backend = before


def _wrap_in_frame_with_torch(function: Function) -> Function:
    """Wrap a function in one that names torch, so that dynamo does not skip its frame."""

    def call(*args: Any, **kwargs: Any) -> Any:
        _ = torch
        return function(*args, **kwargs)

    return call
