"""Which results share memory with which inputs, and whether operators own up to it."""

from __future__ import annotations

import torch
from torch._subclasses.schema_check_mode import SchemaCheckMode

from compileci.harness.calls.paired_call import PairedCall, Side
from compileci.harness.values.tensors import tensors_in
from compileci.protocol.differences import Difference


def _shared(side: Side) -> set[tuple[int, int]]:
    return {
        (result_index, input_index)
        for result_index, result in enumerate(tensors_in(side.result))
        for input_index, given in enumerate(side.inputs.tensors)
        if result.numel() and _memory(result) == _memory(given)
    }


def _memory(tensor: torch.Tensor) -> int:
    is_dense = tensor.layout == torch.strided
    return int(tensor.untyped_storage().data_ptr()) if is_dense else id(tensor)


def sharing(pair: PairedCall) -> list[Difference]:
    """Results share memory with inputs exactly as eager's do, and inputs are written alike."""
    expected, actual = pair.eager(), pair.compiled()
    return differences(actual, expected) + pair.writes(actual, expected)


def differences(actual: Side, expected: Side) -> list[Difference]:
    """In which results share memory with which inputs."""
    mine, eager = _shared(actual), _shared(expected)
    extra = [
        Difference("extra alias", got=str(given), path=f"[{result}]")
        for result, given in sorted(mine - eager)
    ]
    lost = [
        Difference("lost alias", expected=str(given), path=f"[{result}]")
        for result, given in sorted(eager - mine)
    ]
    return extra + lost


def declarations(pair: PairedCall) -> list[Difference]:
    """Each operator writes to and aliases only what its schema says. Compilers rely on that."""
    pair.eager()
    inputs = pair.fresh()
    try:
        with SchemaCheckMode():
            inputs.given_to(pair.runner.function)
    except RuntimeError as error:
        return [Difference("declaration", str(error).strip())]
    return []
