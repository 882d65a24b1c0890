"""Find where a function is defined."""

from __future__ import annotations

import functools
import inspect
import types
from typing import Any


def place_of(function: Any) -> str:
    """Return `file:line`, below any partials and decorators. Code that is not Python has none."""
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function, stop=_wraps_no_function)
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else ""


def _wraps_no_function(function: Any) -> bool:
    wrapped = inspect.getattr_static(function, "__wrapped__", None)
    return type(wrapped) is not types.FunctionType
