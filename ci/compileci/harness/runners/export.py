"""The runners of the kinds `export` and `aoti`."""

from __future__ import annotations

import functools
import io
from typing import Any

import torch

from compileci.harness.runners.base import CopyInputs, Function, ScriptTarget
from compileci.harness.runners.graph_runner import FlatCall, GraphRunner, example_inputs
from compileci.harness.values.copying import Inputs
from compileci.harness.values.walking import tensors_in


class ExportRunner(GraphRunner):
    """Exports the function for each call's own sizes, and saves and loads the program."""

    label = "static shapes"
    #: A script's statements that do what `deploy` does, from `program` to `graph`.
    deploy_lines: tuple[str, ...] = ("graph = program.module()",)

    @property
    def eager_function(self) -> Function:
        return functools.partial(_with_replaced_buffers, self.function)

    def prepare(self, copy_inputs: CopyInputs) -> Function:
        return self._export(example_inputs(self.function, copy_inputs), copy_inputs, dynamic=False)

    def prepare_to_raise(self, copy_inputs: CopyInputs) -> Function:
        inputs = copy_inputs()
        flat = FlatCall(self.function, inputs, None)
        tensors = tuple(tensor.detach() for tensor in inputs.tensors)
        program = _as_module(torch.export.export(flat, tensors, strict=False))
        return lambda *args, **kwargs: program(*tensors_in((args, kwargs)))

    def _export(self, example: Inputs, copy_inputs: CopyInputs, *, dynamic: bool) -> Function:
        flat = FlatCall(self.eager_function, example, copy_inputs)
        tensors = tuple(tensor.detach() for tensor in example.tensors)
        shapes = (tuple([torch.export.Dim.AUTO] * t.ndim for t in tensors),) if dynamic else None
        program = torch.export.export(flat, tensors, dynamic_shapes=shapes, strict=False)
        flat.take_traced_constants()
        return flat.unflatten(self.deploy(program))

    def deploy(self, program: torch.export.ExportedProgram) -> Function:
        """Return what a user of the program would call in the end."""
        saved = io.BytesIO()
        torch.export.save(program, saved)
        loaded = torch.export.load(io.BytesIO(saved.getvalue()))
        self.activity.add_program(loaded)
        return _as_module(loaded)

    @classmethod
    def graph_lines(cls, target: ScriptTarget, module: str, *, is_variadic: bool) -> list[str]:
        return [f"program = torch.export.export({module}, example)", *cls.deploy_lines]


class DecomposedExportRunner(ExportRunner):
    """Decomposes the program into the core operators, as backends for other devices take it."""

    label = "after run_decompositions"
    deploy_lines = ("graph = program.run_decompositions().module()",)
    # Such backends only infer. This program's backward fails for a batch norm in training, for one.
    has_gradients = False

    def deploy(self, program: torch.export.ExportedProgram) -> Function:
        decomposed = program.run_decompositions()
        self.activity.add_program(decomposed)
        return _as_module(decomposed)


class AotiRunner(ExportRunner):
    """Compiles the program into a package with AOTInductor, and loads that."""

    label = ""
    deploy_lines = (
        "package = torch._inductor.aoti_compile_and_package(program)",
        "graph = torch._inductor.aoti_load_package(package)",
    )

    def prepare(self, copy_inputs: CopyInputs) -> Function:
        with torch.no_grad():
            return super().prepare(copy_inputs)

    def deploy(self, program: torch.export.ExportedProgram) -> Function:
        self.activity.add_program(program)
        package = io.BytesIO()
        torch._inductor.aoti_compile_and_package(
            program, package_path=package, inductor_configs={"fallback_random": True}
        )
        package.seek(0)
        loaded: Function = torch._inductor.aoti_load_package(package)
        return loaded


class DynamicExportRunner(ExportRunner):
    """Exports with the tensors of the previous call, so that the program meets other sizes."""

    label = "dynamic shapes"
    _previous: CopyInputs | None = None

    def prepare(self, copy_inputs: CopyInputs) -> Function:
        previous, self._previous = self._previous, copy_inputs
        if previous and _dtypes_and_ranks(previous()) == _dtypes_and_ranks(copy_inputs()):
            example = example_inputs(self.function, copy_inputs, previous().tensors)
            function = self._export(example, copy_inputs, dynamic=True)
            try:
                copy_inputs().given_to(function)
            except (AssertionError, RuntimeError) as error:
                # A program may be valid for only some sizes, if it says so.
                if not str(error).startswith(("Guard failed", "Expected input at")):
                    raise
            else:
                return function
        return self._export(example_inputs(self.function, copy_inputs), copy_inputs, dynamic=True)

    @classmethod
    def graph_lines(cls, target: ScriptTarget, module: str, *, is_variadic: bool) -> list[str]:
        shapes = "(shapes,)" if is_variadic else "shapes"
        return [
            "shapes = tuple([torch.export.Dim.AUTO] * each.ndim for each in example)",
            f"program = torch.export.export({module}, example, dynamic_shapes={shapes})",
            *cls.deploy_lines,
        ]


def _as_module(program: torch.export.ExportedProgram) -> Function:
    # torch 2.9 writes broken guards for `forward(*tensors)`. Without them it checks only sizes.
    options = {"check_guards": False} if torch.__version__.startswith("2.9.") else {}
    module: Function = program.module(**options)
    return module


def _dtypes_and_ranks(inputs: Inputs) -> list[object]:
    return [(tensor.dtype, tensor.ndim) for tensor in inputs.tensors]


def _with_replaced_buffers(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Make a call. If it puts new tensors in place of a module's buffers, return those too.

    A program of that module would keep them, where a function of tensors cannot.
    """
    modules = [each for each in args if isinstance(each, torch.nn.Module)]
    before = [dict(each.named_buffers()) for each in modules]
    result = function(*args, **kwargs)
    replaced = {
        name: buffer
        for module, had in zip(modules, before, strict=True)
        for name, buffer in module.named_buffers()
        if had.get(name, buffer) is not buffer
    }
    return {"result": result, "buffers": replaced} if replaced else result
