"""The runner of the kind `onnx`: `torch.onnx.export`, and then ONNX Runtime on the CPU."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest import mock

import torch
from torch.onnx._internal.exporter._registration import ONNXRegistry
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from compileci.harness.runners import onnx_errors
from compileci.harness.runners.base import (
    CopyInputs,
    Crossing,
    DynamicGraph,
    Function,
    ScriptTarget,
)
from compileci.harness.runners.graph_runner import FlatCall, GraphRunner, example_inputs
from compileci.harness.runners.onnx_errors import DoesNotExport
from compileci.harness.runners.size_conditions import SizeConditions
from compileci.harness.spec import Call
from compileci.harness.values.copying import Inputs
from compileci.harness.values.replacing import given_tensors, replace_tensors
from compileci.harness.values.resizing import shapes_of
from compileci.protocol.config import CompileConfig

# From its import on, ONNX Runtime reports to its makers, and keeps an id in the home folder.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

#: Building torch's table of translations is two thirds of a small export.
_cached_registry = functools.cache(ONNXRegistry.from_torchlib)
_RANDOM_OPERATORS = ("Random", "Bernoulli", "Multinomial", "Dropout")
_AT_OTHER_SIZES = """\
def resized(tensor, shape):
    for axis, size in enumerate(shape):
        tensor = tensor.index_select(axis, torch.arange(size) % tensor.shape[axis])
    return tensor
try:
    other = [resized(*each) for each in zip(example, {shapes}, strict=True)]
    wanted = {module}(*(each.clone() for each in other))
except Exception:
    pass  # eager does not take these shapes either
else:
    torch.testing.assert_close(graph(*other), wanted, rtol=1e-3, atol=1e-3, equal_nan=True)"""


class OnnxRunner(GraphRunner):
    """Exports each call as a model, which holds the weights of the call's modules."""

    has_gradients = False
    only_returns = True

    def prepare(self, copy_inputs: CopyInputs) -> Function:
        function, program = self._make_function(copy_inputs)
        if self.config.shapes == "dynamic":
            own = SizeConditions(program, shapes_of(copy_inputs().call))
            self.dynamic_graph = DynamicGraph(
                function,
                lambda call: self._list_crossings(call) if call else own.list_crossings(),
                lambda copy: self._make_function(copy, counts=False)[0],
            )
        return function

    def _make_function(
        self, copy_inputs: CopyInputs, *, counts: bool = True
    ) -> tuple[Function, Any]:
        """Export a call. Return a model with the function's own signature, and the trace."""
        example = example_inputs(self.function, copy_inputs, keeps_weights=True)
        model = _Model(self.function, example, copy_inputs)
        graph, program = self._export(model, example, counts=counts)
        model.take_traced_constants()
        return model.unflatten(graph), program

    def _list_crossings(self, call: Call) -> Iterator[Crossing]:
        """Trace another call, only for its conditions. One that cannot be traced has none."""
        inputs = Inputs(call)
        tensors = _plain_inputs(inputs)
        with suppress(Exception):
            model, shapes = _Model(self.function, inputs, None), _dynamic_shapes(tensors)
            program = torch.export.export(model, tensors, dynamic_shapes=shapes, strict=False)
            yield from SizeConditions(program, shapes_of(call)).list_crossings()

    def prepare_to_raise(self, copy_inputs: CopyInputs) -> Function:
        inputs = copy_inputs()
        graph, _ = self._export(_Model(self.function, inputs, None), inputs)
        return lambda *args, **kwargs: graph(*given_tensors(Call(*args, **kwargs)))

    @contextmanager
    def settings(self) -> Iterator[None]:
        cached = staticmethod(_cached_registry)
        with super().settings(), mock.patch.object(ONNXRegistry, "from_torchlib", cached):
            yield

    def comparable(self, result: Any) -> Any:
        return tree_map_only(torch.Tensor, _as_plain_tensor, result)

    def _export(
        self, model: _Model, example: Inputs, *, counts: bool = True
    ) -> tuple[Function, Any]:
        """Export a model and load it. Return a function from tensors to tensors, and the trace."""
        tensors = _plain_inputs(example)
        options: dict[str, Any] = _opset_option(self.config)
        if self.config.shapes == "dynamic" and tensors:
            options["dynamic_shapes"] = _dynamic_shapes(tensors)
        with onnx_errors.exporting():
            program = torch.onnx.export(model, tensors, dynamo=True, verbose=False, **options)
        opset = program.model.opset_imports[""]
        if opset != options.get("opset_version", opset):  # torch only logs this
            raise DoesNotExport(f"it cannot be converted to opset {self.config.opset}")
        nodes = list(program.model.graph.all_nodes())
        if counts:
            self.activity.add_graph(lambda: program.model, len(nodes))
            self.has_own_generator = any(n.op_type.startswith(_RANDOM_OPERATORS) for n in nodes)
        with onnx_errors.running(nodes):
            program.initialize_inference_session(_start_session)
        return functools.partial(_run, program, nodes), program.exported_program

    @classmethod
    def graph_lines(cls, target: ScriptTarget, module: str, *, is_variadic: bool) -> list[str]:
        for line in ("import os", "from torch.utils._pytree import tree_flatten, tree_unflatten"):
            target.header.add_import(line)
        is_dynamic, opset = target.config.shapes == "dynamic", _opset_option(target.config)
        options = "".join(f", {name}={value}" for name, value in opset.items())
        lines = ['os.environ["ORT_DISABLE_TELEMETRY"] = "1"']
        if is_dynamic:
            axes = "[torch.export.Dim.AUTO if size > 1 else None for size in each.shape]"
            lines.append(f"shapes = tuple({axes} for each in example)")
            options += f", dynamic_shapes={'(shapes,)' if is_variadic else 'shapes'}"
        lines.append(f"program = torch.onnx.export({module}, example, dynamo=True{options})")
        if opset:
            wanted = target.config.opset
            message = f"it cannot be converted to opset {wanted}"
            lines.append(f'assert program.model.opset_imports[""] == {wanted}, "{message}"')
        lines += [
            f"parts, form = tree_flatten({module}(*(each.clone() for each in example)))",
            "def graph(*tensors):",
            "    results = iter(program(*(each.contiguous() for each in tensors)))",
            "    filled = [next(results) if torch.is_tensor(each) else each for each in parts]",
            "    return tree_unflatten(filled, form)",
        ]
        if shapes := [list(shape) for shape in target.other_shapes]:
            lines += _AT_OTHER_SIZES.format(module=module, shapes=shapes).splitlines()
        return lines


