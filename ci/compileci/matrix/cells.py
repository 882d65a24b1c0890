"""A cell, its name, and how selectors pick it."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from compileci.common import wildcard
from compileci.matrix.selectors import Selector
from compileci.protocol.config import CompileConfig


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One config on one torch label and one device."""

    config: CompileConfig
    torch: str
    device: str
    #: The torch versions that its config can use.
    requires: str = ""
    #: Whether `torch` is the first label that meets `requires`.
    default_torch: bool = False

    @functools.cached_property
    def name(self) -> str:
        """Its nox session, report folder and row in the comment."""
        return self.spelt(torch=not self.default_torch, device=self.device != "cpu")

    @functools.cached_property
    def axes(self) -> dict[str, Any]:
        """All that a selector can pick it by."""
        return {"torch": self.torch, "device": self.device, **self.config.values}

    def spelt(self, *, torch: bool, device: bool) -> str:
        """The name with or without each suffix."""
        words = self.config.words
        if torch:
            words.append(self.torch)
        if device:
            words.append(self.device)
        return "-".join(words)

    @property
    def tags(self) -> list[str]:
        """Its nox tags."""
        return [*self.config.words, self.torch, self.device]

    @property
    def description(self) -> str:
        """One line for session lists."""
        return f"{self.config.description}; {self.torch} on {self.device}"

    @property
    def needs(self) -> str:
        """Which torch its config needs, for a message that says why it cannot run."""
        why = self.config.traits.why
        return f"torch{self.requires} ({why})" if why else f"torch{self.requires}"

    def fits(self, selector: Selector) -> bool:
        """Whether the selector picks this cell."""
        if selector.name and not any(wildcard.matches(glob, self.name) for glob in selector.name):
            return False
        wanted = ((value, getattr(selector, axis, ())) for axis, value in self.axes.items())
        return all(value in values for value, values in wanted if values)
