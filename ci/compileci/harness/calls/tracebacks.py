"""Give an error that is reported later the frames in which it arose."""

from __future__ import annotations

import itertools
import sys
import traceback
import types
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_RUNNERS = ("_pytest", "pluggy")
_NOT_THE_USERS = ("torch", "compileci", *_RUNNERS, *sys.stdlib_module_names - {"test"})


class Line(NamedTuple):
    """A frame without its variables, which a test may expect to be freed."""

    file: str
    number: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.number} in {self.function}"


def list_callers() -> list[Line]:
    """Return the lines of the test and its helpers that are running now, the outermost first."""
    stack = traceback.walk_stack(sys._getframe())
    in_the_test = itertools.takewhile(lambda each: _package_of(each[0]) not in _RUNNERS, stack)
    return list_own_lines(in_the_test)[::-1]


def list_own_lines(stack: Iterable[tuple[types.FrameType, int]]) -> list[Line]:
    """Return the lines of a stack that are not torch's, pytest's, Python's or the harness's."""
    return [
        Line(frame.f_code.co_filename, number or 0, frame.f_code.co_name)
        for frame, number in stack
        if _package_of(frame) not in _NOT_THE_USERS
    ]


def prepend(lines: Sequence[Line], error: BaseException) -> None:
    """Make an error's traceback begin with these lines."""
    for line in reversed(lines):
        code = compile("get_frame()", line.file, "eval")
        code = code.replace(co_name=line.function, co_firstlineno=line.number)
        frame = eval(code, {"get_frame": sys._getframe})
        error.__traceback__ = types.TracebackType(error.__traceback__, frame, -1, line.number)


def _package_of(frame: types.FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
