"""Measure how far apart the tensors of a test's failed comparison are. Its message may not say."""

from __future__ import annotations

import ast
import itertools
import sys
import traceback
import types
from typing import Any

from compileci.harness.worker import statements

_MAX_ITEMS = 50
_COMPARING_FUNCTIONS = ("allclose", "equal", "array_equal")


def describe_differences(error: BaseException) -> list[tuple[str, str]]:
    """Return each item that differs, with its difference as `assert_close` words it."""
    if not (isinstance(error, AssertionError) and error.__traceback__ and "torch" in sys.modules):
        return []
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    if frame.f_globals.get("__name__") == "torch.testing._comparison":
        # `assert_close` raises only the first of its errors, and `msg` may replace the words.
        found = frame.f_locals.get("error_metas", [])[:_MAX_ITEMS]
        return [(str(each.id or ""), str(each.msg)) for each in found]
    statement = statements.find_raising_statement(error)
    pairs = _find_operands(statement.test, frame) if isinstance(statement, ast.Assert) else []
    measured = ((str(number), _describe_difference(*pair)) for number, pair in enumerate(pairs))
    return [(item, text) for item, text in measured if text]


def _describe_difference(got: Any, want: Any) -> str:
    torch = sys.modules["torch"]
    if got.shape != want.shape:
        return ""
    try:
        pair = torch.as_tensor(got), torch.as_tensor(want)
        torch.testing.assert_close(*pair, rtol=1e-5, atol=1e-8, check_dtype=False)
    except AssertionError as error:
        return str(error)
    return ""


def _find_operands(test: ast.expr, frame: types.FrameType) -> list[tuple[Any, Any]]:
    """Return every pair of arrays that `allclose(a, b)` or `a.allclose(b)` may have compared.

    pytest keeps the value of each expression that is no plain name, numbered in their order.
    """
    if not (isinstance(test, ast.Call) and ast.unparse(test.func).endswith(_COMPARING_FUNCTIONS)):
        return []
    nodes = test.args[:2]
    if len(nodes) == 1 and isinstance(test.func, ast.Attribute):
        nodes = [test.func.value, *nodes]
    if len(nodes) != 2:
        return []
    kept = {
        int(name.removeprefix("@py_assert")): value
        for name, value in frame.f_locals.items()
        if name.startswith("@py_assert") and _is_an_array(value)
    }
    results = [kept[number] for number in sorted(kept)]
    first, second = (_look_up(node, frame) for node in nodes)
    if not second:
        results, second = results[:-1], results[-1:]
    elif not first:
        results = results[-1:]
    pairs = itertools.product(first or results, second)
    return [pair for pair in pairs if all(map(_is_an_array, pair))]


def _look_up(node: ast.expr, frame: types.FrameType) -> list[Any]:
    """Return a list with the value of a plain name, or an empty one for any other expression."""
    if not isinstance(node, ast.Name):
        return []
    return [frame.f_locals.get(node.id, frame.f_globals.get(node.id))]


def _is_an_array(value: object) -> bool:
    return type(value).__name__ in ("Tensor", "Parameter", "ndarray")
