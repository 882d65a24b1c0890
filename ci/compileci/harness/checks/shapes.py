"""Check shapes that are predicted without computing, by fake tensors or by TorchScript."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses import FakeTensorMode, fake_tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv
from torch.utils._pytree import tree_leaves

from compileci.harness.calls.paired_call import PairedCall
from compileci.harness.checks.request import Check
from compileci.harness.runners import dynamo_hooks
from compileci.harness.runners.base import NotApplicable
from compileci.harness.runners.torchscript import JitTraceRunner, TorchScriptRunner
from compileci.harness.values.copying import with_tensors
from compileci.protocol.differences import Difference

#: The sizes of each result, with None for a size or a whole shape that is not predicted.
Prediction = list[list[int | None] | None]
_PROPAGATION_ROUNDS = 4
_DATA_DEPENDENT = (
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
    fake_tensor.UnsupportedFakeTensorException,
    fake_tensor.UnsupportedOperatorException,
    GuardOnDataDependentSymNode,
    NotImplementedError,
)
_ITEM_OPERATOR = "aten._local_scalar_dense.default"
#: Texts of the errors that mean a call needs real memory. They have no type of their own.
_READS_MEMORY = (
    ".numpy() is not supported for tensor subclasses",
    "Cannot access data pointer",
    "Creating a new Tensor subclass",
    "FakeTensor.__format__",
    "its data is not allocated yet",
    "There was no fake impl registered",
)


class _NoPredictionError(Exception):
    """A way of predicting does not apply to the call. The error's cause says why."""


def _tensor_leaves(result: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]


def predict_with_fake_tensors(pair: PairedCall) -> Prediction:
    """Run the function on tensors that have no data, as torch.compile and torch.export do."""
    inputs = pair.copy()
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    fakes = [mode.from_tensor(tensor, static_shapes=True) for tensor in inputs.tensors]
    args, kwargs = with_tensors((inputs.args, inputs.kwargs), fakes)
    seen = dynamo_hooks.OperatorRecorder()
    try:
        with mode, seen:
            results = _tensor_leaves(pair.runner.function(*args, **kwargs))
    except Exception as error:
        # `x.item()` gives a symbol here, which NumPy and the like do not take for a number.
        wants_a_number = _ITEM_OPERATOR in seen.names and isinstance(error, (TypeError, ValueError))
        if wants_a_number or _needs_data(error):
            raise _NoPredictionError from error
        raise
    return [[size if isinstance(size, int) else None for size in t.shape] for t in results]


def _needs_data(error: BaseException) -> bool:
    """Return whether torch says that the call cannot run without data. Other errors are faults."""
    if isinstance(error, _DATA_DEPENDENT) or any(text in str(error) for text in _READS_MEMORY):
        return True
    if error.__cause__ and _needs_data(error.__cause__):
        return True
    # A C++ operator that has no fake kernel meets the fake tensor itself, and refuses it.
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    operator = frame.f_locals.get("self")
    return isinstance(operator, torch._ops.OpOverload) and not operator.has_kernel_for_dispatch_key(
        torch._C.DispatchKey.Meta
    )


def predict_with_torchscript(pair: PairedCall) -> Prediction:
    """Trace the call, forget every shape but the inputs', and let the symbolic pass find them."""
    runner = pair.runner
    assert isinstance(runner, TorchScriptRunner)
    tracer = JitTraceRunner(runner.function, runner.name, runner.config, runner.activity)
    try:
        traced = tracer.build(pair.copy)[0]
    except (RuntimeError, TypeError) as error:  # it cannot be traced, which a trace cell reports
        raise _NoPredictionError from error
    graph = traced.inlined_graph.copy()
    torch._C._jit_pass_lower_all_tuples(graph)
    torch._C._jit_erase_non_input_shape_information(graph)
    # Sizes that are read from a tensor become constants only once its shape is known.
    for _ in range(_PROPAGATION_ROUNDS):
        torch._C._jit_pass_peephole(graph)
        torch._C._jit_pass_constant_propagation(graph)
        torch._C._jit_pass_propagate_shapes_on_graph(graph)
        if _is_complete(_output_sizes(graph)):
            break
    return _output_sizes(graph)


def _output_sizes(graph: Any) -> Prediction:
    shapes = (output.type().symbolic_sizes() for output in graph.outputs())
    return [None if s is None else [size if size >= 0 else None for size in s] for s in shapes]


def _is_complete(prediction: Prediction) -> bool:
    return all(shape is not None and None not in shape for shape in prediction)


def make_check(predict: Callable[[PairedCall], Prediction], *, complete: bool) -> Check:
    """Return a check that no predicted size is wrong and, with `complete`, that none is missing."""

    def differences(pair: PairedCall) -> list[Difference]:
        real = [list(tensor.shape) for tensor in _tensor_leaves(pair.eager().result)]
        if not real:
            raise NotApplicable("its result has no tensor")
        try:
            predicted = predict(pair)
        except _NoPredictionError as refusal:
            error = refusal.__cause__ or refusal
            if complete:
                raise error from error.__cause__
            raise NotApplicable(f"no shape was predicted ({type(error).__name__})") from error
        sides = str(predicted).replace("None", "?"), str(real)
        if len(predicted) != len(real) or not all(map(_is_consistent, predicted, real)):
            return [Difference("predicted shape", *sides)]
        if complete and not _is_complete(predicted):
            return [Difference("unpredicted shape", *sides)]
        if all(shape is None for shape in predicted):
            raise NotApplicable("no shape was predicted")
        return []

    return Check("shapes", differences)


def _is_consistent(predicted: list[int | None] | None, real: list[int]) -> bool:
    return predicted is None or (
        len(predicted) == len(real)
        and all(size in (None, actual) for size, actual in zip(predicted, real, strict=True))
    )
