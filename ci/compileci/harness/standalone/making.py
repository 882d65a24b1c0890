"""The lines of a script that compile, trace or export a function as its runner does."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass

import torch

from compileci.harness.runners.compile import compile_arguments
from compileci.harness.runners.torchscript import WARM_UP_CALLS
from compileci.harness.standalone.source import Source
from compileci.protocol.config import CompileConfig
from compileci.protocol.requests import DECOMPOSED, DYNAMIC

_FROM_TENSORS = """\
def compiled(*args, **kwargs):
    given, spec = tree_flatten((args, kwargs))
    places = [place for place, each in enumerate(given) if isinstance(each, torch.Tensor)]

    class Model(torch.nn.Module):
        def forward(self, *tensors):
            filled = dict(enumerate(given)) | dict(zip(places, tensors))
            args, kwargs = tree_unflatten(list(filled.values()), spec)
            return {function}(*args, **kwargs)

    module = Model()
    module.parts = torch.nn.ModuleList(each for each in given if isinstance(each, torch.nn.Module))
    example = tuple(given[place].detach().clone() for place in places)
{graph}
    return graph(*(given[place] for place in places))"""


def backend_of(config: CompileConfig, source: Source) -> str:
    """A project's own is given as itself, so that nothing needs to register it."""
    backend = torch._dynamo.lookup_backend(config.backend)
    is_torchs = str(getattr(backend, "__module__", "")).startswith("torch.")
    if isinstance(config.backend, str) and is_torchs and not _holds_other_code(backend):
        return f'"{config.backend}"'
    return source.name_of(backend)


def _holds_other_code(backend: object) -> bool:
    """As `aot_autograd(fw_compiler=mine)` does."""
    parts = getattr(backend, "kwargs", {}).values()
    return any(not getattr(part, "__module__", "torch").startswith("torch") for part in parts)


@dataclass(frozen=True)
class Making:
    """For one function."""

    config: CompileConfig
    #: The `label` of the runner.
    runner: str
    #: The expression for the function.
    function: str
    source: Source

    def for_one_tensor(self, rest: str) -> tuple[list[str], list[str]]:
        """For `compiled(x, REST)`: the lines before the loop over the calls, and those inside."""
        kind = self.config.kind
        if kind == "compile":
            return [self._compile()], []
        warm_up = [f"for _ in range({WARM_UP_CALLS}):", f"    compiled(x.clone(), {rest})"]
        if kind == "script":
            return [*self._fuser(), f"compiled = torch.jit.script({self.function})"], warm_up
        lines = [
            "module = torch.nn.Module()",
            f"module.forward = lambda x: {self.function}(x, {rest})",
            "example = (x.detach().clone(),)",
            *self._graph("module.forward" if kind == "trace" else "module", nested=False),
            "compiled = lambda x, *_, **__: graph(x)",
        ]
        return self._fuser(), lines

    def for_any_call(self, *, is_a_module: bool) -> str:
        """Statements that define `compiled`."""
        if self.config.kind == "compile":
            return self._compile()
        if self.config.kind == "script":
            scripted = "args[0]" if is_a_module else self.function
            call = f"scripted({'*args[1:]' if is_a_module else '*args'}, **kwargs)"
            lines = [
                "def compiled(*args, **kwargs):",
                f"    scripted = torch.jit.script({scripted})",
                f"    return [{call} for _ in range({WARM_UP_CALLS + 1})][-1]",
            ]
            return "\n".join([*self._fuser(), *lines])
        self.source.imports("from torch.utils._pytree import tree_flatten, tree_unflatten")
        graph = textwrap.indent("\n".join(self._graph("module", nested=True)), "    ")
        return "\n".join(
            [*self._fuser(), _FROM_TENSORS.format(function=self.function, graph=graph)]
        )

    def _compile(self) -> str:
        given = {key: repr(value) for key, value in compile_arguments(self.config).items()}
        given["backend"] = backend_of(self.config, self.source)
        options = ", ".join(f"{key}={value}" for key, value in given.items())
        return f"compiled = torch.compile({self.function}, {options})"

    def _fuser(self) -> list[str]:
        return [] if self.config.fuser else ["torch._C._jit_set_texpr_fuser_enabled(False)"]

    def _graph(self, module: str, *, nested: bool) -> list[str]:
        """From the module and `example` to `graph`. `nested` says that it takes `*tensors`."""
        if self.config.kind == "trace":
            return [
                f"graph = torch.jit.trace({module}, example, check_trace=False)",
                f"for _ in range({WARM_UP_CALLS}):",
                "    graph(*(each.clone() for each in example))",
            ]
        lines, options = [], ""
        if self.runner == DYNAMIC:
            lines = ["shapes = tuple([torch.export.Dim.AUTO] * each.ndim for each in example)"]
            options = f", dynamic_shapes={'(shapes,)' if nested else 'shapes'}"
        lines.append(f"program = torch.export.export({module}, example{options})")
        if self.config.kind == "aoti":
            package = "package = torch._inductor.aoti_compile_and_package(program)"
            return [*lines, package, "graph = torch._inductor.aoti_load_package(package)"]
        decomposed = ".run_decompositions()" if self.runner == DECOMPOSED else ""
        return [*lines, f"graph = program{decomposed}.module()"]
