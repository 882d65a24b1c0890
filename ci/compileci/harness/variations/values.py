"""Vary the values of a call's tensors. That needs no new graph."""

from __future__ import annotations

import functools
import math
import zlib
from collections.abc import Callable

import torch

from compileci.harness.spec import Call
from compileci.harness.values.replacing import given_tensors, map_tensors
from compileci.harness.values.walking import tensors_in
from compileci.harness.variations.changes import CallChange, Stage, tensor_change, tensor_choices
from compileci.protocol.diffing import Rank

#: Makes a tensor's new values from it, and from numbers of its shape that are uniform in [0, 1).
Recipe = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def _fill_some(value: Callable[[torch.dtype], float]) -> Recipe:
    """Return a recipe that fills about a quarter of the elements, and at least one."""
    return lambda x, u: x.masked_fill((u < 0.25) | (u == u.min()), value(x.dtype))


def _fill_all(value: Callable[[torch.dtype], float]) -> Recipe:
    return lambda x, _: torch.full_like(x, value(x.dtype))


def _signs(u: torch.Tensor) -> torch.Tensor:
    """Return -1 for half of the elements and 1 for the others, so that even two have both."""
    return torch.where(u <= u.median(), -1, 1)


def _ties(x: torch.Tensor, u: torch.Tensor) -> torch.Tensor:
    """Fill a tensor with its first three values, so that many elements are equal."""
    return x.flatten()[(u * min(3, x.numel())).long()]


def _scale(exponent: float) -> Recipe:
    """Return a recipe that multiplies by a power of the dtype's largest number."""
    return lambda x, _: x * torch.finfo(x.dtype).max ** exponent


def _in_some_samples(recipe: Recipe) -> Recipe:
    """Return a recipe that changes only every second sample of a batch, from the first on."""

    def mixed(x: torch.Tensor, u: torch.Tensor) -> torch.Tensor:
        new = torch.atleast_1d(x).clone()
        new[::2] = torch.atleast_1d(recipe(x, u))[::2]
        return new.reshape(x.shape)

    return mixed


def _mixed_flags(x: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
    """Give the samples of a batch only ones and only zeros in turn."""
    return _in_some_samples(_fill_all(lambda _: 1))(torch.zeros_like(x), x)


def _levels(_: torch.Tensor, u: torch.Tensor) -> torch.Tensor:
    return (u * 256).floor()


_FOR_ALL: dict[str, Recipe] = {
    "other values": lambda x, u: x.flatten()[u.flatten().argsort()].reshape(x.shape),
    "some zeros": _fill_some(lambda _: 0),
    "only zeros": _fill_all(lambda _: 0),
    "only ones": _fill_all(lambda _: 1),
    "ties": _ties,
    "a batch of mixed flags": _mixed_flags,
    "zeros in some samples": _in_some_samples(_fill_all(lambda _: 0)),
    "ones in some samples": _in_some_samples(_fill_all(lambda _: 1)),
}
_FOR_FLOATS: dict[str, Recipe] = {
    "values from 0 to 255": _levels,
    "values from 0 to 255 in some samples": _in_some_samples(_levels),
    "negative values in some samples": _in_some_samples(lambda x, u: -x.abs() - u),
    "values from 0 to 1": lambda _, u: u,
    "values from -1 to 1": lambda _, u: 2 * u - 1,
    "values from 0 to 0.01": lambda _, u: u / 100,
    "values from -200 to -100": lambda _, u: -100 - 100 * u,
    "values from -60,000 to 60,000": lambda _, u: (2 * u - 1) * 60_000,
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
#: The names of the changes that are made to all of a call's tensors at once.
NAMES = frozenset({*_FOR_ALL, *_FOR_FLOATS, *_FOR_INTEGERS})
#: The rank of each recipe that has one of these words in its name. All others are ordinary.
_RANKS = {
    **dict.fromkeys(("NaN", "infinities", "huge", "tiny", "negative zeros"), Rank.EXTREME),
    **dict.fromkeys(("squares", "integer"), Rank.FOREIGN),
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
            rank = next((rank for word, rank in _RANKS.items() if word in name), Rank.ORDINARY)
            found.append(tensor_change(name, Stage.VALUES, which, change, rank))
    return found


def list_changes_to(number: float, call: Call, seed: int) -> list[CallChange]:
    """Return the changes that put a number into a call's tensors, since `<` may be `<=` there."""
    recipes = {
        f"some values equal to {number:g}": _fill_some(lambda _: number),
        f"no value above {number:g}": lambda x, u: _fill_some(lambda _: number)(x, u).clamp(
            max=number
        ),
    }
    return [
        tensor_change(name, Stage.VALUES, which, functools.partial(_apply, recipe, seed))
        for which in tensor_choices(call)
        for name, recipe in recipes.items()
    ]


def list_changes_of_weights(call: Call) -> list[CallChange]:
    """Return the change of the weights that begin as all ones or zeros, which hide wrong formulas.

    It does not depend on their names or layout. Its name has their number, so that it is no change
    of a module with more or fewer.
    """

    def list_constant(call: Call) -> list[torch.Tensor]:
        weights = (t for t in tensors_in(vars(call)) if type(t) is torch.nn.Parameter)
        dense = (t for t in weights if t.is_floating_point() and t.layout == torch.strided)
        return [t for t in dense if t.numel() and not t.is_meta and t.min() == t.max()]

    def raise_them(call: Call) -> Call:
        return map_tensors(call, list_constant(call), lambda weights: weights + 0.25)

    number = sum(map(torch.Tensor.numel, list_constant(call)))
    name = f"its {number} constant weights raised by 0.25"
    return [CallChange(name, Stage.VALUES, raise_them)] if number else []


def _apply_recipe(name: str, seed: int, tensor: torch.Tensor) -> torch.Tensor:
    return _apply(_recipes_for(tensor).get(name), seed, tensor)


def _apply(recipe: Recipe | None, seed: int, tensor: torch.Tensor) -> torch.Tensor:
    if recipe is None or not tensor.numel():
        return tensor
    # With its first element in the seed, two tensors of one shape get their NaN in other places.
    first = zlib.crc32(str(tensor.flatten()[0].item()).encode()) % 1000
    generator = torch.Generator().manual_seed(seed * 1000 + first)
    uniform = torch.rand(tensor.shape, generator=generator, dtype=torch.float32, device="cpu")
    return torch.empty_like(tensor).copy_(recipe(tensor, uniform.to(tensor.device)))
