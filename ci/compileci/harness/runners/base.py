"""What every runner does: it turns a function into the one that runs under a config."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from compileci.harness.runners import logs
from compileci.harness.runners.dynamo_hooks import Activity
from compileci.harness.runtime import isolation
from compileci.harness.values.tensors import Inputs
from compileci.protocol.config import CompileConfig

Function = Callable[..., Any]
#: Makes a new copy of one call's arguments each time.
Fresh = Callable[[], Inputs]


class NotApplicable(Exception):
    """The config cannot express this call, so there is nothing to check."""


def call_module(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    """A module is checked as the first argument of this, so that each side has its own copy."""
    return module(*args, **kwargs)


@contextmanager
def modes_of(config: CompileConfig, device: str) -> Iterator[None]:
    """What a config puts around each call, eager or compiled. Backward runs outside it."""
    with ExitStack() as stack:
        if config.autocast:
            stack.enter_context(torch.autocast(device, getattr(torch, config.autocast)))
        if config.is_for_inference:
            stack.enter_context(torch.no_grad())
        yield


def in_modes_of(config: CompileConfig, device: str, function: Function) -> Function:
    """The function with those around it."""
    if not config.has_own_modes:
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        with modes_of(config, device):
            return function(*args, **kwargs)

    return call


class Runner:
    """One function under one config. What it has compiled lasts from call to call.

    This base runs it eagerly, which only `compileci blame` asks for.
    """

    #: Tells apart the runners of a config that has several.
    label = ""
    has_gradients = True

    def __init__(
        self, function: Function, name: str, config: CompileConfig, activity: Activity
    ) -> None:
        self.function = function
        self.name = name
        self.config = config
        self.activity = activity

    @contextmanager
    def settings(self) -> Iterator[None]:
        """What must be in force while it is used."""
        with isolation.quietly(), logs.uncaptured():
            yield

    def ready(self, fresh: Fresh) -> Function:
        """The function to call in place of the eager one, with arguments like `fresh`'s."""
        return self.function

    @contextmanager
    def assert_compiled(self, fresh: Fresh) -> Iterator[None]:
        """Raise NotCompiled if the call inside ran as plain Python."""
        yield
