"""Give an autograd function an `apply` in Python, since calls of the one in C cannot be seen."""

from __future__ import annotations

import functools
import types
from typing import Any

import torch

_classes: dict[object, Any] = {}


def is_added_apply(function: object) -> bool:
    """Return whether `apply_of` has made this function."""
    return function in _classes


@functools.cache
def apply_of(kind: Any) -> Any:
    """Return the class's `apply` if the library has written one, or else make one for `install`."""
    for base in kind.__mro__[: kind.__mro__.index(torch.autograd.Function)]:
        if "apply" in vars(base):
            return vars(base)["apply"]

    def apply(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        return super(kind, cls).apply(*args, **kwargs)

    _classes[apply] = kind
    return apply


def install(function: types.FunctionType, *, on: bool) -> None:
    """Add an `apply` to its class, or remove it. Ignore a function that `apply_of` did not make."""
    kind = _classes.get(function)
    if kind and on:
        kind.apply = classmethod(function)
    elif kind and "apply" in vars(kind):
        del kind.apply
