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

#: A statement, and the nodes that enclose it from its function on.
_Nested = tuple[ast.stmt, tuple[ast.AST, ...]]


def describe_statements(error: BaseException, test: pytest.Item) -> str:
    """Describe the test's statements that an error passed through, and any `assert` behind it."""
    frames, found = _frames_with_statements(error), []
    for frame, nested in frames:
        is_the_assert = frame is frames[-1][0] and nested and isinstance(nested[0], ast.Assert)
        if nested and (is_the_assert or _is_test_code(frame, test)):
            found.append(_describe_in_place(frame, *nested))
    return " > ".join(dict.fromkeys(found))[:2000]


def find_raising_statement(error: BaseException) -> ast.stmt | None:
    """Return the statement that raised an error, if its source is at hand."""
    return next((nested[0] for _, nested in _frames_with_statements(error)[-1:] if nested), None)


def rewritten_assertion(error: BaseException) -> str:
    """Return the source of the `assert` that raised an error, if pytest has worded its message."""
    if type(error) is not AssertionError:
        return ""
    for frame, nested in _frames_with_statements(error)[-1:]:
        if nested and isinstance(nested[0], ast.Assert) and "@pytest_ar" in frame.f_globals:
            return _first_line(nested[0])
    return ""


def functions_near(error: BaseException) -> list[str]:
    """Return the functions of the file in which an error arose, or that dynamo was reading.

    A name that is missing from the list shows that its function has been renamed.
    """
    traced = _TRACED_FILE.findall(_torch_message(error).partition("from user code:")[2])
    raised = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    files = [file for file in (traced or raised)[-1:] if "/torch/" not in file]
    found = (each for file in files for each, _ in _statements_in(file))
    return sorted({each.name for each in found if isinstance(each, _FUNCTIONS)})


def _torch_message(error: BaseException) -> str:
    """Return the message of one of torch's errors. No other error quotes the traced code."""
    return str(error) if type(error).__module__.startswith("torch.") else ""


def _frames_with_statements(error: BaseException) -> list[tuple[types.FrameType, _Nested | None]]:
    """Return each frame of an error's traceback with its innermost statement, if that is known."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    places = traceback.extract_tb(error.__traceback__, limit=len(frames))
    found = []
    for frame, place in zip(frames, places, strict=True):
        line, column = place.lineno or 0, getattr(place, "colno", None)
        position = line, float("inf") if column is None else column
        is_foreign = "/site-packages/" in place.filename and frame is not frames[-1]
        nested = [
            (statement, parents)
            for statement, parents in (() if is_foreign else _statements_in(place.filename))
            if (statement.lineno, statement.col_offset) <= position
            and line <= (statement.end_lineno or 0)
        ]
        found.append((frame, nested[-1] if nested else None))
    return found


def _is_test_code(frame: types.FrameType, test: pytest.Item) -> bool:
    file = Path(frame.f_code.co_filename)
    folders = [folder for folder in test.path.parents if folder.name in _TEST_FOLDERS][:1]
    inherited = getattr(getattr(test, "function", None), "__code__", None)
    is_a_helper = file.name == "conftest.py" or any(map(file.is_relative_to, folders))
    return file == test.path or is_a_helper or frame.f_code is inherited


def _describe_in_place(
    frame: types.FrameType, statement: ast.stmt, parents: tuple[ast.AST, ...]
) -> str:
    """Describe a statement, with its place among its twins and its loops' variables."""
    text = _first_line(statement)
    if parents and isinstance(parents[0], _FUNCTIONS):
        neighbours = [each for each, _ in _walk_statements(parents[0], ())]
        twins = [
            each
            for each in neighbours
            if without_private(_first_line(each)) == without_private(text)
        ]
        if len(twins) > 1:  # such as `assert ok`, twice
            before = neighbours[max(0, neighbours.index(statement) - 1)]
            text += f" (number {twins.index(statement) + 1}, after {_first_line(before)})"
    loops = [*parents, *(() if hasattr(statement, "body") else ast.walk(statement))]
    heads = [each.target for each in loops if isinstance(each, (ast.For, ast.comprehension))]
    heads += [each.test for each in parents if isinstance(each, ast.While)]
    names = [node.id for head in heads for node in ast.walk(head) if isinstance(node, ast.Name)]
    variables = frame.f_locals
    values = ", ".join(
        f"{name}={_describe_value(variables[name])}" for name in names if name in variables
    )
    return f"{text} [{values}]" if values else text


@functools.lru_cache(maxsize=32)
def _statements_in(file: str) -> list[_Nested]:
    try:
        return list(_walk_statements(ast.parse("".join(linecache.getlines(file))), ()))
    except SyntaxError:  # it is no Python file, or it has been changed since
        return []


def _walk_statements(node: ast.AST, parents: tuple[ast.AST, ...]) -> Iterator[_Nested]:
    """Yield the statements inside a node, in the order of the source."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child, parents
        if not isinstance(child, ast.expr):
            yield from _walk_statements(
                child, (child,) if isinstance(child, _FUNCTIONS) else (*parents, child)
            )


def _first_line(statement: ast.stmt) -> str:
    """Return a statement's source in a normal layout. Of a block, that is only the heading."""
    return ast.unparse(statement).partition("\n")[0]


def _describe_value(value: Any, depth: int = 2) -> str:
    """Describe a loop's variable in words that hold in any checkout, without running its code."""
    kind = type(value)
    if (kind is str and value.startswith("/")) or issubclass(kind, PurePath):
        return PurePath(value).name
    if kind in (bool, int, float, str, type(None)) or kind.__name__ in ("dtype", "device"):
        return repr(value)[:60]
    if issubclass(kind, enum.Enum):
        return str(value.name)
    if kind is types.FunctionType and value.__name__ == "<lambda>":
        code = value.__code__
        contents = _describe_value((*code.co_names, *code.co_consts))
        return f"lambda {contents} {zlib.crc32(code.co_code):x}"
    if issubclass(kind, type) or inspect.isroutine(value):
        return str(getattr(value, "__name__", ""))
    if kind.__name__ == "Tensor":
        has_values = not (value.is_meta or value.is_sparse or value.is_nested or value.is_quantized)
        total = float(value.detach().double().abs().sum()) if has_values else 0
        return f"{value.dtype}{list(value.shape) if has_values else ''} {total:.2g}"
    return f"{kind.__name__}({_describe_contents(value, depth - 1) if depth else ''})"


def _describe_contents(value: Any, depth: int) -> str:
    """Describe the first items of a sequence or a dict, or an object's public attributes."""
    if issubclass(type(value), (list, tuple)):
        return ", ".join(_describe_value(each, depth) for each in itertools.islice(value, 8))
    if type(value) is dict:
        held = value
    else:
        held = vars(value) if inspect.getattr_static(value, "__dict__", None) else {}
    # A private attribute may come and go with any refactoring.
    public = [(k, v) for k, v in held.items() if type(k) is not str or k[:1] != "_"]
    return ", ".join(f"{_describe_value(k, 0)}: {_describe_value(v, depth)}" for k, v in public[:8])
