"""Other values for a call's tensors. They need no new graph."""

from __future__ import annotations

import functools
import math
import zlib
from collections.abc import Callable

import torch

from compileci.harness.spec import Call
from compileci.harness.variations.changes import (
    Change,
    Stage,
    each_and_all,
    given_tensors,
    on_tensors,
)

#: From a tensor, and numbers of its shape that are uniform in [0, 1), to its new values.
Recipe = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def _some(value: Callable[[torch.dtype], float]) -> Recipe:
    """About a quarter of the elements, and at least one."""
    return lambda x, u: x.masked_fill((u < 0.25) | (u == u.min()), value(x.dtype))


def _all(value: Callable[[torch.dtype], float]) -> Recipe:
    return lambda x, _: torch.full_like(x, value(x.dtype))


def _signs(u: torch.Tensor) -> torch.Tensor:
    return torch.where(u < 0.5, -1, 1)


def _ties(x: torch.Tensor, u: torch.Tensor) -> torch.Tensor:
    return x.flatten()[(u * min(3, x.numel())).long()]


def _scaled(exponent: float) -> Recipe:
    """By a power of the largest number of its type."""
    return lambda x, _: x * torch.finfo(x.dtype).max ** exponent


_FOR_ALL: dict[str, Recipe] = {
    "other values": lambda x, u: x.flatten()[u.flatten().argsort()].reshape(x.shape),
    "some zeros": _some(lambda _: 0),
    "only zeros": _all(lambda _: 0),
    "only ones": _all(lambda _: 1),
    "ties": _ties,
}
_FOR_FLOATS: dict[str, Recipe] = {
    "mixed signs": lambda x, u: x * _signs(u),
    "negative values": lambda x, _: -x.abs(),
    "wider values": lambda _, u: u * 20 - 10,
    "whole numbers": lambda _, u: (u * 12 - 6).round(),
    "halves": lambda _, u: (u * 12 - 6).round() + 0.5,
    "some negative zeros": _some(lambda _: -0.0),
    "large values": lambda x, u: x * _signs(u) * 200,
    "huge values": _scaled(0.3),
    "values whose squares overflow": _scaled(0.6),
    "tiny values": _scaled(-0.3),
    "values whose squares underflow": _scaled(-0.7),
    "some NaN": _some(lambda _: math.nan),
    "only NaN": _all(lambda _: math.nan),
    "some infinities": _some(lambda _: math.inf),
    "some negative infinities": _some(lambda _: -math.inf),
    "only infinities": _all(lambda _: math.inf),
    "only negative infinities": _all(lambda _: -math.inf),
}
_FOR_INTEGERS: dict[str, Recipe] = {
    "mixed signs": lambda x, u: x * _signs(u),
    "wider values": lambda x, u: (u * 256).long() - (128 if x.dtype.is_signed else 0),
    "some -1": _some(lambda dtype: -1 if dtype.is_signed else 1),
    "the largest integer": _some(lambda dtype: torch.iinfo(dtype).max),
    "the smallest integer": _some(lambda dtype: torch.iinfo(dtype).min),
    "only the largest integer": _all(lambda dtype: torch.iinfo(dtype).max),
}


def _recipes_for(tensor: torch.Tensor) -> dict[str, Recipe]:
    if tensor.is_floating_point() or tensor.is_complex():
        return _FOR_ALL | _FOR_FLOATS
    return _FOR_ALL if tensor.dtype == torch.bool else _FOR_ALL | _FOR_INTEGERS


def changes(call: Call, seed: int) -> list[Change]:
    """For a call that has its dtypes already. A change spares tensors of other types."""
    tensors, found = given_tensors(call), []
    for which in each_and_all(call):
        chosen = tensors if which is None else [tensors[which]]
        for name in dict.fromkeys(name for tensor in chosen for name in _recipes_for(tensor)):
            change = functools.partial(_changed, name, seed)
            found.append(on_tensors(name, Stage.VALUES, which, change))
    return found


def _changed(name: str, seed: int, tensor: torch.Tensor) -> torch.Tensor:
    recipe = _recipes_for(tensor).get(name)
    if recipe is None or not tensor.numel():
        return tensor
    # With its first element in the seed, two tensors of one shape get their NaN in other places.
    first = zlib.crc32(str(tensor.flatten()[0].item()).encode()) % 1000
    generator = torch.Generator().manual_seed(seed * 1000 + first)
    uniform = torch.rand(tensor.shape, generator=generator, dtype=torch.float32, device="cpu")
    return torch.empty_like(tensor).copy_(recipe(tensor, uniform.to(tensor.device)))
