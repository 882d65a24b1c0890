"""The pytest plugin and the checks: the only part of compileci that runs beside torch.

It imports nothing from the controller, records raw failures and excuses none. This module
imports torch only when `Checker` is asked for, so pytest's coordinating process starts quickly.
"""

from typing import TYPE_CHECKING, Any

from compileci.harness.spec import (
    Call,
    CompileConfig,
    GraphBudget,
    Mismatch,
    NotCompiled,
    OverBudget,
    Tolerance,
)

if TYPE_CHECKING:
    from compileci.harness.check import Checker

__all__ = [
    "Call",
    "Checker",
    "CompileConfig",
    "GraphBudget",
    "Mismatch",
    "NotCompiled",
    "OverBudget",
    "Tolerance",
]


def __getattr__(name: str) -> Any:
    if name != "Checker":
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    from compileci.harness.check import Checker

    return Checker
