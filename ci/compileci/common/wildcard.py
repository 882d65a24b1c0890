"""Match patterns in which only `*` is special, because test ids are full of brackets."""

from __future__ import annotations


def matches(pattern: str, text: str) -> bool:
    """Return whether the whole text matches the pattern.

    Matching never backtracks, so a pattern from an untrusted report is safe.
    """
    if "*" not in pattern:
        return pattern == text
    first, *middle, last = pattern.split("*")
    if not text.startswith(first):
        return False
    position = len(first)
    for part in middle:
        position = text.find(part, position)
        if position < 0:
            return False
        position += len(part)
    return text.endswith(last) and len(text) - len(last) >= position
