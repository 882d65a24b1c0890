"""Give a call's tensors other sizes, in a way that one dynamic graph should serve."""

from __future__ import annotations

import functools
import itertools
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
    #: The sizes to try in its place, in this order.
    others: tuple[int, ...]
    has_a_self: bool

    def change(self, call: Call, new: int, factor: float = 1) -> Call:
        """Return the call with another size in place of this one.

        The values repeat, and floats are then multiplied by `factor`.
        """
        tensors = [each for each in _data_of(call, self.has_a_self) if self.value in each.shape]
        return map_tensors(call, tensors, functools.partial(self._resized, new, factor))

    def _resized(self, new: int, factor: float, tensor: torch.Tensor) -> torch.Tensor:
        values, chosen = tensor, torch.arange(new, device=tensor.device) % self.value
        for axis, size in enumerate(tensor.shape):
            if size == self.value:
                values = values.index_select(axis, chosen)
                if factor != 1 and new > size and values.is_floating_point():
                    values.narrow(axis, size, new - size).mul_(factor)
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
    sizes = (
        Size(size, tuple(at), _list_others(size, tensors), has_a_self)
        for size, at in axes.items()
        if size > 1
    )
    return list(itertools.islice(sizes, _MAX_SIZES))


def _list_others(size: int, tensors: list[torch.Tensor]) -> tuple[int, ...]:
    """Return a larger size and a smaller one, which keep as many of its divisors as they can."""
    step = next(step for step in range(size // 2, 0, -1) if not size % step)
    larger = 2 * size if size < _SMALL else size + step
    grown = (t.numel() * (larger / size) ** t.shape.count(size) for t in tensors if size in t.shape)
    others = [larger] if max(grown) <= _MAX_ELEMENTS else []
    return (*others, size - step) if size - step > 1 else tuple(others)


def _data_of(call: Call, has_a_self: bool) -> list[torch.Tensor]:
    """Return the tensors that a caller would give in other sizes: no parameters, and no state."""
    given = given_tensors(Call(*call.args[has_a_self:], **call.kwargs))
    return [tensor for tensor in given if not isinstance(tensor, torch.nn.Parameter)]
