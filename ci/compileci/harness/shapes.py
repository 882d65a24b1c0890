"""Shapes that are predicted without computing: by fake tensors, and by TorchScript's shape pass."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_leaves

from compileci.harness.compare import Difference
from compileci.harness.runners import NotApplicable, TorchScript, Traced
from compileci.harness.tensors import with_tensors
from compileci.harness.trial import Trial

#: For each result, its sizes. None stands for a size, or a whole shape, that is not predicted.
Prediction = list[list[int | None] | None]
_ROUNDS = 4


def _tensors(result: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]


def by_fake_tensors(trial: Trial) -> Prediction:
    """Run the function on tensors that have no data, as torch.compile and torch.export do."""
    inputs = trial.fresh()
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    fakes = [mode.from_tensor(tensor, static_shapes=True) for tensor in inputs.tensors]
    args, kwargs = with_tensors((inputs.args, inputs.kwargs), fakes)
    with mode:
        results = _tensors(trial.runner.function(*args, **kwargs))
    return [[size if isinstance(size, int) else None for size in t.shape] for t in results]


def by_torchscript(trial: Trial) -> Prediction:
    """Trace the call, forget every shape but the inputs', and let the symbolic pass find them."""
    runner = trial.runner
    assert isinstance(runner, TorchScript)
    traced = Traced(runner.function, runner.name, runner.config).made(trial.fresh)[0]
    graph = traced.inlined_graph.copy()
    torch._C._jit_pass_lower_all_tuples(graph)
    torch._C._jit_erase_non_input_shape_information(graph)
    # Sizes that are read from a tensor become constants only once its shape is known.
    for _ in range(_ROUNDS):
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


def check(
    predict: Callable[[Trial], Prediction], *, complete: bool
) -> Callable[[Trial], list[Difference]]:
    """A predicted size is never wrong. With `complete`, every size is predicted."""

    def compared(trial: Trial) -> list[Difference]:
        real = [list(tensor.shape) for tensor in _tensors(trial.eager().result)]
        if not real:
            raise NotApplicable("its result has no tensor")
        try:
            predicted = predict(trial)
        except Exception as error:
            if complete:
                raise
            raise NotApplicable(f"no shape was predicted ({type(error).__name__})") from error
        detail = f"predicted {predicted}, eager has {real}".replace("None", "?")
        if len(predicted) != len(real) or not all(map(_fits, predicted, real)):
            return [Difference("predicted shape", detail)]
        if complete and not _is_complete(predicted):
            return [Difference("unpredicted shape", detail)]
        if all(shape is None for shape in predicted):
            raise NotApplicable("no shape was predicted")
        return []

    return compared


def _fits(predicted: list[int | None] | None, real: list[int]) -> bool:
    return predicted is None or (
        len(predicted) == len(real)
        and all(size in (None, actual) for size, actual in zip(predicted, real, strict=True))
    )
