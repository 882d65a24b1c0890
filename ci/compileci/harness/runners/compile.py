"""The runner of the kind `compile`."""

from __future__ import annotations

import types
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch._inductor.config

from compileci.harness.runners import dynamo_hooks
from compileci.harness.runners.base import CopyInputs, Function, Runner, ScriptHeader, ScriptTarget
from compileci.harness.spec import NotCompiled
from compileci.protocol.config import SHAPES, CompileConfig

if hasattr(torch._dynamo.config, "recompile_limit"):
    _LIMIT, _FAILS_AT_THE_LIMIT = "recompile_limit", "fail_on_recompile_limit_hit"
else:  # torch 2.6
    _LIMIT, _FAILS_AT_THE_LIMIT = "cache_size_limit", "fail_on_cache_limit_hit"
NO_RECOMPILE_LIMIT = {_LIMIT: 10_000, f"accumulated_{_LIMIT}": 10_000}


def compile_arguments(config: CompileConfig) -> dict[str, Any]:
    """Return the arguments for torch.compile, here and in a reproducer's script."""
    arguments = {"backend": config.backend, "dynamic": SHAPES[config.shapes]}
    if config.fullgraph:
        arguments["fullgraph"] = True
    if config.mode:
        arguments["mode"] = config.mode
    if config.backend_options:
        arguments["options"] = config.options_of_backend
    return arguments


class CompileRunner(Runner):
    """Calls torch.compile once, and uses its result for all calls."""

    _compiled: Function | None = None
    _was_traced = False

    @contextmanager
    def settings(self) -> Iterator[None]:
        with (
            super().settings(),
            torch._dynamo.config.patch(
                {
                    "suppress_errors": False,
                    _FAILS_AT_THE_LIMIT: True,
                    "use_numpy_random_stream": True,
                }
            ),
            torch._inductor.config.patch(fallback_random=True),
            self.activity.keys.in_a_runner() if self.activity.keys else nullcontext(),
        ):
            yield

    def prepare(self, copy_inputs: CopyInputs) -> Function:
        if self._compiled is None:
            function = _with_own_code(self.function)
            self._compiled = torch.compile(function, **compile_arguments(self.config))
        if self.config.uses_cuda_graphs("cuda") and torch.cuda.is_initialized():
            torch.compiler.cudagraph_mark_step_begin()  # or it would wait for a backward
        return self._compiled

    @contextmanager
    def assert_compiled(self, copy_inputs: CopyInputs) -> Iterator[None]:
        runs_before = self.activity.graph_runs
        yield
        ran = self.activity.graph_runs > runs_before
        self._was_traced = self._was_traced or ran or dynamo_hooks.has_traced_any_frame()
        if not self._was_traced:
            raise NotCompiled(f"dynamo never traced {self.name}; is compiling turned off?")
        inputs = None if ran else copy_inputs()
        if inputs and dynamo_hooks.runs_operators(lambda: inputs.given_to(self.function)):
            raise NotCompiled(f"{self.name} runs tensor operators, but no compiled graph ran")

    @classmethod
    def script_lines(cls, target: ScriptTarget) -> list[str]:
        given = {key: repr(value) for key, value in compile_arguments(target.config).items()}
        given["backend"] = backend_expression(target.config, target.header)
        options = ", ".join(f"{key}={value}" for key, value in given.items())
        return [f"compiled = torch.compile({target.function}, {options})"]


def _with_own_code(function: Function) -> Function:
    """Return a copy of a function with a code object of its own, where that is safe.

    Dynamo's cache hangs on the code object, and a test may compile the function itself too.
    """
    if not isinstance(function, types.FunctionType) or function.__dict__:
        return function
    if function.__globals__.get("__name__", "").partition(".")[0] == "torch":
        return function  # dynamo knows torch's own functions by identity
    copy = types.FunctionType(
        function.__code__.replace(),
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def backend_expression(config: CompileConfig, header: ScriptHeader) -> str:
    """Return how a script names the backend. A project's own is given as the function itself."""
    backend = torch._dynamo.lookup_backend(config.backend)
    is_torchs = str(getattr(backend, "__module__", "")).startswith("torch.")
    if isinstance(config.backend, str) and is_torchs and not _holds_other_code(backend):
        return f'"{config.backend}"'
    return header.expression_for(backend)


def _holds_other_code(backend: object) -> bool:
    """Return whether torch's backend wraps another's, as `aot_autograd(fw_compiler=mine)` does."""
    parts = getattr(backend, "kwargs", {}).values()
    return any(not getattr(part, "__module__", "torch").startswith("torch") for part in parts)
