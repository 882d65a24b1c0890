"""Work with dotted names: patterns of them, and the parts that a refactoring is free to change."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

#: Takes a text, and returns it with the new names of subjects.
Rename = Callable[[str], str]

_PRIVATE = re.compile(r"\b_(?!_)\w+")


def without_private(text: str) -> str:
    """Return a text with `_` in place of each name that begins with one underscore."""
    return _PRIVATE.sub("_", text)


def validate_pattern(text: str) -> str:
    """Return a pattern of `compile` unchanged, or raise ValueError if it is malformed."""
    if not re.fullmatch(r"!?[^\W\d]\w*(\.[\w*]+)+", text):
        raise ValueError(f"'{text}' is not a dotted name from its package on, such as mylib.ops.*")
    return text


def unqualified_name(name: str) -> str:
    """Return a subject's name without its module: `blur`, or `Codec.decode`."""
    *_, owner, last = ("", *name.split("."))
    return f"{owner}.{last}" if owner[:1].isupper() else last


def make_renamer(renames: Mapping[str, str]) -> Rename:
    """Return a function that replaces subjects' old names in a text, qualified or not."""
    words: dict[str, str] = {}
    for old, new in renames.items():
        old_parts, new_parts = unqualified_name(old).split("."), unqualified_name(new).split(".")
        words.update(zip(reversed(old_parts), reversed(new_parts), strict=False))
    words.update(renames)
    longest_first = sorted(words, key=len, reverse=True)
    pattern = re.compile(rf"\b(?:{'|'.join(map(re.escape, longest_first))})\b")
    return lambda text: pattern.sub(lambda old: words[old[0]], text) if words else text
