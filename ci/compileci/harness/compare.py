"""Compare a compiled result with the eager one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_flatten

from compileci.harness.spec import Tolerance

EXACT = Tolerance(reason="integers and booleans have no rounding")
#: For floating types without a tolerance of their own. float32 has the limits of PyTorch's
#: inductor tests; the others have those of torch.testing.assert_close.
ROUNDING = {
    dtype: Tolerance(atol=atol, rtol=rtol, reason="fused operations round in another order")
    for dtypes, atol, rtol in [
        ((torch.float16,), 1e-5, 1e-3),
        ((torch.bfloat16,), 1e-5, 1.6e-2),
        ((torch.float32, torch.complex64), 1.5e-5, 1.3e-5),
        ((torch.float64, torch.complex128), 1e-7, 1e-7),
    ]
    for dtype in dtypes
}


@dataclass(frozen=True)
class Difference:
    """One failed check. The controller reads the printed form to find the cause."""

    check: str
    detail: str

    def __str__(self) -> str:
        return f"[{self.check}] {self.detail}"


def differences(actual: Any, expected: Any, tolerance: Tolerance | None) -> Iterator[Difference]:
    """Yield every way in which two results, which may be nested containers, differ."""
    actual_leaves, actual_spec = tree_flatten(actual)
    expected_leaves, expected_spec = tree_flatten(expected)
    if actual_spec != expected_spec:
        yield Difference("structure", f"got {describe(actual)}, eager has {describe(expected)}")
        return
    for got, want in zip(actual_leaves, expected_leaves, strict=True):
        if type(got) is not type(want):
            yield _unequal("type", type(got).__name__, type(want).__name__)
        elif isinstance(want, torch.Tensor):
            yield from _tensor_differences(got, want, tolerance)
        elif isinstance(want, float) or type(want).__module__ == "numpy":
            yield from _tensor_differences(torch.as_tensor(got), torch.as_tensor(want), tolerance)
        elif got != want:
            yield _unequal("value", describe(got), describe(want))


def describe(value: Any) -> str:
    """Show a value briefly, with tensors as `dtype[shape]`."""
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    if isinstance(value, (list, tuple)):
        opening, closing = "[]" if isinstance(value, list) else "()"
        return opening + ", ".join(map(describe, value)) + closing
    return repr(value)[:80]


def _unequal(check: str, got: object, want: object) -> Difference:
    return Difference(check, f"got {got}, eager has {want}")


def _tensor_differences(
    got: torch.Tensor, want: torch.Tensor, tolerance: Tolerance | None
) -> Iterator[Difference]:
    if got.dtype != want.dtype:
        yield _unequal("dtype", got.dtype, want.dtype)
    if got.device != want.device:
        yield _unequal("device", got.device, want.device)
    if got.shape != want.shape:
        yield _unequal("shape", list(got.shape), list(want.shape))
        return
    if _layout(got) != _layout(want):
        yield _unequal("layout", f"strides {got.stride()}", want.stride())
    yield from _value_differences(got, want, tolerance or ROUNDING.get(want.dtype, EXACT))


def _layout(tensor: torch.Tensor) -> list[int]:
    """The strides that matter: those of an empty tensor or of a size-1 dimension never do."""
    if tensor.numel() == 0:
        return []
    return [step for size, step in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def _value_differences(
    got: torch.Tensor, want: torch.Tensor, tolerance: Tolerance
) -> Iterator[Difference]:
    got, want = (tensor.detach().cpu().as_subclass(torch.Tensor) for tensor in (got, want))
    wide = torch.complex128 if got.is_complex() or want.is_complex() else torch.float64
    wide_got, wide_want = got.to(wide), want.to(wide)
    integers = not any(t.is_floating_point() or t.is_complex() for t in (got, want))
    if integers and not (tolerance.atol or tolerance.rtol):
        wrong = got.to(torch.int64) != want.to(torch.int64)  # float64 cannot hold every int64
    else:
        wrong = ~torch.isclose(
            wide_got, wide_want, rtol=tolerance.rtol, atol=tolerance.atol, equal_nan=True
        )
    if not wrong.any():
        return
    gap = torch.where(
        wrong, (wide_got - wide_want).abs().nan_to_num(float("inf"), float("inf")), -1
    )
    worst = tuple(int(i) for i in torch.unravel_index(gap.argmax(), gap.shape))
    span = 255.0 if want.dtype == torch.uint8 else _largest_finite(wide_want)
    yield Difference(
        "values",
        f"off by up to {float(gap.max()):.6g} {'levels ' if integers else ''}in a range of "
        f"{span:.6g}: {int(wrong.sum())} of {wrong.numel()} elements; at {list(worst)} got "
        f"{got[worst].item()!r}, eager has {want[worst].item()!r} "
        f"(allowed: atol {tolerance.atol:g}, rtol {tolerance.rtol:g})",
    )


def _largest_finite(tensor: torch.Tensor) -> float:
    return float(tensor.abs().nan_to_num(0.0, 0.0).max()) or 1.0
