"""Turn the paths of the machine that ran the tests into paths in the user's checkout."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

#: `borrowed` is where `builds/source_over_wheel.py` links a checkout's files.
_PACKAGES = r"/(?:site-packages|dist-packages|python3[\d.]*t?/borrowed)/"
_INSTALLED = re.compile(rf".*{_PACKAGES}")
#: In running text a path ends at a space, unless a traceback has it in quotes.
_INSTALLED_IN_TEXT = re.compile(
    rf"""(?:(?<=File ")[^"\n]*|(?<![^\s"'(<=])[^\s"'(<=]*){_PACKAGES}(\w*)"""
)
_HARNESS_IN_TEXT = re.compile(r"""(?<![^\s"'(<=])[^\s"'(<=]*/(?=compileci/(?:harness|protocol)/)""")
_TOOLS = ("torch", "_pytest", "pytest", "pluggy", "xdist", "execnet", "compileci")
_PYTHON_OR_HARNESS = re.compile(r"^<|/lib(?:64)?/python3|/compileci/(?:harness|protocol)/")


@dataclass(frozen=True)
class Places:
    """Shortens places to start at the checkout's top.

    A place is `file:line` or `file:line in function`.
    """

    #: The top of each shard's checkout, by the folder in which its pytest ran.
    roots: Mapping[str, str] = field(default_factory=dict)
    #: The checkout's packages, with their folders from pytest's. The tests may have run on
    #: an installed copy.
    packages: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of_shards(
        cls, shards: Iterable[tuple[str, str | None]], packages: Mapping[str, str]
    ) -> Places:
        """Return the places of shards, given the folder of each one's pytest and its checkout."""
        return cls(
            {root: top if top and Path(root).is_relative_to(top) else root for root, top in shards},
            packages,
        )

    def innermost(self, frames: Sequence[str]) -> str:
        """Return the last frame in the checkout, or else in another library, or else ""."""
        return self.locate_innermost(frames)[0]

    def locate_innermost(self, frames: Sequence[str]) -> tuple[str, bool]:
        """Return the `innermost` frame, and whether it is in the checkout."""
        found = [self._locate(frame) for frame in frames if frame]
        own = [(place, is_own) for place, is_own in found if is_own]
        others = [(place, is_own) for place, is_own in found if place]
        return (own or others or [("", False)])[-1]

    def in_text(self, text: str) -> str:
        """Shorten every path in a message or a traceback."""
        if "/" not in text:
            return text
        if "-packages/" in text or "/borrowed/" in text:
            text = _INSTALLED_IN_TEXT.sub(lambda found: self._folder_of(found[1]), text)
        if "/compileci/" in text:
            text = _HARNESS_IN_TEXT.sub("", text)
        return self._roots_in_text.sub("", text) if self.roots else text

    @functools.cached_property
    def _roots_in_text(self) -> re.Pattern[str]:
        tops = dict.fromkeys(self.roots.values())
        return re.compile("|".join(rf"(?<![\w./-]){re.escape(top)}/" for top in tops))

    def _folder_of(self, package: str) -> str:
        """Return where the checkout has an installed package, or else the package's name."""
        if package not in self.packages:
            return package
        root, top = next(iter(self.roots.items()), (".", "."))
        return os.path.relpath(f"{root}/{self.packages[package]}", top)

    def _locate(self, place: str) -> tuple[str, bool]:
        """Return a place as shown, and whether it is in the checkout. A tool's place is empty."""
        if installed := _INSTALLED.match(place):
            package, slash, rest = place[installed.end() :].partition("/")
            if package in _TOOLS:
                return "", False
            return self._folder_of(package) + slash + rest, package in self.packages
        if _PYTHON_OR_HARNESS.search(place):
            return "", False
        for top in self.roots.values():
            if place.startswith(f"{top}/"):
                return os.path.relpath(place, top), True
        return place, not place.startswith(("/", "../"))


def without_function(place: str) -> str:
    """Return a place as `file:line`."""
    return re.sub(r"(?<=\d) in \S+$", "", place)
