"""Make the changes that need another graph: sizes, dtypes, layouts, shared memory and modes.

Each `vary_` function yields sequences of changes. A sequence goes through one compiled function.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import random
from collections.abc import Callable, Iterator
from typing import Any

import torch

from compileci.harness.checks import derivatives
from compileci.harness.runtime.modes import Modes
from compileci.harness.spec import Call
from compileci.harness.values.replacing import (
    given_tensors,
    map_tensors,
    replace_tensors,
    wrap_like,
)
from compileci.harness.values.tensors import is_inexact
from compileci.harness.values.walking import held_by, tensors_in
from compileci.harness.variations.changes import CallChange, Stage, tensor_change, tensor_choices
from compileci.protocol.diffing import Rank

Sequences = Iterator[list[CallChange]]

#: Sizes around the widths of vectors, from 8 floats to 64 bytes.
_WIDTHS = (2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65)
#: From about this many elements on, inductor uses several threads, and sums in other ways.
_LARGE = 150_000
_USUAL_DTYPES = (torch.uint8, torch.bfloat16, torch.float64, torch.float16, torch.int64)
_RARE_DTYPES = (torch.float32, torch.int32, torch.int8, torch.bool, torch.complex64)


def vary_sizes(call: Call, rng: random.Random) -> Sequences:
    """Yield other sizes and ranks.

    An axis is counted from the end, and changes in every tensor that has its size there.
    """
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
        found += [[make_resizing(axis, size, new) for new in each] for each in lists]
    of_rank = functools.partial(tensor_change, stage=Stage.SIZES, rank=Rank.FOREIGN)
    found.append([of_rank("a leading axis more", which=None, change=lambda x: x[None])])
    found.append([of_rank("a leading axis less", which=None, change=lambda x: x[0])])
    found += [
        [of_rank("a single number", which=which, change=lambda x: x.flatten()[0].clone())]
        for which in tensor_choices(call)
    ]
    yield from rng.sample(found, len(found))


def make_resizing(axis: int, old: int, new: int, stage: Stage = Stage.SIZES) -> CallChange:
    """Return a change of one axis from one size to another, which repeats or cuts the values."""

    def resized(tensor: torch.Tensor) -> torch.Tensor:
        has_it = tensor.ndim >= -axis and tensor.shape[axis] == old
        # A tensor of another rank, such as labels beside scores, may have the size elsewhere.
        elsewhere = [at for at, size in enumerate(tensor.shape) if size == old and old > 1]
        if not (has_it or elsewhere):
            return tensor
        chosen = torch.arange(new, device=tensor.device) % old
        return tensor.index_select(axis if has_it else elsewhere[0], chosen)

    name = f"size {new} in place of {old} on axis {axis}" if new != old else ""
    return tensor_change(name, stage, None, resized, Rank.ORDINARY if new else Rank.EXTREME)


def make_larger_batch(call: Call) -> CallChange:
    """Return a change that triples the first axis of the largest tensor, and of those like it."""
    samples = max(given_tensors(call), key=torch.Tensor.numel).shape[:1]

    def tripled(tensor: torch.Tensor) -> torch.Tensor:
        return torch.cat([tensor] * 3) if samples and tensor.shape[:1] == samples else tensor

    return tensor_change("three times the batch", Stage.SIZES, None, tripled)


def make_shrinking(rows: int, columns: int) -> CallChange:
    """Return a change that cuts the last two axes, to make a finding easier to read."""

    def cut(tensor: torch.Tensor) -> torch.Tensor:
        index = [slice(rows), slice(columns)][2 - min(tensor.ndim, 2) :]
        return tensor[(..., *index)].clone()

    return tensor_change("", Stage.SHRINKING, None, cut)


def vary_dtypes(call: Call, rng: random.Random) -> Sequences:
    """Yield other dtypes, for all tensors of the first one's dtype and then for single ones.

    "All" includes the weights of modules.
    """
    tensors = given_tensors(call)
    order = [*rng.sample(_USUAL_DTYPES, len(_USUAL_DTYPES)), *_RARE_DTYPES]
    for which, dtype in itertools.product(tensor_choices(call), order):
        old, name = tensors[which or 0].dtype, str(dtype).removeprefix("torch.")
        converted = functools.partial(_convert, dtype)
        if dtype != old and which is None:
            are_floats = old.is_floating_point and dtype.is_floating_point
            is_alike = are_floats or {old, dtype} == {torch.int32, torch.int64}
            change = functools.partial(_change_all_of_dtype, old, converted)
            rank = Rank.ORDINARY if is_alike else Rank.FOREIGN
            yield [CallChange(name, Stage.DTYPES, change, rank=rank)]
        elif dtype != old:
            yield [tensor_change(name, Stage.DTYPES, which, converted, Rank.FOREIGN)]


def _change_all_of_dtype(
    dtype: torch.dtype, change: Callable[[torch.Tensor], torch.Tensor], call: Call
) -> Call:
    tensors = tensors_in((call.args, call.kwargs))
    return map_tensors(call, (tensor for tensor in tensors if tensor.dtype == dtype), change)


def _convert(dtype: torch.dtype, tensor: torch.Tensor) -> torch.Tensor:
    """Convert a tensor, and scale it between integers and floats.

    Otherwise fractions would all become zero, and the levels of an image too large.
    """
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


def _with_gaps(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.repeat_interleave(2, -1)[..., ::2]


def _with_an_offset(tensor: torch.Tensor) -> torch.Tensor:
    return torch.cat([tensor.flatten()[:1], tensor.flatten()])[1:].view(tensor.shape)


_LAYOUTS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "channels last": lambda x: x.movedim(-3, -1).contiguous().movedim(-1, -3) if x.ndim > 2 else x,
    "transposed": lambda x: x.mT.contiguous().mT if x.ndim > 1 else x,
    "every second element": lambda x: _with_gaps(x) if x.ndim else x,
    "rows of a wider tensor": lambda x: torch.cat([x, x], -1)[..., : x.shape[-1]] if x.ndim else x,
    "expanded": lambda x: x[:1].clone().expand(x.shape) if x.ndim else x,
    "a storage offset": _with_an_offset,
}


def vary_layouts(call: Call, rng: random.Random) -> Sequences:
    """Yield other places in memory for the same values. Only `expanded` changes the values."""
    rank = max((tensor.ndim for tensor in given_tensors(call)), default=0)
    names = list(_LAYOUTS)[max(0, 3 - max(rank, 1)) :]
    for which in tensor_choices(call):
        for name in rng.sample(names, len(names)):
            yield [tensor_change(name, Stage.LAYOUTS, which, _LAYOUTS[name])]


def vary_sharing(call: Call, _rng: random.Random) -> Sequences:
    """Yield two arguments that are one tensor or that overlap, beside a call with them apart."""
    tensors = given_tensors(call)[:4]
    for first, second in itertools.combinations(range(len(tensors)), 2):
        a, b = tensors[first], tensors[second]
        names, apart = f"tensors {first + 1} and {second + 1}", CallChange("", Stage.SHARING)
        if (a.dtype, a.shape) == (b.dtype, b.shape):
            same = functools.partial(_make_identical, first, second)
            yield [CallChange(f"{names} are the same", Stage.SHARING, same), apart]
        if a.dtype == b.dtype:
            overlapping = functools.partial(_make_overlapping, first, second)
            name = f"{names} overlap"
            yield [apart, CallChange(name, Stage.SHARING, overlapping, rank=Rank.FOREIGN)]


def _make_identical(first: int, second: int, call: Call) -> Call:
    tensors = given_tensors(call)
    return replace_tensors(call, {id(tensors[second]): tensors[first]})


def _make_overlapping(first: int, second: int, call: Call) -> Call:
    a, b = (given_tensors(call)[index] for index in (first, second))
    memory = torch.cat([each.detach().as_subclass(torch.Tensor).flatten() for each in (a, b)])
    start = a.numel() // 2
    views = memory[: a.numel()].view(a.shape), memory[start : start + b.numel()].view(b.shape)
    return replace_tensors(call, {id(a): wrap_like(a, views[0]), id(b): wrap_like(b, views[1])})


def vary_modes(call: Call, modes: Modes) -> Sequences:
    """Yield gradients on and off, train and eval, and more calls of an object that has a state."""
    tensors = tensors_in((call.args, call.kwargs))
    on, off = {"grad": True, "inference": False}, {"grad": False}
    if any(is_inexact(tensor) and not tensor.requires_grad for tensor in given_tensors(call)):
        differentiable = functools.partial(derivatives.require_gradients, mutates=False)
        yield [CallChange("with gradients", Stage.MODES, differentiable, on)]
    if modes.grad and any(tensor.requires_grad for tensor in tensors):
        yield [CallChange("without gradients", Stage.MODES, modes=off), CallChange("", Stage.MODES)]
    if call.args and not isinstance(call.args[0], torch.Tensor) and held_by(call.args[0]):
        yield [CallChange("three calls of the same object", Stage.MODES, times=3)]
    if modules := [each for each in call.args if isinstance(each, torch.nn.Module)]:
        training = not modules[0].training
        switched = functools.partial(_set_training, training)
        yield [CallChange("train" if training else "eval", Stage.MODES, switched)]
        evaluating = functools.partial(_set_training, False)
        yield [CallChange("eval without gradients", Stage.MODES, evaluating, off)]


def vary_surroundings(modes: Modes) -> Sequences:
    """Yield other settings of torch around the call."""
    others: dict[str, dict[str, Any]] = {
        "under autocast to bfloat16": {"autocast": torch.bfloat16},
        "with the default dtype float64": {"default_dtype": torch.float64},
        "under inference mode": {"inference": True, "grad": False},
        "under autocast to float16": {"autocast": torch.float16},
        "with the default dtype bfloat16": {"default_dtype": torch.bfloat16},
    }
    for name, changed in others.items():
        if dataclasses.replace(modes, **changed) != modes:
            yield [CallChange(name, Stage.MODES, modes=changed)]


def _set_training(training: bool, call: Call) -> Call:
    copy = replace_tensors(call, {})
    for each in copy.args:
        if isinstance(each, torch.nn.Module):
            each.train(training)
    return copy