class _Model(FlatCall):
    """A call as users would export it. Modules are parts of it, and other tensors its inputs."""

    def __init__(self, function: Function, inputs: Inputs, copy_inputs: CopyInputs | None) -> None:
        super().__init__(function, inputs, copy_inputs)
        self.training = False  # only the exporter reads this one, to warn
        arguments = [*inputs.args, *inputs.kwargs.values()]
        self.parts = torch.nn.ModuleList(a for a in arguments if isinstance(a, torch.nn.Module))
        leaves, form = tree_flatten((inputs.args, inputs.kwargs))
        ids = [id(tensor) for tensor in given_tensors(inputs.call)]
        places = {at: ids.index(id(leaf)) for at, leaf in enumerate(leaves) if id(leaf) in ids}
        # As functions, these are hidden from torch.export, which looks for tensors in attributes.
        self._in_containers: Function = lambda tensors: tree_unflatten(
            [tensors[places[at]] if at in places else leaf for at, leaf in enumerate(leaves)], form
        )
        self._in_objects: Function = lambda tensors: replace_tensors(
            inputs.call, dict(zip(ids, tensors, strict=True))
        )
        self._has_objects = len(set(places.values())) < len(ids)

    def fill_arguments(self, tensors: tuple[torch.Tensor, ...]) -> tuple[Any, Any]:
        if self._has_objects:
            call = self._in_objects(tensors)
            return call.args, call.kwargs
        # Dynamo can trace this way, and it is the exporter's second attempt.
        args, kwargs = self._in_containers(tensors)
        return args, kwargs

    def list_inputs(self, call: Call) -> list[torch.Tensor]:
        return given_tensors(call)


def _opset_option(config: CompileConfig) -> dict[str, int]:
    return {"opset_version": int(config.opset)} if config.opset.isdecimal() else {}


def _plain_inputs(example: Inputs) -> tuple[torch.Tensor, ...]:
    return tuple(_as_plain_tensor(tensor).contiguous() for tensor in given_tensors(example.call))


def _dynamic_shapes(tensors: tuple[torch.Tensor, ...]) -> Any:
    """Make each axis dynamic but those of size 1, which may be there to be broadcast."""
    return (tuple([torch.export.Dim.AUTO if n > 1 else None for n in t.shape] for t in tensors),)


def _as_plain_tensor(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().as_subclass(torch.Tensor)


def _start_session(model: str | bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its errors are raised too
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _run(program: Any, nodes: list[Any], *tensors: torch.Tensor) -> list[torch.Tensor]:
    """Run a loaded model. ONNX has no complex numbers, and returns pairs in their place."""
    with onnx_errors.running(nodes):
        results = program(*(_as_plain_tensor(each).resolve_conj().contiguous() for each in tensors))
    traced = program.exported_program
    values = {node.name: node.meta.get("val") for node in traced.graph.nodes}
    wanted: list[Any] = [values.get(name) for name in traced.graph_signature.user_outputs]
    return [
        torch.view_as_complex(result) if torch.is_tensor(like) and like.is_complex() else result
        for result, like in zip(results, wanted, strict=True)
    ]
