"""Names that a refactoring is free to change."""

from __future__ import annotations

import re

_PRIVATE = re.compile(r"\b_(?!_)\w+")


def without_private(text: str) -> str:
    """With `_` in place of each name that begins with one underscore."""
    return _PRIVATE.sub("_", text)
