"""Load a saved call in one tree, with that tree's own objects and the change's plain arguments."""

from __future__ import annotations

import inspect
import pickle
from pathlib import Path
from typing import Any

import torch

from compileci.harness.checks.request import CheckRequest
from compileci.harness.runners.base import Function
from compileci.harness.spec import Call
from compileci.harness.standalone import files
from compileci.harness.values.plain import is_plain_data
from compileci.protocol.config import BACKENDS, CompileConfig
from compileci.protocol.diffing import CallToLoad


class NotLoadedError(Exception):
    """A saved call does not fit this tree."""


def load(wanted: CallToLoad, config: CompileConfig) -> tuple[CheckRequest, CompileConfig]:
    """Do as `files.load` does, and pass the plain arguments from the change on to the base.

    The same test may have given the base other tensors, as after other random draws.
    """
    try:
        request, of_the_cell = files.load(Path(wanted.file), wanted.subject, config)
    except Exception as error:  # unpickling runs the objects' own code
        raise NotLoadedError(f"it cannot be loaded: {type(error).__name__}: {error}") from None
    [call], shared = request.calls, Path(wanted.plain_arguments)
    if wanted.is_of_the_change and not shared.exists():
        content = list(_by_key(call)), plain_arguments(call)
        torch.save(content, shared, pickle_protocol=pickle.HIGHEST_PROTOCOL)
    if not wanted.is_of_the_change:
        request.calls[0] = _with_plain_arguments(call, *torch.load(shared, weights_only=False))
        _check_parameters(request.function, call)
    return request, config if config.backend in BACKENDS else of_the_cell


def plain_arguments(call: Call) -> dict[Any, Any]:
    """Return, by position or keyword, the arguments that hold nothing of the project."""
    return {key: value for key, value in _by_key(call).items() if is_plain_data(value)}


def _by_key(call: Call) -> dict[Any, Any]:
    return dict(enumerate(call.args)) | call.kwargs


def _with_plain_arguments(call: Call, keys: list[Any], plain: dict[Any, Any]) -> Call:
    """Put the change's arguments into the base's call: by their names, or else in their order."""
    own = _by_key(call)
    only_here = [key for key in own if key not in keys]
    only_there = [key for key in keys if key not in own]
    theirs = dict(zip(only_here, only_there, strict=False)) if len(own) == len(keys) else {}
    values = {key: plain.get(theirs.get(key, key), value) for key, value in own.items()}
    args = [values.pop(index) for index in range(len(call.args))]
    return Call(*args, **values)


def _check_parameters(function: Function, call: Call) -> None:
    try:
        inspect.signature(function).bind(*call.args, **call.kwargs)
    except TypeError as error:
        raise NotLoadedError(f"it takes other parameters: {error}") from None
    except ValueError:
        pass  # a built-in function may have no signature
