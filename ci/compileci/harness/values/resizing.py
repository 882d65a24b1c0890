"""Give a call's tensors other sizes, in a way that one dynamic graph should serve."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import torch

from compileci.harness.spec import Call
from compileci.harness.values.replacing import given_tensors, map_tensors

#: No tensor grows beyond this many elements.
_MAX_ELEMENTS = 1 << 22
#: How many of a call's sizes are changed.
_MAX_SIZES = 6
#: A smaller size is doubled.
_SMALL = 16


@dataclass(frozen=True)
class Size:
    """One size of a call, in all axes that have it. Dynamo gives those one symbol."""

    value: int
    #: The index of a tensor and of one of its axes, for each place.
    axes: tuple[tuple[int, int], ...]
    has_a_self: bool

    @property
    def other(self) -> int:
        """Return a larger size, which keeps as many of this one's divisors as is affordable."""
        most = self.value if self.value < _SMALL else self.value // 2
        return self.value + next(step for step in range(most, 0, -1) if not self.value % step)

    def change(self, call: Call) -> Call:
        """Return the call with the other size in place of this one. The values repeat."""
        tensors = [each for each in _data_of(call, self.has_a_self) if self.value in each.shape]
        return map_tensors(call, tensors, self._resized)

    def _resized(self, tensor: torch.Tensor) -> torch.Tensor:
        values, chosen = tensor, torch.arange(self.other, device=tensor.device) % self.value
        for axis, size in enumerate(tensor.shape):
            values = values.index_select(axis, chosen) if size == self.value else values
        if tensor.is_contiguous():
            return values.contiguous()
        order = tensor.dim_order()
        like = torch.empty_permuted(values.shape, order, dtype=tensor.dtype, device=tensor.device)
        return like.copy_(values)


def list_sizes(call: Call, has_a_self: bool) -> list[Size]:
    """Return the sizes that can be changed. Dynamo makes a constant of each 0 and 1 anyway."""
    tensors, axes = _data_of(call, has_a_self), defaultdict(list)
    for index, tensor in enumerate(tensors):
        for axis, size in enumerate(tensor.shape):
            axes[size].append((index, axis))
    sizes = (Size(size, tuple(at), has_a_self) for size, at in axes.items() if size > 1)
    return [size for size in sizes if all(_fits(size, each) for each in tensors)][:_MAX_SIZES]


def _fits(size: Size, tensor: torch.Tensor) -> bool:
    factor = (size.other / size.value) ** tensor.shape.count(size.value)
    return bool(factor == 1 or tensor.numel() * factor <= _MAX_ELEMENTS)


def _data_of(call: Call, has_a_self: bool) -> list[torch.Tensor]:
    """Return the tensors that a caller would give in other sizes: no parameters, and no state."""
    given = given_tensors(Call(*call.args[has_a_self:], **call.kwargs))
    return [tensor for tensor in given if not isinstance(tensor, torch.nn.Parameter)]
