"""Changes that need another graph: sizes, dtypes, layouts, shared memory and modes.

Each function gives several sequences of changes. A sequence goes through one compiled function.
"""

from __future__ import annotations

import functools
import itertools
import math
import random
from collections.abc import Callable, Iterator

import torch

from compileci.harness.checks import derivatives
from compileci.harness.runtime.modes import Modes
from compileci.harness.spec import Call
from compileci.harness.values.tensors import is_inexact
from compileci.harness.values.walking import held_by, tensors_in
from compileci.harness.variations.changes import (
    Change,
    Stage,
    each_and_all,
    given_tensors,
    like,
    on_tensors,
    with_changed,
    with_replaced,
)

Sequences = Iterator[list[Change]]

#: Around the widths of vectors, from 8 floats to 64 bytes.
_WIDTHS = (2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65)
#: From about here on, inductor uses several threads, and sums in other ways.
_LARGE = 150_000
_USUAL_DTYPES = (torch.uint8, torch.bfloat16, torch.float64, torch.float16, torch.int64)
_RARE_DTYPES = (torch.float32, torch.int32, torch.int8, torch.bool, torch.complex64)


def sizes(call: Call, rng: random.Random) -> Sequences:
    """An axis is counted from the end. It changes in every tensor that has its size there."""
    tensors = given_tensors(call)
    if not tensors:
        return
    largest = max(tensors, key=torch.Tensor.numel)
    found = []
    for axis in range(-largest.ndim, 0):
        size = largest.shape[axis]
        large = math.ceil(_LARGE * size / max(largest.numel(), 1)) | 1
        others = [other for other in dict.fromkeys(largest.shape) if other != size]
        lists = [[0], [1, size], rng.sample(_WIDTHS, 6), [max(large, 2 * size + 1), size]]
        lists += [[rng.choice(others), size]] if others else []
        found += [[_resizing(axis, size, new) for new in each] for each in lists]
    found.append([on_tensors("a leading axis more", Stage.SIZES, None, lambda x: x[None])])
    found.append([on_tensors("a leading axis less", Stage.SIZES, None, lambda x: x[0])])
    found += [
        [on_tensors("a single number", Stage.SIZES, which, lambda x: x.flatten()[0].clone())]
        for which in each_and_all(call)
    ]
    yield from rng.sample(found, len(found))


def _resizing(axis: int, old: int, new: int) -> Change:
    def resized(tensor: torch.Tensor) -> torch.Tensor:
        has_it = tensor.ndim >= -axis and tensor.shape[axis] == old
        # A tensor of another rank, such as labels beside scores, may have the size elsewhere.
        elsewhere = [at for at, size in enumerate(tensor.shape) if size == old and old > 1]
        if not (has_it or elsewhere):
            return tensor
        chosen = torch.arange(new, device=tensor.device) % old
        return tensor.index_select(axis if has_it else elsewhere[0], chosen)

    name = f"size {new} in place of {old} on axis {axis}" if new != old else ""
    return on_tensors(name, Stage.SIZES, None, resized)


def shrinking(rows: int, columns: int) -> Change:
    """For a finding: cut the last two axes."""

    def cut(tensor: torch.Tensor) -> torch.Tensor:
        index = [slice(rows), slice(columns)][2 - min(tensor.ndim, 2) :]
        return tensor[(..., *index)].clone()

    return on_tensors("", Stage.SHRINKING, None, cut)


def dtypes(call: Call, rng: random.Random) -> Sequences:
    """Of all tensors that have the first one's dtype, weights too; and then of single ones."""
    tensors = given_tensors(call)
    order = [*rng.sample(_USUAL_DTYPES, len(_USUAL_DTYPES)), *_RARE_DTYPES]
    for which, dtype in itertools.product(each_and_all(call), order):
        old, name = tensors[which or 0].dtype, str(dtype).removeprefix("torch.")
        converted = functools.partial(_converted, dtype)
        if dtype != old and which is None:
            yield [Change(name, Stage.DTYPES, functools.partial(_all_of, old, converted))]
        elif dtype != old:
            yield [on_tensors(name, Stage.DTYPES, which, converted)]


def _all_of(dtype: torch.dtype, change: Callable[[torch.Tensor], torch.Tensor], call: Call) -> Call:
    tensors = tensors_in((call.args, call.kwargs))
    return with_changed(call, (tensor for tensor in tensors if tensor.dtype == dtype), change)


