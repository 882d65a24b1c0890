"""Tell whether a hunt's difference is rounding: nudge eager, and see if it moves as much."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from compileci.harness.calls.undefined import name_of
from compileci.harness.values import rounding

#: A smaller share of an element or of the usual size is not worth a finding. The coarsest type
#: that the call computes in decides.
_WORTH = {torch.bfloat16: 0.1, torch.float16: 0.05, torch.float32: 1e-3, torch.float64: 1e-7}
#: A few tries do not find the furthest that rounding can move an element.
_MARGIN = 8
#: Operators that do not round, beside views.
_EXACT = {
    *("clone", "copy", "cat", "stack", "index", "index_select", "index_put", "gather", "scatter"),
    *("flip", "roll", "repeat", "constant_pad_nd", "where", "masked_fill", "fill", "zero", "sort"),
    *("full", "full_like", "new_full", "zeros", "zeros_like", "new_zeros", "ones", "ones_like"),
    *("new_ones", "eye", "arange", "scalar_tensor", "lift_fresh", "unsafe_view", "tril", "triu"),
    *("floor", "ceil", "round", "trunc", "sign", "abs", "neg", "relu", "clamp", "clamp_min"),
    *("clamp_max", "max", "min", "amax", "amin", "aminmax", "maximum", "minimum"),
}
#: Operators that are exact for whole numbers.
_EXACT_IF_WHOLE = {"add", "sub", "rsub", "mul", "sum", "cumsum", "to_copy"}


class Nudging(TorchDispatchMode):  # type: ignore[misc, unused-ignore]
    """Moves each result that was rounded by one unit in its last place, and spoils new memory.

    The first turn moves all up, the second all down, and the others each element at random.
    """

    def __init__(self, turn: int) -> None:
        super().__init__()
        self._turn = turn
        self._generator = torch.Generator().manual_seed(turn)

    def nudged(self, tensor: torch.Tensor, *, zeros: bool = False) -> torch.Tensor:
        """Move each element by one unit in its last place. Zeros stay, unless `zeros` is set."""
        if tensor.is_complex():
            parts = self.nudged(torch.view_as_real(tensor.resolve_conj()), zeros=zeros)
            return torch.view_as_complex(parts.contiguous())
        up = torch.rand(tensor.shape, generator=self._generator, device="cpu") < 0.5
        up = up if self._turn > 1 else torch.full_like(up, self._turn == 0)
        moved = tensor.nextafter(torch.where(up, math.inf, -math.inf).to(tensor))
        if zeros:  # by enough to outlast a sum with ordinary numbers
            step = torch.where(up, 1, -1).to(tensor) * torch.finfo(tensor.dtype).eps
            moved = torch.where(tensor == 0, step, moved)
        return torch.where(
            moved.isfinite() & tensor.isfinite() & ((tensor != 0) | zeros), moved, tensor
        )

    def nudge_in_place(self, tensors: Iterable[torch.Tensor], *, zeros: bool) -> None:
        """Nudge those of a call's inputs that are floats."""
        for tensor in filter(is_a_float, tensors):
            data = tensor.data.as_subclass(torch.Tensor)
            data.copy_(self.nudged(data, zeros=zeros))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = name_of(func)
        is_exact = name in _EXACT or func.is_view or torch.Tag.inplace_view in func.tags
        is_exact = is_exact or (name in _EXACT_IF_WHOLE and _are_whole((args, kwargs)))
        result = func(*args, **(kwargs or {}))
        for tensor in () if is_exact else filter(is_a_float, tree_leaves(result)):
            if "empty" in name:
                # NaN is far from all that memory may hold, and a number is far from NaN.
                tensor.fill_(math.nan if self._turn == 1 else 1000.0 * (self._turn + 1))
            elif not (name == "to_copy" and tensor.element_size() >= args[0].element_size()):
                tensor.copy_(self.nudged(tensor))
        return result


def is_a_float(value: Any) -> bool:
    """Return whether a value is a dense tensor whose elements can be nudged one by one."""
    is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    if not (is_dense and (value.is_floating_point() or value.is_complex())):
        return False
    return all(step or size < 2 for size, step in zip(value.shape, value.stride(), strict=True))


def _are_whole(values: Any) -> bool:
    leaves = (leaf for leaf in tree_leaves(values) if isinstance(leaf, (torch.Tensor, float)))
    return all(not widened(torch.as_tensor(leaf)).frac().any() for leaf in leaves)


def is_real(
    got: list[torch.Tensor],
    want: list[torch.Tensor],
    others: Iterable[list[torch.Tensor]],
    floats: set[torch.dtype],
) -> bool:
    """Return whether most wrong elements stay put in `others`, which eager gives when nudged.

    `floats` are the types that the call computes in. Where it has any, integers may be one off.
    """
    share = max((_WORTH.get(dtype, 0.1) for dtype in floats), default=0.0)
    allowed = [_allowed(tensor, share) for tensor in want]
    gaps = [distance(mine, theirs) for mine, theirs in zip(got, want, strict=True)]
    left = [gap > limit for gap, limit in zip(gaps, allowed, strict=True)]
    wrong = _count(left)
    for other in others if wrong else ():
        if [tensor.shape for tensor in other] != [tensor.shape for tensor in want]:
            return False
        for index, tensor in enumerate(other):
            moved = distance(tensor, want[index])
            left[index] &= (moved <= allowed[index]) & (gaps[index] > _MARGIN * moved)
        if 2 * _count(left) <= wrong:
            return False
    return wrong > 0


def _count(masks: list[torch.Tensor]) -> int:
    return sum(int(mask.sum()) for mask in masks)


def _allowed(want: torch.Tensor, share: float) -> torch.Tensor:
    """Return for each element the largest gap that is not worth a finding."""
    wide = widened(want)
    if want.is_floating_point() or want.is_complex():
        sizes = wide.abs().nan_to_num(0.0, 0.0)
        return share * sizes.clamp(min=rounding.usual_size(wide)) + torch.finfo(want.dtype).tiny
    # Eager resizes uint8 in fixed point, and so without any float of its own.
    is_rounded = want.dtype == torch.uint8 or (share and want.dtype != torch.bool)
    return (wide.abs() * share).clamp(min=1 if is_rounded else 0)


def distance(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """Return the distance of each element, which is infinite where only one is NaN or infinite."""
    a, b = widened(one), widened(other)
    if a.shape != b.shape:  # only one is complex
        return torch.full_like(b, math.inf)
    is_equal = (a == b) | (a.isnan() & b.isnan())
    return torch.where(is_equal, 0, (a - b).abs().nan_to_num(math.inf, math.inf))


def widened(tensor: torch.Tensor) -> torch.Tensor:
    """Return any tensor as dense float64 on the CPU, with two numbers for each complex one."""
    plain = tensor.detach().cpu().as_subclass(torch.Tensor).resolve_conj()
    plain = plain if plain.layout == torch.strided else plain.to_dense()
    return (torch.view_as_real(plain) if plain.is_complex() else plain).double()
