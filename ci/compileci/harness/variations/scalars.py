"""Vary a call's numbers and flags, also those of parameters that it leaves at their defaults."""

from __future__ import annotations

import enum
import functools
import inspect
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from torch.utils._pytree import tree_flatten, tree_unflatten

from compileci.harness.runners.base import Function, call_module
from compileci.harness.spec import Call
from compileci.harness.variations.changes import CallChange, Stage
from compileci.protocol.diffing import Constant, Rank

#: How many items of a list of numbers are varied.
_MAX_ITEMS = 4


def list_changes(
    function: Function, call: Call, rng: random.Random, constants: Sequence[Constant] = ()
) -> Iterator[list[CallChange]]:
    """Yield the changes of each scalar. Values that compilers like to fold away come first.

    `constants` are more values to try, for each scalar of their type.
    """
    parameters = parameters_of(function, call)
    names = [name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    given: dict[int | str, Any] = dict([*enumerate(call.args), *call.kwargs.items()])
    defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    passed = {*call.kwargs, *names[: len(call.args)]}
    given |= {name: default for name, default in defaults.items() if name not in passed}
    for key, argument in given.items():
        name = _argument_name(key, names)
        leaves = tree_flatten(argument)[0]
        for index, value in enumerate(leaves[:_MAX_ITEMS]):
            is_whole = value is argument
            label = name if is_whole else f"{name}[{index}]"
            others = _other_values(value, defaults.get(name) if is_whole else None, rng)
            others += [c for c in constants if type(c) is type(value) and c not in (value, *others)]
            replace = functools.partial(_replace_item, key, argument, index)
            if others:
                yield [
                    CallChange(
                        f"{label}={other!r}",
                        Stage.SCALARS,
                        functools.partial(replace, other),
                        rank=_rank_of(other, value),
                    )
                    for other in others
                ]


def _rank_of(other: Any, value: Any) -> Rank:
    if type(other) is str:  # it may be meant for another parameter
        return Rank.GUESSED
    return Rank.ORDINARY if type(other) is type(value) else Rank.FOREIGN


def _argument_name(key: int | str, positional_names: list[str]) -> str:
    if isinstance(key, str):
        return key
    return positional_names[key] if key < len(positional_names) else f"args[{key}]"


def parameters_of(function: Function, call: Call) -> dict[str, inspect.Parameter]:
    target = type(call.args[0]).forward if function is call_module else function
    with suppress(TypeError, ValueError):
        return dict(inspect.signature(target).parameters)
    return {}


def _other_values(value: Any, default: Any, rng: random.Random) -> list[Any]:
    first: list[Any]
    rest: list[Any]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, enum.Enum):
        first, rest = [], list(type(value))
    elif type(value) is int:
        first, rest = [1, 0], [-1, 2, value + 1, value - 1, -value, min(2 * value, value + 64), 0.5]
    elif type(value) is float:
        first = [1.0, 0.0]
        rest = [-value, 0.37 * value, 1.9 * value, 0.3, 0.7, -1.0, 2.0, 1, 0, 1e-6, 100.0]
    else:
        first, rest = [], []
    rng.shuffle(rest)
    usual = [default] if isinstance(default, (int, float, str)) else []
    different = {repr(each): each for each in [*usual, *first, *rest] if repr(each) != repr(value)}
    return list(different.values())


def _replace_item(key: int | str, default: Any, index: int, value: Any, call: Call) -> Call:
    """Return the call with one leaf of the argument at `key` replaced."""
    args, kwargs = list(call.args), dict(call.kwargs)
    leaves, spec = tree_flatten(args[key] if isinstance(key, int) else kwargs.get(key, default))
    leaves[index] = value
    if isinstance(key, int):
        args[key] = tree_unflatten(leaves, spec)
    else:
        kwargs[key] = tree_unflatten(leaves, spec)
    return Call(*args, **kwargs)
