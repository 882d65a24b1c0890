"""Find the tests that are cases of one test function, though their ids do not say so."""

from __future__ import annotations

import inspect
import unittest
from collections import defaultdict
from typing import Any

import pytest

from compileci.protocol.groups import group_of


def find_groups(items: list[pytest.Item]) -> dict[str, str]:
    """Return the group of each test whose group is not simply its id without the parameters.

    Such cases come from `parameterized` and its like, or from a mixin of several classes in a file.
    """
    cases: dict[str, list[str]] = defaultdict(list)
    for item in items:
        if group := _name_definition(item):
            cases[group].append(item.nodeid)
    merged = (group for group, tests in cases.items() if len(set(map(group_of, tests))) > 1)
    return {test: group for group in merged for test in cases[group]}


def _name_definition(item: pytest.Item) -> str | None:
    """Return an id for the function that a test is made from, within the test's file."""
    function: Any = inspect.unwrap(getattr(item, "function", print))
    function = inspect.unwrap(getattr(function, "place_as", function))
    code = getattr(function, "__code__", None)
    # All tests of a decorator share its code, but not its name.
    if code is None or not item.name.startswith(code.co_name):
        return None
    assert item.parent
    if _has_class_set_up(item):  # running across classes would repeat that
        return f"{item.parent.nodeid}::{code.co_name}"
    owner = function.__qualname__.split(".")[:-1]
    return "::".join([item.nodeid.partition("::")[0], *owner, code.co_name])


def _has_class_set_up(item: Any) -> bool:
    if item.cls and issubclass(item.cls, unittest.TestCase):
        inherited = vars(unittest.TestCase)["setUpClass"]
        if inspect.getattr_static(item.cls, "setUpClass") is not inherited:
            return True
    fixtures = item._fixtureinfo.name2fixturedefs
    return any(
        definitions[-1].scope == "class" and "unittest" not in name
        for name, definitions in fixtures.items()
    )
