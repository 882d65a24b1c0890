"""Other numbers and flags for a call, also for the parameters that it leaves at their defaults."""

from __future__ import annotations

import enum
import functools
import inspect
import random
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from torch.utils._pytree import tree_flatten, tree_unflatten

from compileci.harness.runners.base import Function, call_module
from compileci.harness.spec import Call
from compileci.harness.variations.changes import Change, Stage

#: Of a list of numbers, only the first are varied.
_MOST_ITEMS = 4


def changes(function: Function, call: Call, rng: random.Random) -> Iterator[list[Change]]:
    """For each scalar its other values. Those that compilers like to fold away come first."""
    parameters = _parameters(function, call)
    names = [name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    given: dict[int | str, Any] = dict([*enumerate(call.args), *call.kwargs.items()])
    defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    given |= {
        n: v for n, v in defaults.items() if n not in [*call.kwargs, *names[: len(call.args)]]
    }
    for key, argument in given.items():
        name = key if isinstance(key, str) else names[key] if key < len(names) else f"args[{key}]"
        leaves = tree_flatten(argument)[0]
        for index, value in enumerate(leaves[:_MOST_ITEMS]):
            is_whole = value is argument
            label = name if is_whole else f"{name}[{index}]"
            if others := _others(value, defaults.get(name) if is_whole else None, rng):
                setting = functools.partial(_with_item, key, argument, index)
                yield [
                    Change(f"{label}={other!r}", Stage.SCALARS, functools.partial(setting, other))
                    for other in others
                ]


def _parameters(function: Function, call: Call) -> dict[str, inspect.Parameter]:
    target = type(call.args[0]).forward if function is call_module else function
    with suppress(TypeError, ValueError):
        return dict(inspect.signature(target).parameters)
    return {}


def _others(value: Any, default: Any, rng: random.Random) -> list[Any]:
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


def _with_item(key: int | str, default: Any, index: int, value: Any, call: Call) -> Call:
    args, kwargs = list(call.args), dict(call.kwargs)
    leaves, spec = tree_flatten(args[key] if isinstance(key, int) else kwargs.get(key, default))
    leaves[index] = value
    if isinstance(key, int):
        args[key] = tree_unflatten(leaves, spec)
    else:
        kwargs[key] = tree_unflatten(leaves, spec)
    return Call(*args, **kwargs)
