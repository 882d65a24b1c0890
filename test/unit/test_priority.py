"""The order of work under a time limit, and what counts as changed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compileci.project.changed_code import pieces_that_differ
from compileci.sharding.priority import Candidate, order_groups

LINES = st.sets(st.integers(0, 6))
GROUPS = st.lists(st.tuples(st.integers(1, 9), LINES, LINES, st.booleans()), max_size=12)


@given(GROUPS)
def test_each_group_has_one_turn_and_the_required_ones_cover_every_changed_line(drawn):
    groups = {
        str(n): Candidate(str(n), cost, 0, ["f"], features, changed, is_required=is_required)
        for n, (cost, features, changed, is_required) in enumerate(drawn)
    }
    order = order_groups(groups.values())
    assert sorted(order.required + order.optional) == sorted(groups)
    covered = {line for name in order.required for line in groups[name].changed}
    assert not any(
        groups[name].is_required or groups[name].changed - covered for name in order.optional
    )


def test_nights_with_time_for_two_groups_cover_all_in_turn():
    last_night = dict.fromkeys("abcdef", -1)
    for night in range(3):
        groups = [Candidate(n, 1, night - at, [n < "d"], [n]) for n, at in last_night.items()]
        last_night |= dict.fromkeys(order_groups(groups).optional[:2], night)
    assert last_night == {"a": 0, "d": 0, "b": 1, "e": 1, "c": 2, "f": 2}


SOURCE = """import a
SIZE = 1
def f(x):
    return x * SIZE
if a:
    def g(x): return a.h(x)
class C:
    step = 1
    @staticmethod
    def m(self): return self.step
"""


@pytest.mark.parametrize(
    ("old", "new", "definitions"),
    [
        ("import a", '"Docs."; import a  # why', set()),
        ("x * SIZE", "SIZE * x", {3}),
        ("import a", "import b as a", {6}),
        ("import a", "import a, b", set()),
        ("@staticmethod", "@classmethod", {10}),
        ("SIZE = 1", "SIZE = 2", {0}),
        ("SIZE = 1", "", {0}),
        ("class C:", "class C(B):", {0}),
        ("if a:", "if not a:", {0}),
        ("def g(x): return a.h(x)", "pass", {0}),
        ("def f", "def f(", {0}),
    ],
)
def test_a_change_is_pinned_to_a_function_or_else_to_its_whole_file(old, new, definitions):
    found = pieces_that_differ(SOURCE.encode(), SOURCE.replace(old, new).encode())
    assert {piece.definition for piece in found if piece.is_exact} == definitions
