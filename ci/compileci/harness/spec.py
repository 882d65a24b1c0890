"""What a test tells a check, and what a check raises."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

#: The `dynamic` argument of torch.compile for each shapes setting.
SHAPES: dict[str, bool | None] = {"static": False, "auto": None, "dynamic": True}
#: What a test can ask of its cell with the marker `compileci_needs`.
NEEDS = (
    *("compile", "script", "trace", "export", "torchscript", "fuser"),
    *("second_order", "accelerator"),
)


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
class GraphBudget:
    """The most graphs and graph breaks that all calls together may cause."""

    graphs: int = 1
    breaks: int = 0


@dataclass(frozen=True, kw_only=True)
class CompileConfig:
    """How the cell runs a function. `backend`, `shapes` and `fullgraph` are for torch.compile."""

    backend: Any = "inductor"
    shapes: str = "auto"
    fullgraph: bool = False
    #: compile, script, trace or export.
    kind: str = "compile"
    #: Whether TorchScript may fuse operators.
    fuser: bool = True

    @classmethod
    def named(cls, name: str) -> CompileConfig:
        """The config that a cell's name starts with, such as `compile-eager-static` or `export`."""
        if found := re.fullmatch(rf"compile-(\w+)-({'|'.join(SHAPES)})(-fullgraph)?", name):
            return cls(backend=found[1], shapes=found[2], fullgraph=bool(found[3]))
        if name == "export" or re.fullmatch(r"(script|trace)(-nofuser)?", name):
            return cls(kind=name.partition("-")[0], fuser="-" not in name)
        raise ValueError(
            f"'{name}' is not compile-BACKEND-static|auto|dynamic[-fullgraph], "
            "script[-nofuser], trace[-nofuser] or export"
        )

    @property
    def abilities(self) -> set[str]:
        """The words of `NEEDS` that hold for this config."""
        found = {self.kind}
        if self.kind in ("script", "trace"):
            found |= {"torchscript", "fuser"} if self.fuser else {"torchscript"}
        # AOTAutograd wraps a graph in an autograd function whose backward has no derivative.
        if self.kind != "compile" or self.backend not in ("aot_eager", "inductor"):
            found |= {"second_order"}
        return found


class Mismatch(AssertionError):
    """A compiled call disagreed with the eager one."""


class NotCompiled(AssertionError):
    """A call ran without the compiler, so agreeing with eager proves nothing."""


class OverBudget(AssertionError):
    """A function made more graphs, or more graph breaks, than its budget allows."""
