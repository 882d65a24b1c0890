"""Patterns in which `*` is the only special character, because test ids are full of brackets."""

from __future__ import annotations


def matches(pattern: str, text: str) -> bool:
    """Whether the whole text fits. It never backtracks, so a pattern from a report is safe."""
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
