"""Small questions about one tensor."""

from __future__ import annotations

import sys
from typing import Any

import torch

from compileci.harness.values.objects import is_a


def has_values(value: Any) -> bool:
    """Return whether a value is a tensor or a numeric array whose elements can be read."""
    if is_a(value, torch.Tensor):
        is_wrapper = type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        is_uninitialised = is_a(value, torch.nn.parameter.UninitializedTensorMixin)
        return not (is_wrapper or is_uninitialised or value.is_meta or value.is_nested)
    numpy = sys.modules.get("numpy")
    is_array = numpy is not None and is_a(value, (numpy.ndarray, numpy.generic))
    return is_array and value.dtype.kind in "biufc" and value.dtype.isnative


def is_inexact(tensor: torch.Tensor) -> bool:
    """Return whether a tensor is floating or complex, and so can have a gradient."""
    return bool(tensor.is_floating_point() or tensor.is_complex())


def widened(tensor: torch.Tensor) -> torch.Tensor:
    """Return a tensor in double precision, unless it holds integers."""
    if not is_inexact(tensor):
        return tensor
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def briefly(value: Any) -> str:
    """Show a value briefly, with tensors as `dtype[shape]`."""
    if isinstance(value, torch.Tensor):
        return f"{dtype_name(value)}{list(value.shape)}"
    if isinstance(value, (list, tuple)):
        opening, closing = "[]" if isinstance(value, list) else "()"
        return opening + ", ".join(map(briefly, value)) + closing
    return type(value).__name__ if isinstance(value, torch.nn.Module) else repr(value)[:80]


def dtype_name(tensor: torch.Tensor) -> str:
    """Return the name of a tensor's dtype, such as `float32`."""
    return str(tensor.dtype).removeprefix("torch.")
