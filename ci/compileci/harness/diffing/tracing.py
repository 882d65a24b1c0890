"""See which of the project's code a saved call runs, and which values that code reads."""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
import linecache
import re
import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from compileci.harness.calls import records
from compileci.harness.calls.outcome import values_of
from compileci.harness.capture.eager.lines import NOT_A_LIBRARY
from compileci.harness.values import walking
from compileci.harness.values.contents import Contents, Scope, TooLargeError
from compileci.harness.values.objects import is_a

#: torch's own ways to refuse an input.
_CHECK = re.compile(r"\b_(assert|check)\w*\(")
_NOTHING = object()


class CodeTrace:
    """The functions and lines that have run, outside Python, torch and NumPy."""

    def __init__(self, scope: Scope | None = None) -> None:
        """With a scope, also list what each function reads, as it is first entered."""
        #: By its code, the dotted name of each function, and a digest of its instructions.
        self.functions: dict[types.CodeType, str] = {}
        self.lines: set[tuple[str, int]] = set()
        #: The constants, tables and defaults that they use.
        self.values: list[object] = []
        #: The functions that they name, whether they call them or not.
        self.named: set[types.CodeType] = set()
        self._scope = scope

    @contextmanager
    def tracing(self) -> Iterator[None]:
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(None)

    def _on_call(self, frame: types.FrameType, _event: str, _arg: object) -> Any:
        if not _is_of_a_library(frame):
            return None
        code = frame.f_code
        file = code.co_filename
        if code not in self.functions:
            self.functions[code] = f"{frame.f_globals['__name__']}.{digest_code(code)}"
            self.lines.add((file, code.co_firstlineno))
            if self._scope:
                self._list_values(frame, self._scope)

        def on_line(frame: types.FrameType, _event: str, _arg: object) -> Any:
            self.lines.add((file, frame.f_lineno))
            return on_line

        return on_line

    def _list_values(self, frame: types.FrameType, scope: Scope) -> None:
        self.values += [repr(each) for each in frame.f_locals.values() if walking.is_plain(each)]
        for value in _values_named_in(frame):
            function = value.__func__ if is_a(value, _DESCRIPTORS) else value
            if is_a(function, types.FunctionType):
                self.named.add(getattr(inspect.unwrap(function), "__code__", frame.f_code))
            elif not is_a(value, (type, types.ModuleType)):
                with suppress(TooLargeError):
                    listed = values_of(Contents({"": value}, scope)).values()
                    self.values += [getattr(each, "digest", each) for each in listed]


_DESCRIPTORS = (staticmethod, classmethod)


@functools.cache
def digest_code(code: types.CodeType) -> str:
    """Return a function's name and a digest of its instructions, without lines or docstring."""
    steps = [
        (each.opname, sorted(map(repr, value)) if type(value) is frozenset else value)
        for each in dis.get_instructions(code)
        if each.opname != "NOP" and not is_a(value := each.argval, types.CodeType)
    ]
    return f"{code.co_name} {records.short_digest(steps)}"


def list_compared_strings(code: types.CodeType) -> Iterator[str]:
    """Yield the strings that a function compares something with, as in `mode == "sum"`."""
    for load, use in itertools.pairwise(dis.get_instructions(code)):
        if load.opname == "LOAD_CONST" and use.opname in ("COMPARE_OP", "CONTAINS_OP"):
            values = load.argval if type(load.argval) in (tuple, frozenset) else [load.argval]
            yield from sorted(each for each in values if type(each) is str)


def _is_of_a_library(frame: types.FrameType) -> bool:
    package = str(frame.f_globals.get("__name__", "__main__")).partition(".")[0]
    return package not in NOT_A_LIBRARY and package != "__main__"


def _values_named_in(frame: types.FrameType) -> Iterator[Any]:
    """Yield the globals that a function names, and what it may take from modules and classes."""
    names = frame.f_code.co_names
    waiting = [frame.f_globals[name] for name in names if name in frame.f_globals]
    waiting += [type(frame.f_locals["self"])] if "self" in frame.f_locals else []
    opened = set()
    while waiting:
        yield (value := waiting.pop(0))
        if is_a(value, (type, types.ModuleType)) and id(value) not in opened:
            opened.add(id(value))
            home = value.__module__ if is_a(value, type) else value.__name__
            if str(home).partition(".")[0] not in NOT_A_LIBRARY:
                members = (inspect.getattr_static(value, name, _NOTHING) for name in names)
                waiting += [each for each in members if each is not _NOTHING]


def is_deliberate(error: BaseException) -> bool:
    """Return whether a library has raised an error itself, and has not merely run into it."""
    entry, last = error.__traceback__, None
    while entry:
        last = entry if _is_of_a_library(entry.tb_frame) else last
        entry = entry.tb_next
    if last is None:
        return False
    code = last.tb_frame.f_code
    is_raised_here = "RAISE" in dis.opname[code.co_code[last.tb_lasti]]
    return is_raised_here or bool(
        _CHECK.search(linecache.getline(code.co_filename, last.tb_lineno))
    )
