"""A test group is a test function with all its `parametrize` cases."""

from __future__ import annotations


def group_of(nodeid: str) -> str:
    """A test's id without its parameters."""
    path, separator, name = nodeid.partition("::")
    return path + separator + name.partition("[")[0]
