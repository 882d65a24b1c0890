"""How far apart the tensors of a test's own failed comparison are. Its message may not say."""

from __future__ import annotations

import ast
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
    operands = _operands(statement.test, frame) if isinstance(statement, ast.Assert) else []
    if len(operands) != 2:
        return []
    torch = sys.modules["torch"]
    try:
        got, want = torch.broadcast_tensors(*(torch.as_tensor(each) for each in operands))
        torch.testing.assert_close(got, want, rtol=1e-5, atol=1e-8, check_dtype=False)
    except AssertionError as measured:
        return [("", str(measured))]
    except (RuntimeError, TypeError, ValueError):  # the test's own message must do
        pass
    return []


def _operands(test: ast.expr, frame: types.FrameType) -> list[Any]:
    """Those of `allclose(a, b)` or `a.allclose(b)`. pytest keeps what is no plain name."""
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
    found = []
    for node in reversed(nodes):
        if isinstance(node, ast.Name):
            found.append(frame.f_locals.get(node.id, frame.f_globals.get(node.id)))
        elif results:
            found.append(results.pop())
    return list(filter(_is_an_array, reversed(found)))


def _is_an_array(value: object) -> bool:
    return type(value).__name__ in ("Tensor", "Parameter", "ndarray")
