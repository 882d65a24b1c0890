"""Vary the values of a call's tensors. That needs no new graph."""

from __future__ import annotations

import functools
import math
import zlib
from collections.abc import Callable

import torch

from compileci.harness.spec import Call
from compileci.harness.values.replacing import given_tensors
from compileci.harness.variations.changes import CallChange, Stage, tensor_change, tensor_choices

#: Makes a tensor's new values from it, and from numbers of its shape that are uniform in [0, 1).
Recipe = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def _fill_some(value: Callable[[torch.dtype], float]) -> Recipe:
    """Return a recipe that fills about a quarter of the elements, and at least one."""
    return lambda x, u: x.masked_fill((u < 0.25) | (u == u.min()), value(x.dtype))


def _fill_all(value: Callable[[torch.dtype], float]) -> Recipe:
    return lambda x, _: torch.full_like(x, value(x.dtype))


def _signs(u: torch.Tensor) -> torch.Tensor:
    return torch.where(u < 0.5, -1, 1)


def _ties(x: torch.Tensor, u: torch.Tensor) -> torch.Tensor:
    """Fill a tensor with its first three values, so that many elements are equal."""
    return x.flatten()[(u * min(3, x.numel())).long()]


def _scale(exponent: float) -> Recipe:
    """Return a recipe that multiplies by a power of the dtype's largest number."""
    return lambda x, _: x * torch.finfo(x.dtype).max ** exponent


_FOR_ALL: dict[str, Recipe] = {
    "other values": lambda x, u: x.flatten()[u.flatten().argsort()].reshape(x.shape),
    "some zeros": _fill_some(lambda _: 0),
    "only zeros": _fill_all(lambda _: 0),
    "only ones": _fill_all(lambda _: 1),
    "ties": _ties,
}
_FOR_FLOATS: dict[str, Recipe] = {
    "mixed signs": lambda x, u: x * _signs(u),
    "negative values": lambda x, _: -x.abs(),
    "wider values": lambda _, u: u * 20 - 10,
    "whole numbers": lambda _, u: (u * 12 - 6).round(),
    "halves": lambda _, u: (u * 12 - 6).round() + 0.5,
    "some negative zeros": _fill_some(lambda _: -0.0),
    "large values": lambda x, u: x * _signs(u) * 200,
    "huge values": _scale(0.3),
    "values whose squares overflow": _scale(0.6),
    "tiny values": _scale(-0.3),
    "values whose squares underflow": _scale(-0.7),
    "some NaN": _fill_some(lambda _: math.nan),
    "only NaN": _fill_all(lambda _: math.nan),
    "some infinities": _fill_some(lambda _: math.inf),
    "some negative infinities": _fill_some(lambda _: -math.inf),
    "only infinities": _fill_all(lambda _: math.inf),
    "only negative infinities": _fill_all(lambda _: -math.inf),
}
_FOR_INTEGERS: dict[str, Recipe] = {
    "mixed signs": lambda x, u: x * _signs(u),
    "wider values": lambda x, u: (u * 256).long() - (128 if x.dtype.is_signed else 0),
    "some -1": _fill_some(lambda dtype: -1 if dtype.is_signed else 1),
    "the largest integer": _fill_some(lambda dtype: torch.iinfo(dtype).max),
    "the smallest integer": _fill_some(lambda dtype: torch.iinfo(dtype).min),
    "only the largest integer": _fill_all(lambda dtype: torch.iinfo(dtype).max),
}


def _recipes_for(tensor: torch.Tensor) -> dict[str, Recipe]:
    if tensor.is_floating_point() or tensor.is_complex():
        return _FOR_ALL | _FOR_FLOATS
    return _FOR_ALL if tensor.dtype == torch.bool else _FOR_ALL | _FOR_INTEGERS


def list_changes(call: Call, seed: int) -> list[CallChange]:
    """Return the changes for a call with its final dtypes. Each spares other types of tensor."""
    tensors, found = given_tensors(call), []
    for which in tensor_choices(call):
        chosen = tensors if which is None else [tensors[which]]
        for name in dict.fromkeys(name for tensor in chosen for name in _recipes_for(tensor)):
            change = functools.partial(_apply_recipe, name, seed)
            found.append(tensor_change(name, Stage.VALUES, which, change))
    return found


def _apply_recipe(name: str, seed: int, tensor: torch.Tensor) -> torch.Tensor:
    recipe = _recipes_for(tensor).get(name)
    if recipe is None or not tensor.numel():
        return tensor
    # With its first element in the seed, two tensors of one shape get their NaN in other places.
    first = zlib.crc32(str(tensor.flatten()[0].item()).encode()) % 1000
    generator = torch.Generator().manual_seed(seed * 1000 + first)
    uniform = torch.rand(tensor.shape, generator=generator, dtype=torch.float32, device="cpu")
    return torch.empty_like(tensor).copy_(recipe(tensor, uniform.to(tensor.device)))
