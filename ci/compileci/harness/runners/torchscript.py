"""The runners of the kinds `script` and `trace`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch

from compileci.harness.runners.base import CopyInputs, Function, Runner, ScriptTarget, call_module
from compileci.harness.runners.graph_runner import FlatCall, GraphRunner, example_inputs
from compileci.harness.spec import NotCompiled
from compileci.harness.values.copying import Inputs

#: TorchScript's executor profiles the first calls, and optimises only after them.
WARM_UP_CALLS = 3


class TorchScriptError(RuntimeError):
    """TorchScript could not compile or run a function."""


class TorchScriptRunner(Runner):
    """The base of the runners that script and trace."""

    @contextmanager
    def settings(self) -> Iterator[None]:
        if not hasattr(torch.jit, self.config.kind):
            raise NotCompiled(f"torch {torch.__version__} has no torch.jit.{self.config.kind}")
        # Turning the fuser on by name would also force it where torch has no code generator.
        with super().settings(), nullcontext() if self.config.fuser else torch.jit.fuser("none"):
            yield

    def prepare(self, copy_inputs: CopyInputs) -> Function:
        try:
            function = self.build(copy_inputs)[1]
            for _ in range(WARM_UP_CALLS):
                copy_inputs().given_to(function)
        except (RuntimeError, torch.jit.Error) as error:
            if "<--- HERE" not in str(error):
                raise
            # Its message is mostly source code. The traceback still shows all of it.
            first, *_, last = str(error).strip().splitlines()
            gist = last if first.startswith("The following operation failed") else first
            raise TorchScriptError(gist.rstrip(":"))  # noqa: B904 - a cause would count as another error
        return function

    @staticmethod
    def planted_fault(x: torch.Tensor, error: torch.Tensor) -> torch.Tensor:
        return x + error if torch.jit.is_scripting() or torch.jit.is_tracing() else x + 0

    def build(self, copy_inputs: CopyInputs) -> tuple[Any, Function]:
        """Return TorchScript's own object, and a function with the eager one's arguments."""
        raise NotImplementedError

    def _count_graph(self, built: Any) -> Any:
        """Count the graph of TorchScript's object and return the object, or raise NotCompiled."""
        if not isinstance(built, (torch.jit.ScriptFunction, torch.jit.ScriptModule)):
            raise NotCompiled(f"TorchScript left {self.name} as it was; is PYTORCH_JIT set to 0?")
        graph = built.inlined_graph
        self.activity.add_graph(lambda: graph, sum(1 for _ in graph.nodes()))
        return built


class JitScriptRunner(TorchScriptRunner):
    """Compiles with torch.jit.script: a function once, and a module for each copy."""

    _scripted: Any = None

    def build(self, copy_inputs: CopyInputs) -> tuple[Any, Function]:
        inputs = copy_inputs()
        if self.function is call_module or self.function is _forward_of(inputs):
            # Scripting shares a module's tensors, and a type's code is compiled only once.
            return self._count_graph(torch.jit.script(inputs.args[0])), (
                lambda module, /, *args, **kwargs: torch.jit.script(module)(*args, **kwargs)
            )
        if self._scripted is None:
            self._scripted = self._count_graph(torch.jit.script(self.function))
            # torch keeps a scripted function, with the profiles of an earlier test's calls.
            with suppress(RuntimeError):  # it has never run
                self._scripted._debug_flush_compilation_cache()
        return self._scripted, self._scripted

    def comparable(self, result: Any) -> Any:
        """Turn lists and named tuples into tuples.

        TorchScript's types have no tuple of varying length, and drop the names of torch's own.
        """
        return tuple(map(self.comparable, result)) if isinstance(result, (list, tuple)) else result

    @classmethod
    def script_lines(cls, target: ScriptTarget) -> list[str]:
        scripted, rest = (
            ("args[0]", "args[1:]") if target.is_a_module else (target.function, "args")
        )
        return [
            *_fuser_lines(target),
            "def compiled(*args, **kwargs):",
            f"    scripted = torch.jit.script({scripted})",
            f"    return [scripted(*{rest}, **kwargs) for _ in range({WARM_UP_CALLS + 1})][-1]",
        ]

    @classmethod
    def short_script_lines(cls, target: ScriptTarget, rest: str) -> tuple[list[str], list[str]]:
        warm_up = [f"for _ in range({WARM_UP_CALLS}):", f"    compiled(x.clone(), {rest})"]
        return [*_fuser_lines(target), f"compiled = torch.jit.script({target.function})"], warm_up


def _fuser_lines(target: ScriptTarget) -> list[str]:
    return [] if target.config.fuser else ["torch._C._jit_set_texpr_fuser_enabled(False)"]


def _forward_of(inputs: Inputs) -> object:
    first = next(iter(inputs.args), None)
    return type(first).forward if isinstance(first, torch.nn.Module) else None


class JitTraceRunner(TorchScriptRunner, GraphRunner):
    """Compiles with torch.jit.trace, anew for each call, as a trace fixes sizes and scalars."""

    script_module = "module.forward"

    def build(self, copy_inputs: CopyInputs) -> tuple[Any, Function]:
        example = example_inputs(self.function, copy_inputs)
        flat = FlatCall(self.function, example, copy_inputs)
        traced = self._count_graph(torch.jit.trace(flat, tuple(example.tensors), check_trace=False))
        return traced, flat.unflatten(traced)

    @classmethod
    def graph_lines(cls, target: ScriptTarget, module: str, *, is_variadic: bool) -> list[str]:
        return [
            *_fuser_lines(target),
            f"graph = torch.jit.trace({module}, example, check_trace=False)",
            f"for _ in range({WARM_UP_CALLS}):",
            "    graph(*(each.clone() for each in example))",
        ]
