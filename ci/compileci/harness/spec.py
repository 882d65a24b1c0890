"""What a test tells a check, and what a check raises."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

#: The `dynamic` argument of torch.compile for each shapes setting.
SHAPES: dict[str, bool | None] = {"static": False, "auto": None, "dynamic": True}


class Call:
    """The arguments of one call."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self.args = args
        self.kwargs = kwargs


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """Each element must satisfy `|compiled - eager| <= atol + rtol * |eager|`."""

    reason: str
    atol: float = 0.0
    rtol: float = 0.0

    def __post_init__(self) -> None:
        if not self.reason.strip():
            raise ValueError("a tolerance needs a reason")
        if not (0 <= self.atol < float("inf") and 0 <= self.rtol < 1):
            raise ValueError("atol must be finite and 0 or more; rtol must be from 0 to below 1")


@dataclass(frozen=True, kw_only=True)
class CompileConfig:
    """How the cell calls torch.compile."""

    backend: Any = "inductor"
    shapes: str = "auto"
    fullgraph: bool = False


class Mismatch(AssertionError):
    """A compiled call disagreed with the eager one."""


class NotCompiled(AssertionError):
    """A call ran without the compiler, so agreeing with eager proves nothing."""
