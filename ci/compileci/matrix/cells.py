"""A cell, its name, and how selectors pick it."""

from __future__ import annotations

from dataclasses import dataclass

from compileci.common import wildcard
from compileci.matrix.schema import Selector

#: The fields of a cell that a selector can name.
AXES = ("torch", "device", "backend", "shapes", "fullgraph")


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One config on one torch label and one device."""

    backend: str
    shapes: str
    fullgraph: bool
    torch: str
    device: str
    #: The torch versions that its config can use.
    requires: str = ""
    #: Whether `torch` is the first label that meets `requires`.
    default_torch: bool = False

    @property
    def config(self) -> str:
        """The start of the name, shared by all cells of this config."""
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
        fullgraph = ["fullgraph"] if self.fullgraph else []
        return ["compile", self.backend, self.shapes, *fullgraph, self.torch, self.device]

    @property
    def description(self) -> str:
        """One line for session lists."""
        graph = ", no graph break allowed" if self.fullgraph else ""
        return f"{self.backend} backend, {self.shapes} shapes{graph}; {self.torch} on {self.device}"

    def fits(self, selector: Selector) -> bool:
        """Whether the selector picks this cell."""
        if selector.name and not any(wildcard.matches(glob, self.name) for glob in selector.name):
            return False
        wanted = ((getattr(self, axis), getattr(selector, axis)) for axis in AXES)
        return all(value in values for value, values in wanted if values)
