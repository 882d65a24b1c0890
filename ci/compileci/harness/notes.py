"""What the plugins leave on a test for its entry in the report."""

from __future__ import annotations

from typing import Any

import pytest

#: The test's `Checker`, if it has needed one.
CHECKER = pytest.StashKey[Any]()
#: By watched function, the counts of its calls.
CALLS = pytest.StashKey[dict[str, dict[str, int]]]()
#: What a command such as `graphs` or `repro` has asked for.
ANSWER = pytest.StashKey[dict[str, Any]]()
#: On pytest's config: the names of the watched functions.
WATCHED = pytest.StashKey[list[str]]()


def family(nodeid: str) -> str:
    """What the cases of one parametrised test share: its id without the parameters."""
    path, separator, name = nodeid.partition("::")
    return path + separator + name.partition("[")[0]


def metadata(item: pytest.Item, *, failed: bool) -> dict[str, Any]:
    """The `metadata` of a test's entry."""
    checker = item.stash.get(CHECKER, None)
    found = {
        "compileci": checker and checker.stats,
        "compileci_eager": failed and checker and checker.fails_eagerly,
        "compileci_calls": item.stash.get(CALLS, None),
        "compileci_answer": item.stash.get(ANSWER, None),
    }
    return {key: value for key, value in found.items() if value}
