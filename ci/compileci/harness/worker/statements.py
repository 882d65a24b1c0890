"""Say at which statement a test has failed, in words that outlast a shift of its lines."""

from __future__ import annotations

import ast
import enum
import functools
import inspect
import itertools
import linecache
import re
import traceback
import types
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

import pytest

from compileci.protocol.names import without_private

_TEST_FOLDERS = ("test", "tests")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_TRACED_FILE = re.compile(r'^\s*File "([^"\n]*)"', re.MULTILINE)

#: A statement, and those around it from its function on.
_Placed = tuple[ast.stmt, tuple[ast.AST, ...]]


def of(error: BaseException, test: pytest.Item) -> str:
    """The statements of test code that it passed through, and the `assert` that raised it."""
    frames, found = _frames(error), []
    for frame, begun in frames:
        is_the_assert = frame is frames[-1][0] and begun and isinstance(begun[0], ast.Assert)
        if begun and (is_the_assert or _is_test_code(frame, test)):
            found.append(_described(frame, *begun))
    return " > ".join(dict.fromkeys(found))[:2000]


def raising(error: BaseException) -> ast.stmt | None:
    """The one that raised it, if its source is at hand."""
    return next((begun[0] for _, begun in _frames(error)[-1:] if begun), None)


def rewritten_assertion(error: BaseException) -> str:
    """Return the source of the `assert` that raised an error, if pytest has worded its message."""
    for frame, begun in _frames(error)[-1:] if type(error) is AssertionError else ():
        if begun and isinstance(begun[0], ast.Assert) and "@pytest_ar" in frame.f_globals:
            return _text(begun[0])
    return ""


def functions_near(error: BaseException) -> list[str]:
    """Those of the file in which it arose, or that dynamo was reading. A renamed one is gone."""
    traced = _TRACED_FILE.findall(_message(error).partition("from user code:")[2])
    raised = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    files = [file for file in (traced or raised)[-1:] if "/torch/" not in file]
    found = (each for file in files for each, _ in _statements(file))
    return sorted({each.name for each in found if isinstance(each, _FUNCTIONS)})


def _message(error: BaseException) -> str:
    """Only torch's errors quote the code that was traced."""
    return str(error) if type(error).__module__.startswith("torch.") else ""


def _frames(error: BaseException) -> list[tuple[types.FrameType, _Placed | None]]:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    places = traceback.extract_tb(error.__traceback__, limit=len(frames))
    found = []
    for frame, place in zip(frames, places, strict=True):
        line, column = place.lineno or 0, getattr(place, "colno", None)
        position = line, float("inf") if column is None else column
        is_foreign = "/site-packages/" in place.filename and frame is not frames[-1]
        begun = [
            (statement, holders)
            for statement, holders in (() if is_foreign else _statements(place.filename))
            if (statement.lineno, statement.col_offset) <= position
            and line <= (statement.end_lineno or 0)
        ]
        found.append((frame, begun[-1] if begun else None))
    return found


def _is_test_code(frame: types.FrameType, test: pytest.Item) -> bool:
    file = Path(frame.f_code.co_filename)
    folders = [folder for folder in test.path.parents if folder.name in _TEST_FOLDERS][:1]
    inherited = getattr(getattr(test, "function", None), "__code__", None)
    is_a_helper = file.name == "conftest.py" or any(map(file.is_relative_to, folders))
    return file == test.path or is_a_helper or frame.f_code is inherited


def _described(frame: types.FrameType, statement: ast.stmt, holders: tuple[ast.AST, ...]) -> str:
    text = _text(statement)
    if holders and isinstance(holders[0], _FUNCTIONS):
        neighbours = [each for each, _ in _within(holders[0], ())]
        twins = [
            each for each in neighbours if without_private(_text(each)) == without_private(text)
        ]
        if len(twins) > 1:  # such as `assert ok`, twice
            before = neighbours[max(0, neighbours.index(statement) - 1)]
            text += f" (number {twins.index(statement) + 1}, after {_text(before)})"
    loops = [*holders, *(() if hasattr(statement, "body") else ast.walk(statement))]
    heads = [each.target for each in loops if isinstance(each, (ast.For, ast.comprehension))]
    heads += [each.test for each in holders if isinstance(each, ast.While)]
    names = [node.id for head in heads for node in ast.walk(head) if isinstance(node, ast.Name)]
    variables = frame.f_locals
    values = ", ".join(f"{name}={_brief(variables[name])}" for name in names if name in variables)
    return f"{text} [{values}]" if values else text


@functools.lru_cache(maxsize=32)
def _statements(file: str) -> list[_Placed]:
    try:
        return list(_within(ast.parse("".join(linecache.getlines(file))), ()))
    except SyntaxError:  # it is no Python file, or it has been changed since
        return []


def _within(node: ast.AST, holders: tuple[ast.AST, ...]) -> Iterator[_Placed]:
    """In the order of the source."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child, holders
        if not isinstance(child, ast.expr):
            yield from _within(
                child, (child,) if isinstance(child, _FUNCTIONS) else (*holders, child)
            )


def _text(statement: ast.stmt) -> str:
    """However it is laid out. Of a block, only the heading."""
    return ast.unparse(statement).partition("\n")[0]


def _brief(value: Any, depth: int = 2) -> str:
    """A loop's variable, as it also is in a checkout elsewhere. None of its own code runs."""
    kind = type(value)
    if (kind is str and value.startswith("/")) or issubclass(kind, PurePath):
        return PurePath(value).name
    if kind in (bool, int, float, str, type(None)) or kind.__name__ in ("dtype", "device"):
        return repr(value)[:60]
    if issubclass(kind, enum.Enum):
        return str(value.name)
    if kind is types.FunctionType and value.__name__ == "<lambda>":
        code = value.__code__
        return f"lambda {_brief((*code.co_names, *code.co_consts))} {zlib.crc32(code.co_code):x}"
    if issubclass(kind, type) or inspect.isroutine(value):
        return str(getattr(value, "__name__", ""))
    if kind.__name__ == "Tensor":
        has_values = not (value.is_meta or value.is_sparse or value.is_nested or value.is_quantized)
        total = float(value.detach().double().abs().sum()) if has_values else 0
        return f"{value.dtype}{list(value.shape) if has_values else ''} {total:.2g}"
    return f"{kind.__name__}({_parts(value, depth - 1) if depth else ''})"


def _parts(value: Any, depth: int) -> str:
    if issubclass(type(value), (list, tuple)):
        return ", ".join(_brief(each, depth) for each in itertools.islice(value, 8))
    held = (
        value
        if type(value) is dict
        else inspect.getattr_static(value, "__dict__", None) and vars(value)
    )
    # A private attribute may come and go with any refactoring.
    public = [(k, v) for k, v in (held or {}).items() if type(k) is not str or k[:1] != "_"]
    return ", ".join(f"{_brief(k, 0)}: {_brief(v, depth)}" for k, v in public[:8])
