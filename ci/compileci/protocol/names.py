"""Dotted names: patterns of them, and the parts that a refactoring is free to change."""

from __future__ import annotations

import re

_PRIVATE = re.compile(r"\b_(?!_)\w+")


def without_private(text: str) -> str:
    """With `_` in place of each name that begins with one underscore."""
    return _PRIVATE.sub("_", text)


def checked_pattern(text: str) -> str:
    """Return a pattern of `compile` as it is, or raise ValueError if it is none."""
    if not re.fullmatch(r"!?[^\W\d]\w*(\.[\w*]+)+", text):
        raise ValueError(f"'{text}' is not a dotted name from its package on, such as mylib.ops.*")
    return text
