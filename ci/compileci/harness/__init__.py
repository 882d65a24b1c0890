"""The pytest plugin and the checks: the only part of compileci that runs beside torch.

Of compileci it imports only `protocol`. It records raw failures and excuses none. This module
imports torch only when `Checker` is asked for, so pytest's coordinating process starts quickly.
"""

from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from compileci.harness.spec import (
    Call,
    GraphBudget,
    Mismatch,
    NotCompiled,
    OverBudget,
    Tolerance,
)
from compileci.protocol.config import CompileConfig

if TYPE_CHECKING:
    from compileci.harness.checks.checker import Checker

#: A context manager that does nothing. Users' copies of the operator suite import it.
choosing_tests = nullcontext

__all__ = [
    "Call",
    "Checker",
    "CompileConfig",
    "GraphBudget",
    "Mismatch",
    "NotCompiled",
    "OverBudget",
    "Tolerance",
    "choosing_tests",
]


def __getattr__(name: str) -> Any:
    if name != "Checker":
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    from compileci.harness.checks.checker import Checker

    return Checker
