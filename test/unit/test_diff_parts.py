"""The parts of `compileci diff` that need no torch: its base, the changed code, and its words."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compileci.matrix.load import load
from compileci.pipeline.diffing.schedule import order_trials
from compileci.project.changed_code import compare_parts
from compileci.project.changed_functions import find_changed_code
from compileci.project.changed_interface import list_interface_changes
from compileci.project.project import Project
from compileci.protocol.diffing import Rank, Trial
from compileci.render.diff import terminal_lines
from compileci.results.diffs import Diff, SubjectDiff
from sandbox import MATRIX

LIBRARY = """\
LIMIT = 1
def clip(x):
    return min(x, LIMIT)
class Scale:
    def apply(self, x):
        y = x * 2
        return y
"""


def project_of(sandbox):
    return Project.from_matrix(load(sandbox.root / "matrix.yaml"), None)


@pytest.fixture
def library(sandbox):
    sandbox.write("matrix.yaml", MATRIX.replace("tests\n", "{path: tests, compile: lib.*}\n"))
    sandbox.write("lib/__init__.py", LIBRARY)
    sandbox.tests("def test_it(): pass")
    sandbox.commit()
    return sandbox


def test_the_base_is_where_the_branch_has_left_the_newest_copy_of_the_default_branch(library):
    first = library.git("rev-parse", "HEAD")
    assert project_of(library).find_base() == first
    library.git("switch", "--quiet", "--create", "edit")
    fetched = library.commit()
    library.commit()
    assert project_of(library).find_base() == first
    library.git("update-ref", "refs/remotes/origin/main", fetched)
    assert project_of(library).find_base() == fetched


@pytest.mark.parametrize(("default", "option"), [("main", "--orphan"), ("develop", "-b")])
def test_without_a_default_branch_in_its_history_the_base_must_be_named(library, default, option):
    library.git("branch", "--move", default)
    library.git("checkout", "--quiet", option, "alone")
    library.git("commit", "--quiet", "--allow-empty", "--message=alone")
    done = library.cli("diff")
    assert (done.returncode, "pass --against REF" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("old", "new", "functions", "reaches_far"),
    [
        ("y = x * 2", "y = x * 2  # twice", {}, False),
        ("y = x * 2", "y = x + x", {"Scale.apply": [6]}, False),
        ("LIMIT = 1", "LIMIT = 2", {"clip": []}, True),
    ],
)
def test_the_changed_functions_and_their_new_lines(library, old, new, functions, reaches_far):
    library.write("lib/__init__.py", LIBRARY.replace(old, new))
    library.tests("def test_other(): pass")
    found = find_changed_code(project_of(library), "HEAD")
    lines = {each.name: [s.start for s in each.own_statements] for each in found.functions}
    assert (lines, found.reaches_far) == (functions, reaches_far)
    assert [file.name for file in found.test_files] == ["test_it.py"]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("def f(x, k=1): ...", "def f(x, k=1, more=2): ...", ""),
        ("def f(x, k=1): ...", "def f(x, k=2): ...", "f has 2 as the default of k, and had 1"),
        ("def f(x, k=1): ...", "def f(x, n=1): ...", "f has no parameter k"),
        ("def f(a, b): ...", "def f(b, a): ...", "f takes its parameters in another order"),
        ("def f(x): ...", "", "f is gone"),
        ("def f(x): ...", "from elsewhere import f", ""),
        ("def _f(x): ...", "", ""),
        ("f = partial(g, 1)", "f = partial(g, 2)", "f is defined otherwise"),
    ],
)
def test_the_changes_to_the_interface(old, new, said):
    parts = compare_parts(old.encode(), new.encode())
    assert "".join(list_interface_changes(parts, ())) == said


TRIALS = st.builds(
    Trial,
    changes=st.tuples(st.sampled_from("abcd")),
    rank=st.sampled_from(Rank),
    is_a_range=st.booleans(),
)


@given(st.lists(st.lists(TRIALS, max_size=5), max_size=4))
def test_the_order_of_trials_loses_none_and_begins_with_the_ranges(by_call):
    ordered = order_trials(by_call)
    everything = [(number, trial) for number, trials in enumerate(by_call) for trial in trials]
    assert sorted(ordered, key=repr) == sorted(everything, key=repr)
    ranges = [trial.is_a_range for _, trial in ordered]
    assert ranges == sorted(ranges, reverse=True)


SAME = SubjectDiff(function="lib.f", eager="same", calls=1)


@pytest.mark.parametrize(
    ("fields", "sign"),
    [
        ({"functions": [SAME]}, "✅"),
        ({"functions": []}, "⚠️"),
        ({"functions": [SAME, SubjectDiff(function="lib.g")]}, "⚠️"),
        ({"functions": [SAME], "lines_not_run": ["lib.py:3"]}, "⚠️"),
        ({"functions": [SAME], "interface": ["lib.py: g is gone"]}, "⚠️"),
        ({"functions": [SAME], "problems": ["no test has passed"]}, "⚠️"),
        ({"functions": [SAME], "newly_failing": ["test_it"]}, "❌"),
        ({"functions": [SAME.model_copy(update={"worse": ["new recompile"]})]}, "❌"),
        ({"functions": [SAME.model_copy(update={"eager": "differs"})]}, "❌"),
    ],
)
def test_only_a_whole_comparison_is_green(fields, sign):
    *_, answer = terminal_lines(Diff(base="0" * 40, changed_files=["lib.py"], **fields))
    assert answer.startswith(sign)
