"""Give a call's tensors other sizes, in a way that one dynamic graph should serve."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass

import torch

from compileci.harness.spec import Call
from compileci.harness.values.replacing import given_tensors, replace_tensors, wrap_like

#: The shape of each of a call's `given_tensors`.
Shapes = tuple[tuple[int, ...], ...]

#: No tensor grows beyond this many elements.
MAX_ELEMENTS = 1 << 22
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

    def change(self, call: Call, new: int) -> Call:
        """Return the call with another size in place of this one. The values repeat."""
        shapes = tuple(tuple(new if n == self.value else n for n in s) for s in shapes_of(call))
        return with_shapes(call, self.has_a_self, shapes, may_repeat=True)


def shapes_of(call: Call) -> Shapes:
    return tuple(tuple(tensor.shape) for tensor in given_tensors(call))


def with_shapes(call: Call, has_a_self: bool, shapes: Shapes, *, may_repeat: bool = False) -> Call:
    """Return the call with its tensors cut or tiled to these shapes. Parameters and state stay.

    Unless they `may_repeat`, each new slice of floats is scaled and no longer all zeros, and what
    may be indices is kept below the sizes that have shrunk.
    """
    data, resized = set(map(id, _data_of(call, has_a_self))), {}
    generator = None if may_repeat else torch.Generator().manual_seed(0)
    changes = zip(itertools.chain(*shapes_of(call)), itertools.chain(*shapes), strict=True)
    shrunk = [] if may_repeat else [new for old, new in changes if 0 < new < old]
    for tensor, shape in zip(given_tensors(call), shapes, strict=True):
        are_indices = bool(shrunk) and tensor.dtype == torch.int64
        if id(tensor) in data and (tensor.shape != shape or are_indices):
            plain = tensor.detach().as_subclass(torch.Tensor)
            plain = plain.fmod(min(shrunk)) if are_indices else plain
            resized[id(tensor)] = wrap_like(tensor, _resize(plain, shape, generator))
    return replace_tensors(call, resized)


def _resize(
    tensor: torch.Tensor, shape: tuple[int, ...], generator: torch.Generator | None
) -> torch.Tensor:
    values = tensor
    for axis, (old, new) in enumerate(zip(tensor.shape, shape, strict=True)):
        if old and old != new:
            values = values.index_select(axis, torch.arange(new, device=tensor.device) % old)
            if generator and new > old and values.is_floating_point():
                factors = torch.rand(new - old, generator=generator, device="cpu") / 2 + 0.5
                added = values.narrow(axis, old, new - old).movedim(axis, -1)
                added.add_(not tensor.any()).mul_(factors.to(values))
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
    others = [larger] if max(grown) <= MAX_ELEMENTS else []
    return (*others, size - step) if size - step > 1 else tuple(others)


def _data_of(call: Call, has_a_self: bool) -> list[torch.Tensor]:
    """Return the tensors that a caller would give in other sizes: no parameters, and no state."""
    given = given_tensors(Call(*call.args[has_a_self:], **call.kwargs))
    return [tensor for tensor in given if not isinstance(tensor, torch.nn.Parameter)]
