"""The runners of the kinds `export` and `aoti`."""

from __future__ import annotations

import io

import torch

from compileci.harness.runners.base import Fresh, Function, ScriptTarget
from compileci.harness.runners.examples import FlatCall, GraphRunner, example_inputs
from compileci.harness.values.copying import Inputs


class Exported(GraphRunner):
    """torch.export for each call's own sizes, saved and loaded again."""

    label = "static shapes"
    #: A script's statements that do what `shipped` does, from `program` to `graph`.
    shipping_lines: tuple[str, ...] = ("graph = program.module()",)

    def ready(self, fresh: Fresh) -> Function:
        return self._exported(example_inputs(self.function, fresh), fresh, dynamic=False)

    def _exported(self, example: Inputs, fresh: Fresh, *, dynamic: bool) -> Function:
        flat = FlatCall(self.function, example, fresh)
        tensors = tuple(tensor.detach() for tensor in example.tensors)
        shapes = (tuple([torch.export.Dim.AUTO] * t.ndim for t in tensors),) if dynamic else None
        program = torch.export.export(flat, tensors, dynamic_shapes=shapes, strict=False)
        return flat.around(self.shipped(program))

    def shipped(self, program: torch.export.ExportedProgram) -> Function:
        """What a user of the program calls in the end."""
        saved = io.BytesIO()
        torch.export.save(program, saved)
        loaded = torch.export.load(io.BytesIO(saved.getvalue()))
        self.activity.add_program(loaded)
        module: Function = loaded.module()
        return module

    @classmethod
    def graph_lines(cls, target: ScriptTarget, module: str, *, is_variadic: bool) -> list[str]:
        return [f"program = torch.export.export({module}, example)", *cls.shipping_lines]


class Decomposed(Exported):
    """In the core operators, as backends for other devices take it."""

    label = "after run_decompositions"
    shipping_lines = ("graph = program.run_decompositions().module()",)
    # Those backends only infer. Its backward fails for a batch norm in training, for one.
    has_gradients = False

    def shipped(self, program: torch.export.ExportedProgram) -> Function:
        decomposed = program.run_decompositions()
        self.activity.add_program(decomposed)
        module: Function = decomposed.module()
        return module


class Packaged(Exported):
    """AOTInductor: the program is compiled into a package, which is then loaded."""

    label = ""
    shipping_lines = (
        "package = torch._inductor.aoti_compile_and_package(program)",
        "graph = torch._inductor.aoti_load_package(package)",
    )

    def ready(self, fresh: Fresh) -> Function:
        with torch.no_grad():
            return super().ready(fresh)

    def shipped(self, program: torch.export.ExportedProgram) -> Function:
        self.activity.add_program(program)
        package = io.BytesIO()
        torch._inductor.aoti_compile_and_package(
            program, package_path=package, inductor_configs={"fallback_random": True}
        )
        package.seek(0)
        loaded: Function = torch._inductor.aoti_load_package(package)
        return loaded


class DynamicallyExported(Exported):
    """Exported with the tensors of the call before, so that the program meets other sizes."""

    label = "dynamic shapes"
    _before: Fresh | None = None

    def ready(self, fresh: Fresh) -> Function:
        before, self._before = self._before, fresh
        if before and _kinds(before()) == _kinds(fresh()):
            example = example_inputs(self.function, fresh, before().tensors)
            function = self._exported(example, fresh, dynamic=True)
            try:
                fresh().given_to(function)
            except (AssertionError, RuntimeError) as error:
                # A program may be valid for only some sizes, if it says so.
                if not str(error).startswith(("Guard failed", "Expected input at")):
                    raise
            else:
                return function
        return self._exported(example_inputs(self.function, fresh), fresh, dynamic=True)

    @classmethod
    def graph_lines(cls, target: ScriptTarget, module: str, *, is_variadic: bool) -> list[str]:
        shapes = "(shapes,)" if is_variadic else "shapes"
        return [
            "shapes = tuple([torch.export.Dim.AUTO] * each.ndim for each in example)",
            f"program = torch.export.export({module}, example, dynamic_shapes={shapes})",
            *cls.shipping_lines,
        ]


def _kinds(inputs: Inputs) -> list[object]:
    return [(tensor.dtype, tensor.ndim) for tensor in inputs.tensors]
