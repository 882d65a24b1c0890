"""Say which tests must stay together. A test group is a test function with all its cases."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from types import MappingProxyType

#: The markers with which plugins and recipes make a test rest on earlier ones of its file.
ORDERING_MARKERS = ("dependency", "depends", "incremental", "order", "run")
_NONE: Mapping[str, str] = MappingProxyType({})


def group_of(nodeid: str, collected: Mapping[str, str] = _NONE) -> str:
    """Return the id of a test's group: its own id without the parameters.

    `collected` has the groups that pytest's collection has shown to be otherwise.
    """
    path, separator, name = nodeid.partition("::")
    return collected.get(nodeid) or path + separator + name.partition("[")[0]


def unit_of(
    nodeid: str, whole_files: Collection[str], groups: Mapping[str, str], *, keeps_groups: bool
) -> str:
    """Return the id of what a test is never parted from: its file, its group, or only itself."""
    path = nodeid.partition("::")[0]
    if path in whole_files:
        return path
    return group_of(nodeid, groups) if keeps_groups else nodeid


def unit_in_a_report(nodeid: str, families: Collection[str], groups: Mapping[str, str]) -> str:
    """Return a test's unit, given the groups and files that a report says have run as a whole."""
    return unit_of(nodeid, families, groups, keeps_groups=group_of(nodeid, groups) in families)


def is_under(test: str, collectors: Collection[str]) -> bool:
    """Return whether a test lies in one of these files or folders."""
    return any(not path or test.startswith((f"{path}::", f"{path}/")) for path in collectors)
