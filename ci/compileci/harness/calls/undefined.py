"""Watch an eager call for what PyTorch leaves undefined, or to the order of operations."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

#: Operators that may pick any of several equal elements.
_PICKING = {"sort", "argsort", "topk", "kthvalue", "mode", "median", "nanmedian", "max", "min"}
_PICKING |= {"argmax", "argmin", "cummax", "cummin"}
_ARITHMETIC = {"add", "sub", "rsub", "mul", "neg", "abs", "pow", "sum", "prod", "cumsum", "mm"}
_ARITHMETIC |= {"bmm", "div", "floor_divide"}
#: Operators that give an infinity for a finite number by definition, and not for lack of range.
_POLES = {"div", "reciprocal", "rsqrt", "log", "log2", "log10", "log1p", "pow", "atanh", "logit"}
_FILLING = {"full", "full_like", "new_full", "fill", "masked_fill", "scalar_tensor", "where"}
_FILLING |= {"constant_pad_nd", "empty", "empty_like", "new_empty", "empty_strided"}


def name_of(operator: Any) -> str:
    """Return an operator's short name, such as `add` for `aten.add_.Tensor`."""
    return str(operator.__name__).partition(".")[0].strip("_")


class OperatorWatch(TorchDispatchMode):  # type: ignore[misc, unused-ignore]
    """Watches the operators of an eager call, and notes what makes its result unreliable."""

    def __init__(self) -> None:
        super().__init__()
        #: Why the result is not defined. Empty if it is.
        self.reason = ""
        self.has_picked_among_equals = False
        self.floats: set[torch.dtype] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(func), kwargs or {}
        before = tree_map_only(torch.Tensor, torch.clone, args) if func._schema.is_mutable else args
        result = func(*args, **kwargs)
        given, made = _dense(before), _dense(result)
        self.floats |= {tensor.dtype for tensor in made if tensor.is_floating_point()}
        if name in _PICKING and given and not kwargs.get("stable"):
            self.has_picked_among_equals |= given[0].unique().numel() < given[0].numel()
        if given and made and not self.reason:
            self.reason = _why_undefined(func, before, kwargs, made[0])
        return result


def _dense(value: Any) -> list[torch.Tensor]:
    tensors = (leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor))
    return [each for each in tensors if each.layout == torch.strided and not each.is_complex()]


def _why_undefined(func: Any, args: Any, kwargs: Any, result: torch.Tensor) -> str:
    """Return why one operator's result is not defined, or an empty string."""
    name, given = name_of(func), _dense(args)
    if name in ("to_copy", "copy") and _does_not_fit(given[-1], result.dtype):
        return "a float does not fit the integer type that it is cast to"
    if name in _ARITHMETIC and _overflows(func, args, kwargs, result):
        return "a signed integer overflows"
    if "shift" in name and _shifts_too_far(args[1], result):
        return "a shift is negative, or as wide as its type"
    if name.startswith("grid_sampler") and not (given[1].abs() < 2**30).all():
        return "a sampling grid is not finite"
    if _writes_twice(name, args, kwargs):
        return "an element is written twice"
    has_a_pole = name in _FILLING or (name in _POLES and any((each == 0).any() for each in given))
    if not has_a_pole and result.isinf().any() and all(each.isfinite().all() for each in given):
        return "a float overflows in eager"
    may_hide_it = "norm" in name or (not has_a_pole and result.isnan().any())
    if may_hide_it and any(map(_has_huge_values, given)):
        return "a square overflows inside an operator"
    return ""


def _has_huge_values(tensor: torch.Tensor) -> bool:
    if not (tensor.is_floating_point() and tensor.isfinite().all()):
        return False
    return bool((tensor.abs() > torch.finfo(tensor.dtype).max ** 0.5).any())


def _does_not_fit(tensor: torch.Tensor, dtype: torch.dtype) -> bool:
    if not tensor.is_floating_point() or dtype.is_floating_point or dtype == torch.bool:
        return False
    limits, wide = torch.iinfo(dtype), tensor.double()
    return not ((wide > limits.min - 1.0) & (wide < limits.max + 1.0)).all()


def _overflows(func: Any, args: Any, kwargs: Any, result: torch.Tensor) -> bool:
    """Return whether int32 or int64 arithmetic overflows. C++ widens narrower types first."""
    if result.dtype not in (torch.int32, torch.int64) or "dtype" in kwargs:
        return False
    exact = func(*tree_map_only(torch.Tensor, torch.Tensor.double, args), **kwargs)
    return bool((exact.abs() >= torch.iinfo(result.dtype).max + 1.0).any())


def _shifts_too_far(by: Any, result: torch.Tensor) -> bool:
    by = torch.as_tensor(by)
    return bool(((by < 0) | (by >= 8 * result.element_size())).any())


def _writes_twice(name: str, args: Any, kwargs: Any) -> bool:
    if name in ("scatter", "index_copy") and len(args) == 4 and not kwargs:
        is_a_tensor = isinstance(args[3], torch.Tensor)
        axis = args[1] if name == "scatter" else 0
        ordered = torch.atleast_1d(args[2]).sort(axis).values
        return is_a_tensor and bool((ordered.diff(dim=axis) == 0).any())
    if name.removesuffix("_impl") == "index_put" and not any(args[3:4]) and args[2].numel() > 1:
        indices = [each for each in args[1] if each is not None and each.dtype != torch.bool]
        if indices:
            places = torch.stack(torch.broadcast_tensors(*indices)).reshape(len(indices), -1)
            return bool(places.unique(dim=1).shape != places.shape)
    return False
