"""After a compiled call, give the test eager's values, so that rounding does not add up."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import torch

from compileci.harness.calls.outcome import Outcome, is_same
from compileci.harness.values.arrays import Array, Store, raw_access
from compileci.harness.values.contents import Contents
from compileci.harness.values.objects import is_a
from compileci.harness.values.walking import NUMBERS


def hand_over(
    contents: Contents, actual: Outcome, expected: Outcome, store: Store, kept: Collection[str]
) -> None:
    """Write eager's values into the call's own result and arguments, except at the paths `kept`."""
    for path in contents.leaves.keys() - kept:
        got, want = actual.values[path], expected.values.get(path)
        if is_same(got, want):
            continue
        if isinstance(got, Array) and isinstance(want, Array):
            values = want.values(store) if got.shape == want.shape else None
            if values is not None and (got.is_tensor or got.shape):
                overwrite(got.source, values)
            elif values is not None:  # NumPy's scalars cannot be written to
                scalar = got.source.dtype.type(values.item())
                is_array = got.type_name == "ndarray"
                contents.replace(path, scalar.__array__() if is_array else scalar)
        elif type(got) is type(want) and type(want) in NUMBERS:
            contents.replace(path, want)
        elif want is None and path.endswith(".grad") and isinstance(got, Array):
            with raw_access():
                contents.nodes[path].holder.grad = None


def overwrite(target: Any, values: torch.Tensor) -> None:
    """Copy values into a tensor or an array, unseen by autograd, so backward can still run."""
    if not is_a(target, torch.Tensor):
        if target.flags.writeable:
            target[...] = values.numpy()
        return
    with raw_access(), torch.inference_mode(target.is_inference()):
        if target.layout == torch.strided and not target.is_quantized:
            once = tuple(slice(None if step else 1) for step in target.stride())  # it is expanded
            target.data[once].copy_(values[once])
