"""Define a cell of the matrix, its name, and how selectors pick it."""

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
    #: The range of torch versions that the config can use.
    requires: str = ""
    #: Whether `torch` is the first label that meets `requires`.
    default_torch: bool = False

    @functools.cached_property
    def name(self) -> str:
        """Return the name of the cell's nox session, its report folder and its row in the comment.

        The default torch label and the device `cpu` are left out.
        """
        return self.name_with(torch=not self.default_torch, device=self.device != "cpu")

    @functools.cached_property
    def axes(self) -> dict[str, Any]:
        """Return the cell's value on each axis by which a selector can pick it."""
        return {"torch": self.torch, "device": self.device, **self.config.values}

    def name_with(self, *, torch: bool, device: bool) -> str:
        """Return the cell's name, with or without the suffixes for its torch label and device."""
        words = self.config.words
        if torch:
            words.append(self.torch)
        if device:
            words.append(self.device)
        return "-".join(words)

    @property
    def tags(self) -> list[str]:
        """Return the tags of the cell's nox session."""
        return [*self.config.words, self.torch, self.device]

    @property
    def description(self) -> str:
        """Return one line that describes the cell in a list of sessions."""
        return f"{self.config.description}; {self.torch} on {self.device}"

    @property
    def needed_torch(self) -> str:
        """Return which torch the config needs, worded for a message on why it cannot run."""
        why = self.config.traits.why
        return f"torch{self.requires} ({why})" if why else f"torch{self.requires}"

    def fits(self, selector: Selector) -> bool:
        """Return whether the selector picks this cell."""
        if selector.name and not any(wildcard.matches(glob, self.name) for glob in selector.name):
            return False
        wanted = ((value, getattr(selector, axis, ())) for axis, value in self.axes.items())
        return all(value in values for value, values in wanted if values)
