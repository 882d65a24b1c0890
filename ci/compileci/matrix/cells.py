"""A cell, its name, and how selectors pick it."""

from __future__ import annotations

from dataclasses import dataclass

from compileci.common import wildcard
from compileci.matrix.selectors import Selector

#: The fields of a cell that a selector can name.
AXES = ("torch", "device", "backend", "shapes", "fullgraph", "kind", "fuser")
#: torch 2.16 has removed torch.jit.script and torch.jit.trace.
TORCHSCRIPT = "<2.16"


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One config on one torch label and one device."""

    kind: str = "compile"
    #: The next three are empty or false unless the kind is compile.
    backend: str = ""
    shapes: str = ""
    fullgraph: bool = False
    #: False only for a script or trace cell that turns TorchScript's fuser off.
    fuser: bool = True
    torch: str
    device: str
    #: The torch versions that its config can use.
    requires: str = ""
    #: Whether `torch` is the first label that meets `requires`.
    default_torch: bool = False

    @property
    def config(self) -> str:
        """The start of the name, shared by all cells of this config."""
        if self.kind != "compile":
            return self.kind + "-nofuser" * (not self.fuser)
        return f"compile-{self.backend}-{self.shapes}{'-fullgraph' if self.fullgraph else ''}"

    @property
    def name(self) -> str:
        """Its nox session, report folder and row in the comment."""
        return self.spelt(torch=not self.default_torch, device=self.device != "cpu")

    def spelt(self, *, torch: bool, device: bool) -> str:
        """The name with or without each suffix."""
        return self.config + f"-{self.torch}" * torch + f"-{self.device}" * device

    @property
    def tags(self) -> list[str]:
        """Its nox tags."""
        return [*self.config.split("-"), self.torch, self.device]

    @property
    def description(self) -> str:
        """One line for session lists."""
        graph = ", no graph break allowed" * self.fullgraph
        how = {
            "compile": f"{self.backend} backend, {self.shapes} shapes{graph}",
            "export": "torch.export, static and dynamic shapes",
        }.get(self.kind, f"torch.jit.{self.kind}{', fuser off' * (not self.fuser)}")
        return f"{how}; {self.torch} on {self.device}"

    @property
    def needs(self) -> str:
        """Which torch its config needs, for a message that says why it cannot run."""
        why = f" (torch 2.16 has removed torch.jit.{self.kind})"
        return f"torch{self.requires}{why * (self.kind in ('script', 'trace'))}"

    def fits(self, selector: Selector) -> bool:
        """Whether the selector picks this cell."""
        if selector.name and not any(wildcard.matches(glob, self.name) for glob in selector.name):
            return False
        wanted = ((getattr(self, axis), getattr(selector, axis)) for axis in AXES)
        return all(value in values for value, values in wanted if values)
