"""`Function.apply` is written in C, so a class needs one in Python for its calls to be seen."""

from __future__ import annotations

import functools
import types
from typing import Any

import torch

_classes: dict[object, Any] = {}


def is_ours(function: object) -> bool:
    """Whether `apply_of` has made it."""
    return function in _classes


@functools.cache
def apply_of(kind: Any) -> Any:
    """The library's own, or else one that `put` can give the class."""
    for base in kind.__mro__[: kind.__mro__.index(torch.autograd.Function)]:
        if "apply" in vars(base):
            return vars(base)["apply"]

    def apply(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        return super(kind, cls).apply(*args, **kwargs)

    _classes[apply] = kind
    return apply


def put(function: types.FunctionType, *, on: bool) -> None:
    """Give it to its class, or take it away. Any other function is left alone."""
    kind = _classes.get(function)
    if kind and on:
        kind.apply = classmethod(function)
    elif kind and "apply" in vars(kind):
        del kind.apply
