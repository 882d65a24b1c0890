"""Say at which statement a test has failed, in words that outlast a shift of its lines."""

from __future__ import annotations

import ast
import enum
import functools
import inspect
import linecache
import traceback
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

_TEST_FOLDERS = ("test", "tests")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def of(error: BaseException, test: pytest.Item) -> str:
    """The statements of test code that it passed through, and the `assert` that raised it."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    places = traceback.extract_tb(error.__traceback__, limit=len(frames))
    found = []
    for frame, place in zip(frames, places, strict=True):
        is_an_assert = frame is frames[-1] and isinstance(error, AssertionError)
        if _is_test_code(frame, test) or is_an_assert:
            position = place.lineno or 0, getattr(place, "colno", None)
            found.append(_described(frame, *position))
    return " > ".join(dict.fromkeys(filter(None, found)))[:2000]


def _is_test_code(frame: types.FrameType, test: pytest.Item) -> bool:
    file = Path(frame.f_code.co_filename)
    folders = [folder for folder in test.path.parents if folder.name in _TEST_FOLDERS][:1]
    inherited = getattr(getattr(test, "function", None), "__code__", None)
    is_a_helper = file.name == "conftest.py" or any(map(file.is_relative_to, folders))
    return file == test.path or is_a_helper or frame.f_code is inherited


def _described(frame: types.FrameType, line: int, column: int | None) -> str:
    position = line, float("inf") if column is None else column
    begun = [
        (statement, holders)
        for statement, holders in _statements(frame.f_code.co_filename)
        if (statement.lineno, statement.col_offset) <= position
        and line <= (statement.end_lineno or 0)
    ]
    if not begun:
        return ""
    statement, holders = begun[-1]
    text = _text(statement)
    if holders and isinstance(holders[0], _FUNCTIONS):
        neighbours = [each for each, _ in _within(holders[0], ())]
        twins = [each for each in neighbours if _text(each) == text]
        if len(twins) > 1:  # such as `assert ok`, twice
            before = neighbours[max(0, neighbours.index(statement) - 1)]
            text += f" (number {twins.index(statement) + 1}, after {_text(before)})"
    targets = [ast.walk(each.target) for each in holders if isinstance(each, ast.For)]
    names = [node.id for nodes in targets for node in nodes if isinstance(node, ast.Name)]
    values = ", ".join(f"{name}={_brief(frame.f_locals.get(name))}" for name in names)
    return f"{text} [{values}]" if values else text


@functools.lru_cache(maxsize=32)
def _statements(file: str) -> list[tuple[ast.stmt, tuple[ast.AST, ...]]]:
    try:
        return list(_within(ast.parse("".join(linecache.getlines(file))), ()))
    except SyntaxError:  # it is no Python file, or it has been changed since
        return []


def _within(
    node: ast.AST, holders: tuple[ast.AST, ...]
) -> Iterator[tuple[ast.stmt, tuple[ast.AST, ...]]]:
    """In the order of the source, each with the statements around it from its function on."""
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


def _brief(value: Any) -> str:
    """A loop's variable. No code of the test's own objects runs."""
    kind = type(value)
    if kind in (list, tuple):
        return f"({', '.join(_brief(each) for each in value[:8] if each is not value)})"
    if kind in (bool, int, float, str, type(None)) or kind.__name__ in ("dtype", "device"):
        return repr(value)[:60]
    if issubclass(kind, enum.Enum):
        return str(value.name)
    if issubclass(kind, type) or inspect.isroutine(value):
        return str(getattr(value, "__name__", ""))
    return f"{value.dtype}{list(value.shape)}" if kind.__name__ == "Tensor" else kind.__name__
