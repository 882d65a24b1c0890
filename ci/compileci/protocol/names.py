"""Dotted names: patterns of them, and the parts that a refactoring is free to change."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

Rename = Callable[[str], str]

_PRIVATE = re.compile(r"\b_(?!_)\w+")


def without_private(text: str) -> str:
    """With `_` in place of each name that begins with one underscore."""
    return _PRIVATE.sub("_", text)


def checked_pattern(text: str) -> str:
    """Return a pattern of `compile` as it is, or raise ValueError if it is none."""
    if not re.fullmatch(r"!?[^\W\d]\w*(\.[\w*]+)+", text):
        raise ValueError(f"'{text}' is not a dotted name from its package on, such as mylib.ops.*")
    return text


def own_name(name: str) -> str:
    """Return a subject's name without its module: `blur`, or `Codec.decode`."""
    *_, owner, last = ("", *name.split("."))
    return f"{owner}.{last}" if owner[:1].isupper() else last


def renamer(renames: Mapping[str, str]) -> Rename:
    """Make a function that replaces the old names of subjects, with their modules or without."""
    words: dict[str, str] = {}
    for old, new in renames.items():
        words.update(zip(*(own_name(name).split(".")[::-1] for name in (old, new)), strict=False))
    words.update(renames)
    pattern = re.compile(
        rf"\b(?:{'|'.join(map(re.escape, sorted(words, key=len, reverse=True)))})\b"
    )
    return lambda text: pattern.sub(lambda old: words[old[0]], text) if words else text
