"""Leave a call's optional arguments out, or give those that it leaves at None."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from typing import Any

import torch

from compileci.harness.runners.base import Function
from compileci.harness.spec import Call
from compileci.harness.values.replacing import given_tensors
from compileci.harness.variations.changes import CallChange, Stage
from compileci.harness.variations.scalars import parameters_of
from compileci.protocol.diffing import Rank

#: What to try for a parameter, by a word in its annotation.
_GUESSES = {"float": 0.5, "int": 1, "bool": True}


def list_changes(function: Function, call: Call) -> Iterator[CallChange]:
    parameters = parameters_of(function, call)
    names = [name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    given = dict(zip(names, call.args, strict=False)) | call.kwargs
    for name, parameter in parameters.items():
        position = names.index(name) if name in names[: len(call.args)] else None
        can_go = name in call.kwargs or position == len(call.args) - 1
        if can_go and parameter.default is not parameter.empty:
            drop = functools.partial(_drop, name)
            yield CallChange(f"the default of {name}", Stage.SCALARS, drop)
        if given.get(name, parameter.default) is None and name != "device":
            for label, value in _guess_values(parameter, call).items():
                put = functools.partial(_put, name, position, value)
                yield CallChange(f"{name}={label}", Stage.SCALARS, put, rank=Rank.GUESSED)


def _guess_values(parameter: inspect.Parameter, call: Call) -> dict[str, Any]:
    is_annotated, is_a_mask = parameter.annotation is not parameter.empty, "mask" in parameter.name
    hint = str(parameter.annotation) if is_annotated else "Tensor" + " float int" * (not is_a_mask)
    found: dict[str, Any] = {str(value): value for word, value in _GUESSES.items() if word in hint}
    if "Tensor" in hint and (tensors := given_tensors(call)):
        like = max(tensors, key=torch.Tensor.numel)
        steps = torch.arange(like.numel(), device=like.device).reshape(like.shape) % 3
        found["a tensor"] = steps > 0 if is_a_mask else (steps + 1).to(like.dtype)
    return found


def _drop(name: str, call: Call) -> Call:
    kwargs = {key: value for key, value in call.kwargs.items() if key != name}
    return Call(*(call.args if name in call.kwargs else call.args[:-1]), **kwargs)


def _put(name: str, position: int | None, value: Any, call: Call) -> Call:
    if position is None:
        return Call(*call.args, **call.kwargs | {name: value})
    return Call(*call.args[:position], value, *call.args[position + 1 :], **call.kwargs)
