"""Compare a compiled result with the eager one."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_flatten

from compileci.harness.spec import Call, Tolerance
from compileci.harness.tensors import attributes, tensors_in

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
#: Where double precision is the referee: how many times eager's own error a result may have,
#: and the share of the value range by which it may differ from eager even then.
_REFEREE_FACTOR = 3
_REFEREE_CAPS = {
    **dict.fromkeys((torch.float32, torch.complex64), 1e-3),
    **dict.fromkeys((torch.float16, torch.bfloat16), 5e-2),
}
#: Of objects within objects. Those further down, and so any cycle, are compared with `==`.
_MAX_DEPTH = 8


@dataclass(frozen=True)
class Rules:
    """What a comparison asks for, beside its tolerance."""

    layout: bool = True
    #: Gives the result in double precision. It is called only for values that are out of the
    #: default tolerance, to tell rounding from a fault.
    referee: Callable[[], Any] | None = None

    def exact_leaf(self, index: int, count: int) -> torch.Tensor | None:
        """The referee's counterpart of one of the result's leaves."""
        leaves = _flat(self.referee())[0] if self.referee else []
        found = leaves[index] if len(leaves) == count else None
        return found if isinstance(found, torch.Tensor) else None


@dataclass(frozen=True)
class Difference:
    """One failed check. The controller reads the printed form to find the cause."""

    check: str
    detail: str

    def __str__(self) -> str:
        return f"[{self.check}] {self.detail}"

    def of(self, subject: str) -> Difference:
        """The same, as a check of an `input` or a `gradient`, say."""
        return Difference(f"{subject} {self.check}", self.detail)


def differences(
    actual: Any, expected: Any, tolerance: Tolerance | None, rules: Rules | None = None
) -> Iterator[Difference]:
    """Yield every way in which two results, which may be containers or objects, differ."""
    rules = rules or Rules()
    actual_leaves, actual_spec = _flat(actual)
    expected_leaves, expected_spec = _flat(expected)
    if actual_spec != expected_spec:
        yield Difference("structure", f"got {describe(actual)}, eager has {describe(expected)}")
        return
    for index, (got, want) in enumerate(zip(actual_leaves, expected_leaves, strict=True)):
        exact = functools.partial(rules.exact_leaf, index, len(expected_leaves))
        if type(got) is not type(want):
            yield _unequal("type", type(got).__name__, type(want).__name__)
        elif isinstance(want, torch.Tensor) or _is_numeric(want):
            yield from _tensor_differences(_dense(got), _dense(want), tolerance, rules, exact)
        elif not _equal(got, want):
            yield _unequal("value", describe(got), describe(want))


def _flat(value: Any, depth: int = 0) -> tuple[list[Any], list[Any]]:
    """Like pytree's flattening, but it also opens objects that `==` could not compare."""
    found, spec = tree_flatten(value)
    leaves, specs = [], [spec]
    for leaf in found:
        held = None if isinstance(leaf, torch.Tensor) or depth > _MAX_DEPTH else attributes(leaf)
        if held is not None and (_has_no_equality(leaf) or tensors_in(held)):
            inner, inner_specs = _flat(dict(held), depth + 1)
            leaves += inner
            specs += [type(leaf), *inner_specs]
        else:
            leaves.append(leaf)
    return leaves, specs


def _has_no_equality(value: object) -> bool:
    return not any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])


def _is_numeric(value: Any) -> bool:
    is_array = type(value).__module__ == "numpy" and hasattr(value, "shape")
    return isinstance(value, (float, complex)) or (is_array and value.dtype.kind in "biufc")


def _dense(value: Any) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        return torch.as_tensor(copy.copy(value))  # a copy of an array has no negative strides
    return value if value.layout == torch.strided else value.to_dense()


def _equal(got: Any, want: Any) -> bool:
    if inspect.isroutine(want):  # each call makes a closure of its own
        return bool(got.__qualname__ == want.__qualname__)
    same = got == want
    return bool(same.all() if hasattr(same, "all") else same)


def describe(value: Any) -> str:
    """Show a value briefly, with tensors as `dtype[shape]`."""
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    if isinstance(value, (list, tuple)):
        opening, closing = "[]" if isinstance(value, list) else "()"
        return opening + ", ".join(map(describe, value)) + closing
    return type(value).__name__ if isinstance(value, torch.nn.Module) else repr(value)[:80]


def describe_call(name: str, call: Call) -> str:
    """A call as it would be written, with `describe` for each argument."""
    named = (f"{key}={describe(value)}" for key, value in call.kwargs.items())
    return f"{name}({', '.join([*map(describe, call.args), *named])})"


def _unequal(check: str, got: object, want: object) -> Difference:
    return Difference(check, f"got {got}, eager has {want}")


def _tensor_differences(
    got: torch.Tensor,
    want: torch.Tensor,
    tolerance: Tolerance | None,
    rules: Rules,
    exact: Callable[[], Any],
) -> Iterator[Difference]:
    if got.dtype != want.dtype:
        yield _unequal("dtype", got.dtype, want.dtype)
    if got.device != want.device:
        yield _unequal("device", got.device, want.device)
    if got.shape != want.shape:
        yield _unequal("shape", list(got.shape), list(want.shape))
        return
    if rules.layout and _layout(got) != _layout(want):
        yield _unequal("layout", f"strides {got.stride()}", want.stride())
    if not (got.is_meta or want.is_meta):
        default = ROUNDING.get(want.dtype, EXACT)
        yield from _value_differences(got, want, tolerance or default, None if tolerance else exact)


def _layout(tensor: torch.Tensor) -> list[int]:
    """The strides that matter: those of an empty tensor or of a size-1 dimension never do."""
    if tensor.numel() == 0:
        return []
    return [step for size, step in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def _value_differences(
    got: torch.Tensor, want: torch.Tensor, tolerance: Tolerance, exact: Callable[[], Any] | None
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
    if wrong.any() and want.dtype in _REFEREE_CAPS and exact and (truth := exact()) is not None:
        wrong &= ~_rounds_no_worse(wide_got, wide_want, truth, want.dtype)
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


def _rounds_no_worse(
    got: torch.Tensor, want: torch.Tensor, truth: torch.Tensor, dtype: torch.dtype
) -> torch.Tensor:
    """The elements that equal the double-precision result, or miss it much as eager's do."""
    if truth.shape != want.shape:
        return torch.zeros_like(want, dtype=torch.bool)
    truth = truth.detach().cpu().as_subclass(torch.Tensor)
    eager_error = (want - truth).abs().nan_to_num(0.0, 0.0).max()
    near_eager = (got - want).abs() <= _REFEREE_CAPS[dtype] * _largest_finite(want)
    right = torch.isclose(got, truth.to(got.dtype), ROUNDING[dtype].rtol, ROUNDING[dtype].atol)
    return right | (near_eager & ((got - truth).abs() <= _REFEREE_FACTOR * eager_error))


def _largest_finite(tensor: torch.Tensor) -> float:
    return float(tensor.abs().nan_to_num(0.0, 0.0).max()) or 1.0
