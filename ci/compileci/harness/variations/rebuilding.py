"""Vary a module's options by building it anew. Setting an attribute could break its invariants."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from compileci.harness.runtime import effects, isolation
from compileci.harness.spec import Call
from compileci.harness.variations.changes import CallChange, Stage
from compileci.protocol.diffing import Constant, Rank

#: A module with more weights takes too long to build.
_MAX_WEIGHTS = 1_000_000


def list_changes(call: Call, seed: int, constants: Sequence[Constant]) -> Iterator[CallChange]:
    """Yield the changes that replace a call's module by one with another option.

    The other options are read from the attributes of their names. A change's name has them all, so
    it fits another tree only if that would make the very same call of the constructor.
    """
    module = call.args[0] if call.args else None
    if not isinstance(module, torch.nn.Module) or _is_too_large(module):
        return
    parameters = inspect.signature(type(module).__init__).parameters.values()
    named = [p for p in list(parameters)[1:] if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    held = {p.name: vars(module).get(p.name, p.default) for p in named}
    options = {p.name: held[p.name] if _is_simple(held[p.name]) else p.default for p in named}
    if any(value is inspect.Parameter.empty for value in options.values()):
        return
    given = {p.name: options[p.name] for p in named if repr(options[p.name]) != repr(p.default)}
    for name, value in options.items():
        for other in _other_values(value, constants):
            chosen = given | {name: other}
            words = ", ".join(f"{key}={each!r}" for key, each in chosen.items())
            rebuild = functools.partial(_rebuild, chosen, seed)
            label = f"a new {type(module).__name__}({words})"
            yield CallChange(label, Stage.SCALARS, rebuild, rank=Rank.GUESSED)


def _is_too_large(module: torch.nn.Module) -> bool:
    weights = (each for each in module.parameters() if not torch.nn.parameter.is_lazy(each))
    return sum(map(torch.Tensor.numel, weights)) > _MAX_WEIGHTS


def _is_simple(value: object) -> bool:
    if type(value) in (tuple, list):
        return all(map(_is_simple, value))  # type: ignore[call-overload]
    return value is None or type(value) in (bool, int, float, str)


def _other_values(value: Any, constants: Sequence[Constant]) -> list[Any]:
    usual: dict[type, list[Any]] = {bool: [True, False], int: [0, 1], float: [0.0, 0.5, 1.0]}
    found = [*usual.get(type(value), []), *(c for c in constants if type(c) is type(value))]
    return [each for each in dict.fromkeys(found) if each != value]


def _rebuild(options: dict[str, Any], seed: int, call: Call) -> Call:
    old, *rest = call.args
    isolation.seed(seed)
    with effects.forbidden():
        new = type(old)(**options).train(old.training)
    return Call(new, *rest, **call.kwargs)
