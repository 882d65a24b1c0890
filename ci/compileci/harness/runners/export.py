"""The runners of the kind `export`."""

from __future__ import annotations

import io

import torch

from compileci.harness.runners.base import Fresh, Function, Runner
from compileci.harness.runners.examples import FlatCall, example_inputs
from compileci.harness.tensors import Inputs


class Exported(Runner):
    """torch.export for each call's own sizes, saved and loaded again."""

    label = "static shapes"

    def ready(self, fresh: Fresh) -> Function:
        return self._exported(example_inputs(self.function, fresh), fresh, dynamic=False)

    def _exported(self, example: Inputs, fresh: Fresh, *, dynamic: bool) -> Function:
        flat = FlatCall(self.function, example, fresh)
        tensors = tuple(tensor.detach() for tensor in example.tensors)
        shapes = (tuple([torch.export.Dim.AUTO] * t.ndim for t in tensors),) if dynamic else None
        program = torch.export.export(flat, tensors, dynamic_shapes=shapes, strict=False)
        saved = io.BytesIO()
        torch.export.save(program, saved)
        loaded = torch.export.load(io.BytesIO(saved.getvalue()))
        self.activity.add_graph(lambda: loaded.graph_module.print_readable(print_output=False))
        return flat.around(loaded.module())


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


def _kinds(inputs: Inputs) -> list[object]:
    return [(tensor.dtype, tensor.ndim) for tensor in inputs.tensors]