def _converted(dtype: torch.dtype, tensor: torch.Tensor) -> torch.Tensor:
    """Fractions would all become zero, and levels of an image too large."""
    if is_inexact(tensor) == (dtype.is_floating_point or dtype.is_complex):
        return tensor.to(dtype)
    if not is_inexact(tensor):
        return tensor.to(dtype) / (255 if tensor.dtype == torch.uint8 else 1)
    if dtype == torch.bool:
        return tensor.real > tensor.real.mean()
    limits = torch.iinfo(dtype)
    factor = min(255, limits.max) if tensor.numel() and tensor.abs().max() <= 1 else 10
    return (
        (tensor.real * factor).round().clamp(max(limits.min, -1e6), min(limits.max, 1e6)).to(dtype)
    )


def _sliced(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.repeat_interleave(2, -1)[..., ::2]


def _with_an_offset(tensor: torch.Tensor) -> torch.Tensor:
    return torch.cat([tensor.flatten()[:1], tensor.flatten()])[1:].view(tensor.shape)


_LAYOUTS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "channels last": lambda x: x.movedim(-3, -1).contiguous().movedim(-1, -3) if x.ndim > 2 else x,
    "transposed": lambda x: x.mT.contiguous().mT if x.ndim > 1 else x,
    "every second element": lambda x: _sliced(x) if x.ndim else x,
    "rows of a wider tensor": lambda x: torch.cat([x, x], -1)[..., : x.shape[-1]] if x.ndim else x,
    "expanded": lambda x: x[:1].clone().expand(x.shape) if x.ndim else x,
    "a storage offset": _with_an_offset,
}


def layouts(call: Call, rng: random.Random) -> Sequences:
    """The same values, but for `expanded`, at other places in memory."""
    rank = max((tensor.ndim for tensor in given_tensors(call)), default=0)
    names = list(_LAYOUTS)[max(0, 3 - max(rank, 1)) :]
    for which in each_and_all(call):
        for name in rng.sample(names, len(names)):
            yield [on_tensors(name, Stage.LAYOUTS, which, _LAYOUTS[name])]


def sharing(call: Call, _rng: random.Random) -> Sequences:
    """Two arguments that are one tensor, or that overlap. Then they are apart again."""
    tensors = given_tensors(call)[:4]
    for first, second in itertools.combinations(range(len(tensors)), 2):
        a, b = tensors[first], tensors[second]
        names, apart = f"tensors {first + 1} and {second + 1}", Change("", Stage.SHARING)
        if (a.dtype, a.shape) == (b.dtype, b.shape):
            same = functools.partial(_the_same, first, second)
            yield [Change(f"{names} are the same", Stage.SHARING, same), apart]
        if a.dtype == b.dtype:
            overlapping = functools.partial(_overlapping, first, second)
            yield [apart, Change(f"{names} overlap", Stage.SHARING, overlapping)]


def _the_same(first: int, second: int, call: Call) -> Call:
    tensors = given_tensors(call)
    return with_replaced(call, {id(tensors[second]): tensors[first]})


def _overlapping(first: int, second: int, call: Call) -> Call:
    a, b = (given_tensors(call)[index] for index in (first, second))
    memory = torch.cat([each.detach().as_subclass(torch.Tensor).flatten() for each in (a, b)])
    start = a.numel() // 2
    views = memory[: a.numel()].view(a.shape), memory[start : start + b.numel()].view(b.shape)
    return with_replaced(call, {id(a): like(a, views[0]), id(b): like(b, views[1])})


def modes(call: Call, under: Modes) -> Sequences:
    """Gradients on and off; train and eval; and more calls of an object, which has a state."""
    tensors = tensors_in((call.args, call.kwargs))
    on, off = {"grad": True, "inference": False}, {"grad": False}
    if any(is_inexact(tensor) and not tensor.requires_grad for tensor in given_tensors(call)):
        differentiable = functools.partial(derivatives.differentiable, mutates=False)
        yield [Change("with gradients", Stage.MODES, differentiable, on)]
    if under.grad and any(tensor.requires_grad for tensor in tensors):
        yield [Change("without gradients", Stage.MODES, modes=off), Change("", Stage.MODES)]
    if call.args and not isinstance(call.args[0], torch.Tensor) and held_by(call.args[0]):
        yield [Change("three calls of the same object", Stage.MODES, times=3)]
    if modules := [each for each in call.args if isinstance(each, torch.nn.Module)]:
        training = not modules[0].training
        switched = functools.partial(_in_training, training)
        yield [Change("train" if training else "eval", Stage.MODES, switched)]
        evaluating = functools.partial(_in_training, False)
        yield [Change("eval without gradients", Stage.MODES, evaluating, off)]


def _in_training(training: bool, call: Call) -> Call:
    copy = with_replaced(call, {})
    for each in copy.args:
        if isinstance(each, torch.nn.Module):
            each.train(training)
    return copy
