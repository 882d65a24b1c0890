"""Which results share memory with which inputs, and whether operators own up to it."""

from __future__ import annotations

import torch
from torch._subclasses.schema_check_mode import SchemaCheckMode

from compileci.harness.compare import Difference
from compileci.harness.tensors import tensors_in
from compileci.harness.trial import Side, Trial


def _shared(side: Side) -> set[tuple[int, int]]:
    return {
        (result_index, input_index)
        for result_index, result in enumerate(tensors_in(side.result))
        for input_index, given in enumerate(side.inputs.tensors)
        if result.numel() and _memory(result) == _memory(given)
    }


def _memory(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr())


def sharing(trial: Trial) -> list[Difference]:
    """Results share memory with inputs exactly as eager's do, and inputs are written alike."""
    expected, actual = trial.eager(), trial.compiled()
    mine, eager = _shared(actual), _shared(expected)
    words = {
        "extra alias": (mine - eager, "shares memory with input {}, and eager's does not"),
        "lost alias": (eager - mine, "is a copy, and eager's shares memory with input {}"),
    }
    return [
        Difference(check, f"result {result} {text.format(given)}")
        for check, (pairs, text) in words.items()
        for result, given in sorted(pairs)
    ] + trial.writes(actual, expected)


def declarations(trial: Trial) -> list[Difference]:
    """Each operator writes to and aliases only what its schema says. Compilers rely on that."""
    trial.eager()
    inputs = trial.fresh()
    try:
        with SchemaCheckMode():
            inputs.given_to(trial.runner.function)
    except RuntimeError as error:
        return [Difference("declaration", str(error).strip())]
    return []
