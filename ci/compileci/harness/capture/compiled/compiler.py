"""What one test group has compiled. Its cases share it, as some faults need a second call."""

from __future__ import annotations

import inspect
import types
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch._functorch.config

from compileci.harness.capture.subjects import autograd_functions
from compileci.harness.capture.subjects.index import Subject, is_compiled_by_its_library
from compileci.harness.runners import runners_of
from compileci.harness.runners.base import Function, Runner, call_module
from compileci.harness.runners.compile import NO_LIMIT
from compileci.harness.runners.dynamo_hooks import Activity
from compileci.harness.runtime import isolation
from compileci.harness.runtime.mocks import RealBuiltins
from compileci.harness.spec import Call
from compileci.harness.values.objects import is_a
from compileci.protocol.config import CompileConfig


class Compiler:
    """It begins with nothing compiled. Close it after the group's last test."""

    def __init__(
        self,
        config: CompileConfig,
        activity: Activity,
        real_builtins: RealBuiltins,
        *,
        retains: bool,
    ) -> None:
        """With `retains`, backward can run through a graph more than once."""
        self.config = config
        self.activity = activity
        self.real_builtins = real_builtins
        self.retains = retains
        #: The runners of which dynamo has looked at a frame.
        self.traced: set[Runner] = set()
        self._runners: dict[object, list[Runner]] = {}
        self._stack = ExitStack()
        isolation.begin_fresh_compiler()
        # A graph that the test compiles itself may be the one that runs for us later.
        self._stack.enter_context(activity.watching())
        if retains:
            self._stack.enter_context(torch._functorch.config.patch(donated_buffer=False))

    def close(self) -> None:
        """Undo its settings."""
        self._stack.close()

    def runners(
        self, subject: Subject, function: types.FunctionType, call: Call, *, raises: bool = False
    ) -> list[Runner]:
        """Calls that raise have their own, since dynamo gives up on a frame after an error."""
        arguments = [*call.args, *call.kwargs.values()]
        shows_a_tensor = any(is_a(value, (torch.Tensor, torch.nn.Module)) for value in arguments)
        key = subject, function, shows_a_tensor, raises
        if key not in self._runners:
            target = as_users_call_it(function)
            # Dynamo passes over a frame with no sign of torch, and over its own wrappers.
            is_passed_over = not shows_a_tensor or vars(target).get("_torchdynamo_disable")
            if is_passed_over and self.config.traits.uses_dynamo:
                target = _from_a_frame_with_torch(target)
            self._runners[key] = runners_of(target, subject.name, self.config, self.activity)
        return self._runners[key]

    @contextmanager
    def settings(self, runner: Runner) -> Iterator[None]:
        """Around each use of a runner."""
        # The budget bounds the compiles. A helper after a graph break may need several a call.
        with runner.settings(), torch._dynamo.config.patch(NO_LIMIT):
            before, self.activity.around_backend = (
                self.activity.around_backend,
                self.real_builtins.real,
            )
            try:
                yield
            finally:
                self.activity.around_backend = before


def as_users_call_it(function: types.FunctionType) -> Function:
    """The function to compile. It takes the same arguments."""
    if function is torch.nn.Module.__call__:
        return call_module
    if autograd_functions.is_ours(function):
        return _apply
    plain: Function = inspect.unwrap(function, stop=lambda f: not is_compiled_by_its_library(f))
    return plain


def _apply(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    return kind.apply(*args, **kwargs)


def _from_a_frame_with_torch(function: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        _ = torch
        return function(*args, **kwargs)

    return call
