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
from compileci.harness.capture.subjects.index import call_from_frame
from compileci.harness.spec import Call

_PLACEHOLDER = "the handler"

#: Takes the function, the call, and a copy of the function that still has the real code.
Handler = Callable[[types.FunctionType, Call, types.FunctionType], Any]


class StandIns:
    """The stand-ins of some functions, which are installed only inside `installed(on=True)`."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        #: By function, its real code and that of its stand-in.
        self._codes: dict[types.FunctionType, tuple[types.CodeType, types.CodeType]] = {}
        self._are_installed = False

    def add(self, functions: Iterable[types.FunctionType]) -> None:
        for function in set(functions) - self._codes.keys():
            self._codes[function] = function.__code__, _make_stand_in(function, self._handler)
        if self._are_installed:
            self._swap(on=True)

    def retire(self) -> None:
        """Put the real code back for good."""
        self._swap(on=False)
        self._codes.clear()

    @contextmanager
    def installed(self, *, on: bool) -> Iterator[None]:
        """Install the stand-ins, or take them away, for the length of a block."""
        before = self._are_installed
        self._swap(on=on)
        try:
            yield
        finally:
            self._swap(on=before)

    def _swap(self, *, on: bool) -> None:
        self._are_installed = on
        for function, (real, stand_in) in self._codes.items():
            function.__code__ = stand_in if on else real
            autograd_functions.install(function, on=on)


def _make_stand_in(function: types.FunctionType, handler: Handler) -> types.CodeType:
    """Return code with the function's parameters that hands each call to `handler`."""
    real = function.__code__
    original = types.FunctionType(
        real, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    original.__kwdefaults__ = function.__kwdefaults__

    def handle() -> Any:
        __tracebackhide__ = True
        return handler(function, call_from_frame(function, sys._getframe(1)), original)

    code = _template(_parameter_list(real), real.co_freevars)
    return code.replace(
        co_consts=tuple(handle if each == _PLACEHOLDER else each for each in code.co_consts),
        co_name=real.co_name,
        co_filename=real.co_filename,
        co_firstlineno=real.co_firstlineno,
    )


def _parameter_list(code: types.CodeType) -> str:
    """Return the source of a code object's parameters, without defaults."""
    positional, more, rest = inspect.getargs(code)
    names = list(positional[: code.co_argcount])
    if code.co_posonlyargcount:
        names.insert(code.co_posonlyargcount, "/")
    if more or code.co_kwonlyargcount:
        names.append(f"*{more or ''}")
    return ", ".join([*names, *positional[code.co_argcount :], *([f"**{rest}"] if rest else [])])


@functools.cache
def _template(parameters: str, captured: tuple[str, ...]) -> types.CodeType:
    """Compile a function with these parameters and free variables that calls the placeholder.

    A function's code must have as many free variables as its closure has cells.
    """
    names = "".join(f"{name}, " for name in captured)
    source = f"lambda {names}: lambda {parameters}: {_PLACEHOLDER!r}.__call__() if 1 else ({names})"
    code = compile(source, "<stand-in>", "eval")
    for _ in ("outer", "inner"):
        code = next(each for each in code.co_consts if isinstance(each, types.CodeType))
    return code
