"""Take over the calls of a function by swapping its code.

A wrapper would be missed by `from x import f`, by dispatch tables and by bound methods. The
stand-in keeps the function's parameters, name and place, so that TorchScript sees no change.
"""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from compileci.harness.capture.subjects import autograd_functions
from compileci.harness.capture.subjects.index import call_of
from compileci.harness.spec import Call

_PLACEHOLDER = "the handler"

#: Given the function, the call, and the function's real self for calling while it is replaced.
Handler = Callable[[types.FunctionType, Call, types.FunctionType], Any]


class StandIns:
    """They are out of the way unless `in_place` says otherwise."""

    def __init__(self, functions: Iterable[types.FunctionType], handler: Handler) -> None:
        self._codes = {
            function: (function.__code__, _stand_in(function, handler)) for function in functions
        }
        self._are_in_place = False

    def retire(self) -> None:
        """For good."""
        self._put(on=False)
        self._codes.clear()

    @contextmanager
    def in_place(self, *, on: bool) -> Iterator[None]:
        """Put them in place, or take them away, for a while."""
        before = self._are_in_place
        self._put(on=on)
        try:
            yield
        finally:
            self._put(on=before)

    def _put(self, *, on: bool) -> None:
        self._are_in_place = on
        for function, (real, stand_in) in self._codes.items():
            function.__code__ = stand_in if on else real
            autograd_functions.put(function, on=on)


def _stand_in(function: types.FunctionType, handler: Handler) -> types.CodeType:
    real = function.__code__
    twin = types.FunctionType(
        real, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__ = function.__kwdefaults__

    def handle() -> Any:
        __tracebackhide__ = True
        return handler(function, call_of(function, sys._getframe(1)), twin)

    code = _template(_parameters(real), real.co_freevars)
    return code.replace(
        co_consts=tuple(handle if each == _PLACEHOLDER else each for each in code.co_consts),
        co_name=real.co_name,
        co_filename=real.co_filename,
        co_firstlineno=real.co_firstlineno,
    )


def _parameters(code: types.CodeType) -> str:
    positional, more, rest = inspect.getargs(code)
    names = list(positional[: code.co_argcount])
    if code.co_posonlyargcount:
        names.insert(code.co_posonlyargcount, "/")
    if more or code.co_kwonlyargcount:
        names.append(f"*{more or ''}")
    return ", ".join([*names, *positional[code.co_argcount :], *([f"**{rest}"] if rest else [])])


@functools.cache
def _template(parameters: str, captured: tuple[str, ...]) -> types.CodeType:
    """A function's code must have as many free variables as its closure has cells."""
    names = "".join(f"{name}, " for name in captured)
    source = f"lambda {names}: lambda {parameters}: {_PLACEHOLDER!r}.__call__() if 1 else ({names})"
    code = compile(source, "<stand-in>", "eval")
    for _ in ("outer", "inner"):
        code = next(each for each in code.co_consts if isinstance(each, types.CodeType))
    return code
