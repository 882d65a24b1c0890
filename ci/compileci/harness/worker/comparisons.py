"""How far apart the tensors of a test's own failed comparison are. Its message may not say."""

from __future__ import annotations

import ast
import itertools
import sys
import traceback
import types
from typing import Any

from compileci.harness.worker import statements

_MOST = 50
_COMPARING = ("allclose", "equal", "array_equal")


def of(error: BaseException) -> list[tuple[str, str]]:
    """Each item that differs, in the words of `torch.testing.assert_close`."""
    if not (isinstance(error, AssertionError) and error.__traceback__ and "torch" in sys.modules):
        return []
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    if frame.f_globals.get("__name__") == "torch.testing._comparison":
        # It raises only the first of these, and `msg` may replace its words.
        found = frame.f_locals.get("error_metas", [])[:_MOST]
        return [(str(each.id or ""), str(each.msg)) for each in found]
    statement = statements.raising(error)
    pairs = _operands(statement.test, frame) if isinstance(statement, ast.Assert) else []
    measured = ((str(number), _measured(*pair)) for number, pair in enumerate(pairs))
    return [(item, text) for item, text in measured if text]


def _measured(got: Any, want: Any) -> str:
    torch = sys.modules["torch"]
    if got.shape != want.shape:
        return ""
    try:
        pair = torch.as_tensor(got), torch.as_tensor(want)
        torch.testing.assert_close(*pair, rtol=1e-5, atol=1e-8, check_dtype=False)
    except AssertionError as error:
        return str(error)
    return ""


def _operands(test: ast.expr, frame: types.FrameType) -> list[tuple[Any, Any]]:
    """Those of `allclose(a, b)` or `a.allclose(b)`, in every pair that they could be.

    pytest keeps the value of each expression that is no plain name, numbered in their order.
    """
    if not (isinstance(test, ast.Call) and ast.unparse(test.func).endswith(_COMPARING)):
        return []
    nodes = test.args[:2]
    if len(nodes) == 1 and isinstance(test.func, ast.Attribute):
        nodes = [test.func.value, *nodes]
    kept = {
        int(name.removeprefix("@py_assert")): value
        for name, value in frame.f_locals.items()
        if name.startswith("@py_assert") and _is_an_array(value)
    }
    results = [kept[number] for number in sorted(kept)]
    if len(nodes) != 2:
        return []
    first, second = (
        [frame.f_locals.get(node.id, frame.f_globals.get(node.id))]
        if isinstance(node, ast.Name)
        else []
        for node in nodes
    )
    if not second:
        results, second = results[:-1], results[-1:]
    elif not first:
        results = results[-1:]
    pairs = itertools.product(first or results, second)
    return [pair for pair in pairs if all(map(_is_an_array, pair))]


def _is_an_array(value: object) -> bool:
    return type(value).__name__ in ("Tensor", "Parameter", "ndarray")
