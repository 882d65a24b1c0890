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

from compileci.harness.spec import Tolerance
from compileci.harness.values import rounding
from compileci.harness.values.arrays import layout_of
from compileci.harness.values.rounding import LIMITS, PYTHON_FLOAT, Limits, Reference, Rounding
from compileci.harness.values.tensors import attributes, briefly, tensors_in
from compileci.protocol.differences import Difference, Size

EXACT = Tolerance(reason="integers and booleans have no rounding")
#: An element that is so many times the usual size is no part of its tensor's range.
_HUGE = 100
#: Of objects within objects. Those further down, and so any cycle, are compared with `==`.
_MAX_DEPTH = 8

_Reference = Callable[[], Reference | None]


@dataclass(frozen=True)
class Rules:
    """What a comparison asks for, beside its tolerance."""

    layout: bool = True
    #: Gives eager's result in another precision, or None. It is called only for values that
    #: may be wrong, to tell rounding from a fault.
    reference: Callable[[], Any] = lambda: None
    reference_is_narrower: bool = False
    autocast: bool = False

    def reference_of(self, index: int, count: int) -> Reference | None:
        """That of one of the result's leaves."""
        leaves = _flat(self.reference())[0]
        found = leaves[index] if len(leaves) == count else None
        if not (isinstance(found, torch.Tensor) or _is_numeric(found)):
            return None
        return Reference(_wide(_dense(found)), self.reference_is_narrower, self.autocast)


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
        reference = functools.partial(rules.reference_of, index, len(expected_leaves))
        for difference in _leaf_differences(got, want, tolerance, rules, reference):
            yield dataclasses.replace(difference, path=paths()[index])


def _leaf_differences(
    got: Any, want: Any, tolerance: Tolerance | None, rules: Rules, reference: _Reference
) -> Iterator[Difference]:
    if type(got) is not type(want):
        yield _unequal("type", type(got).__name__, type(want).__name__)
    elif isinstance(want, (float, complex)) and not tolerance:
        yield from _number_differences(_dense(got), _dense(want), reference)
    elif isinstance(want, torch.Tensor) or _is_numeric(want):
        yield from _tensor_differences(_dense(got), _dense(want), tolerance, rules, reference)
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
    if isinstance(value, (float, complex)):
        dtype = torch.float64 if isinstance(value, float) else torch.complex128
        return torch.tensor(value, dtype=dtype, device="cpu")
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
    reference: _Reference,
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
        yield from _value_differences(got, want, tolerance or LIMITS.get(want.dtype), reference)


def _number_differences(
    got: torch.Tensor, want: torch.Tensor, reference: _Reference
) -> list[Difference]:
    """A Python float is a double, unless it shows that it was read from a narrower tensor."""
    found = list(_value_differences(got, want, PYTHON_FLOAT, reference))
    if not found:
        return []
    single = torch.complex64 if want.is_complex() else torch.float32
    fits = all(torch.equal(each.to(single).to(each.dtype), each) for each in (got, want))
    are_whole = all(each.real.frac() == 0 for each in (got, want))
    other = reference()
    is_rounded = other and not other.is_narrower and not torch.equal(other.values, want)
    if is_rounded or (fits and not (other and are_whole)):
        return list(_value_differences(got, want, LIMITS[single], reference, single))
    return found


def _wide(tensor: torch.Tensor) -> torch.Tensor:
    plain = tensor.detach().cpu().as_subclass(torch.Tensor).resolve_conj()
    return plain.to(torch.complex128 if plain.is_complex() else torch.float64)


def _value_differences(
    got: torch.Tensor,
    want: torch.Tensor,
    allowed: Tolerance | Limits | None,
    reference: _Reference,
    computed_in: torch.dtype | None = None,
) -> Iterator[Difference]:
    got, want = (tensor.detach().cpu().as_subclass(torch.Tensor) for tensor in (got, want))
    wide_got, wide_want = _wide(got), _wide(want)
    if wide_got.dtype != wide_want.dtype:
        wide_got, wide_want = wide_got.to(torch.complex128), wide_want.to(torch.complex128)
    integers = not any(t.is_floating_point() or t.is_complex() for t in (got, want))
    dtype = computed_in or want.dtype
    pair = Rounding(wide_got, wide_want, dtype, allowed) if isinstance(allowed, Limits) else None
    atol, rtol = (allowed or EXACT).atol, (allowed or EXACT).rtol
    if pair:
        wrong = pair.wrong(lambda: _if_it_fits(reference(), wide_want))
    elif integers and not (atol or rtol):
        wrong = got.to(torch.int64) != want.to(torch.int64)  # float64 cannot hold every int64
    else:
        wrong = ~torch.isclose(wide_got, wide_want, rtol=rtol, atol=atol, equal_nan=True)
    if not wrong.any():
        return
    usual = rounding.usual_size(wide_want)
    if pair:
        atol = _to_six_digits(pair.atol(usual))
    gaps = (wide_got - wide_want).abs().nan_to_num(math.inf, math.inf)
    spans = _spans(wide_want, usual)
    shares = torch.where(wrong, gaps / spans, -1)
    worst = tuple(int(i) for i in torch.unravel_index(shares.argmax(), shares.shape))
    exact = abs(int(got[worst]) - int(want[worst])) if integers else gaps[worst]
    gap = _to_six_digits(float(exact))
    places = wrong.flatten().nonzero()
    size = Size(
        gap=gap if math.isfinite(gap) else None,
        span=255.0 if want.dtype == torch.uint8 else _to_six_digits(float(spans[worst])),
        integers=integers,
        wrong=int(wrong.sum()),
        elements=wrong.numel(),
        index=worst,
        atol=atol,
        rtol=rtol,
        extent=(int(places[0]), int(places[-1])),
        finite_gap=0.0 if math.isfinite(gap) else float(gaps[wrong].nan_to_num(posinf=0.0).max()),
    )
    yield Difference("values", _shown(got[worst]), _shown(want[worst]), size=size)


def _shown(element: torch.Tensor) -> str:
    """With all the digits that its type has, and no more."""
    is_narrow = element.is_floating_point() and element.dtype != torch.float64
    return repr(float(f"{element.item():.9g}") if is_narrow else element.item())


def _if_it_fits(reference: Reference | None, want: torch.Tensor) -> Reference | None:
    fits = reference and (reference.values.shape, reference.values.dtype) == (
        want.shape,
        want.dtype,
    )
    return reference if fits else None


def _spans(want: torch.Tensor, usual: float) -> torch.Tensor:
    """What each element's gap is measured against: the largest ordinary element, or itself."""
    sizes = want.abs().nan_to_num(0.0, 0.0)
    largest = float(torch.where(sizes <= _HUGE * usual, sizes, 0).max())
    return sizes.clamp(min=largest or 1.0)


def _to_six_digits(number: float) -> float:
    """As a message shows it, so that a report without records gets the same cause."""
    return float(f"{number:.6g}")
