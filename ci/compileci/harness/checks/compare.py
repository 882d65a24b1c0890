"""Compare a compiled result with the eager one."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_flatten

from compileci.harness.checks.describe import briefly
from compileci.harness.spec import Tolerance
from compileci.harness.tensors import attributes, tensors_in
from compileci.protocol.differences import Difference, Size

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
#: Against the float64 reference: how many times eager's own error a result may have,
#: and the share of the value range by which it may differ from eager even then.
_REFERENCE_FACTOR = 3
REFERENCE_CAPS = {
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
    float64_reference: Callable[[], Any] | None = None

    def exact_leaf(self, index: int, count: int) -> torch.Tensor | None:
        """The float64 reference's counterpart of one of the result's leaves."""
        leaves = _flat(self.float64_reference())[0] if self.float64_reference else []
        found = leaves[index] if len(leaves) == count else None
        return found if isinstance(found, torch.Tensor) else None


def differences(
    actual: Any, expected: Any, tolerance: Tolerance | None, rules: Rules | None = None
) -> Iterator[Difference]:
    """Yield every way in which two results, which may be containers or objects, differ."""
    rules = rules or Rules()
    actual_leaves, actual_spec = _flat(actual)
    expected_leaves, expected_spec = _flat(expected)
    if actual_spec != expected_spec:
        yield Difference("structure", briefly(actual), briefly(expected))
        return
    paths = functools.cache(lambda: list(_paths(expected)))
    for index, (got, want) in enumerate(zip(actual_leaves, expected_leaves, strict=True)):
        exact = functools.partial(rules.exact_leaf, index, len(expected_leaves))
        for difference in _leaf_differences(got, want, tolerance, rules, exact):
            yield dataclasses.replace(difference, path=paths()[index])


def _leaf_differences(
    got: Any, want: Any, tolerance: Tolerance | None, rules: Rules, exact: Callable[[], Any]
) -> Iterator[Difference]:
    if type(got) is not type(want):
        yield _unequal("type", type(got).__name__, type(want).__name__)
    elif isinstance(want, torch.Tensor) or _is_numeric(want):
        yield from _tensor_differences(_dense(got), _dense(want), tolerance, rules, exact)
    elif not _equal(got, want):
        yield _unequal("value", briefly(got), briefly(want))


def _flat(value: Any, depth: int = 0) -> tuple[list[Any], list[Any]]:
    """Like pytree's flattening, but it also opens objects that `==` could not compare."""
    found, spec = tree_flatten(value)
    leaves, specs = [], [spec]
    for leaf in found:
        if (held := _opened(leaf, depth)) is not None:
            inner, inner_specs = _flat(held, depth + 1)
            leaves += inner
            specs += [type(leaf), *inner_specs]
        else:
            leaves.append(leaf)
    return leaves, specs


def _opened(leaf: Any, depth: int) -> dict[str, Any] | None:
    """The attributes of an object that is compared by them."""
    held = None if isinstance(leaf, torch.Tensor) or depth > _MAX_DEPTH else attributes(leaf)
    return dict(held) if held is not None and (_has_no_equality(leaf) or tensors_in(held)) else None


def _paths(value: Any, depth: int = 0) -> Iterator[str]:
    """For each leaf of `_flat`, in its order, how Python would reach it."""
    children, spec = tree_flatten(value, is_leaf=lambda each: each is not value)
    if not spec.is_leaf():
        is_keyed = isinstance(value, Mapping) and len(value) == len(children)
        keys = list(value) if is_keyed else range(len(children))
        for key, child in zip(keys, children, strict=True):
            yield from (f"[{briefly(key)}]{rest}" for rest in _paths(child, depth))
    elif (held := _opened(value, depth)) is not None:
        for name, child in held.items():
            yield from (f".{name}{rest}" for rest in _paths(child, depth + 1))
    else:
        yield ""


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


def _unequal(check: str, got: object, want: object) -> Difference:
    return Difference(check, str(got), str(want))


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
    if rules.layout and layout_of(got) != layout_of(want):
        yield _unequal("layout", f"strides {got.stride()}", want.stride())
    if not (got.is_meta or want.is_meta):
        default = ROUNDING.get(want.dtype, EXACT)
        yield from _value_differences(got, want, tolerance or default, None if tolerance else exact)


def layout_of(tensor: torch.Tensor) -> list[int]:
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
    if wrong.any() and want.dtype in REFERENCE_CAPS and exact and (truth := exact()) is not None:
        wrong &= ~_rounds_no_worse(wide_got, wide_want, truth, want.dtype)
    if not wrong.any():
        return
    gap = torch.where(
        wrong, (wide_got - wide_want).abs().nan_to_num(float("inf"), float("inf")), -1
    )
    worst = tuple(int(i) for i in torch.unravel_index(gap.argmax(), gap.shape))
    span = 255.0 if want.dtype == torch.uint8 else _largest_finite(wide_want)
    largest = _to_six_digits(float(gap.max()))
    size = Size(
        gap=largest if math.isfinite(largest) else None,
        span=_to_six_digits(span),
        integers=integers,
        wrong=int(wrong.sum()),
        elements=wrong.numel(),
        index=worst,
        atol=tolerance.atol,
        rtol=tolerance.rtol,
    )
    yield Difference("values", repr(got[worst].item()), repr(want[worst].item()), size=size)


def _to_six_digits(number: float) -> float:
    """As a message shows it, so that a report without records gets the same cause."""
    return float(f"{number:.6g}")


def _rounds_no_worse(
    got: torch.Tensor, want: torch.Tensor, truth: torch.Tensor, dtype: torch.dtype
) -> torch.Tensor:
    """The elements that equal the double-precision result, or miss it much as eager's do."""
    if truth.shape != want.shape:
        return torch.zeros_like(want, dtype=torch.bool)
    truth = truth.detach().cpu().as_subclass(torch.Tensor)
    eager_error = (want - truth).abs().nan_to_num(0.0, 0.0).max()
    near_eager = (got - want).abs() <= REFERENCE_CAPS[dtype] * _largest_finite(want)
    right = torch.isclose(got, truth.to(got.dtype), ROUNDING[dtype].rtol, ROUNDING[dtype].atol)
    return right | (near_eager & ((got - truth).abs() <= _REFERENCE_FACTOR * eager_error))


def _largest_finite(tensor: torch.Tensor) -> float:
    return float(tensor.abs().nan_to_num(0.0, 0.0).max()) or 1.0
