"""A run with a time limit, on real torch: what it must compile, and that no verdict changes."""

import pytest

from real import STABLE
from sandbox import CELL, short

pytestmark = pytest.mark.torch

MATRIX = """
configs: {backend: eager, shapes: static}
retry: {times: 0}
suite: {path: tests, compile: lib.*, eager_failures: report}
"""
LIBRARY = """
import os, time, torch, settings
SWITCH, GAIN = [], [0]
def _helper(x, mode):
    if mode == "rare":
        return x + 2
    return x + 1
def first(x, mode): return _helper(x, mode)
def second(x): return _helper(x, "usual") * 2
def unrelated(x): return x - 1
def _when_compiled(x): return x * 3
def dispatches(x): return _when_compiled(x) if torch.compiler.is_compiling() else x * 3
def _after_a_switch(x): return x + 4
def switched(x): return _after_a_switch(x) if SWITCH else x * 5
def scaled(x): return x + GAIN[0]
def either(x, flag): return x + 7 if flag else x + 8
def drawn(x, flag): return x + (os.urandom(1)[0] + time.time() % 1) * flag + 9
def breaks(x, flag): return x + x.sum().item() if flag else x + 6
def shifted(x): return x + settings.SHIFT * torch.compiler.is_compiling()
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fault = 0
    def forward(self, x): return x + self.fault * torch.compiler.is_compiling()
    def _uncalled(self): return 11
"""
TESTS = """
import torch, lib
X = torch.ones(3)
def test_usual(): lib.first(X, "usual")
def test_usual_again(): lib.first(X + 1, "usual"), lib.first(X[:2], "usual")
def test_rare(): lib.first(X, "rare")
def test_second(): lib.second(X)
def test_unrelated(): lib.unrelated(X)
def test_dispatches(): lib.dispatches(X)
def test_switch(): lib.SWITCH.append(1), lib.GAIN.insert(0, 1)
def test_switched(): lib.switched(X)
def test_scaled(): lib.scaled(X)
def test_either(): lib.either(X, True)
def test_or(): lib.either(X, False)
def test_drawn(): lib.drawn(X, 1)
def test_not_drawn(): lib.drawn(X, 0)
def test_shifted(): lib.shifted(X)
def test_net(): lib.Net()(X)
def test_old_break(): lib.breaks(X, True)
def test_no_break(): lib.breaks(X, False)
def test_fails_eagerly(): assert not lib.unrelated(X + 1).any()
"""
WRONG = " + torch.compiler.is_compiling()"
#: Each is the text in the library, and what takes its place.
FAULTS = [
    ("x + 2", "x + 2" + WRONG),
    ("x + 4", "x + 4" + WRONG),
    ("x + GAIN[0]", "x + GAIN[0] * (1" + WRONG + ")"),
    ("x + 8", "x + 8" + WRONG),
    ("flag + 9", "flag + 9" + WRONG),
    ("fault = 0", "fault = 1"),
    ("return 11", "return 12"),
    ("(x): return x * 3\n", "(x): return x * 4\n"),
    ("return x + 1\n", "return x + 1 if x.any() else x\n"),
]


@pytest.fixture
def project(sandbox):
    sandbox.write("matrix.yaml", STABLE + MATRIX)
    sandbox.write("lib.py", LIBRARY)
    sandbox.write("settings.py", "SHIFT = 0")
    sandbox.write("tests/test_it.py", TESTS)
    sandbox.commit()
    return sandbox


def compiled(sandbox):
    tests = sandbox.report("shard-1-of-1", CELL)["tests"]
    return {short(test) for test in tests if "compileci" in test.get("metadata", {})}


def blocking(found):
    return {short(test): test["cause"].split()[0] for test in found["tests"] if test["blocks"]}


@pytest.mark.feature
def test_without_any_time_each_changed_line_is_compiled(project):
    library = LIBRARY
    for old, new in FAULTS:
        assert library.count(old) == 1
        library = library.replace(old, new)
    project.write("lib.py", library)
    project.write("settings.py", "SHIFT = 1")
    project.write("noxfile.py", "def lint(): pass")
    assert project.run("--against=HEAD", "--minutes=0").returncode == 1

    found = project.fold()
    assert blocking(found) == {
        **dict.fromkeys(["test_rare", "test_switched", "test_scaled", "test_net"], "mismatch"),
        **dict.fromkeys(
            ["test_or", "test_not_drawn", "test_dispatches", "test_shifted"], "mismatch"
        ),
        **dict.fromkeys(["test_usual", "test_usual_again", "test_second"], "graph"),
    }
    assert compiled(project) == {*blocking(found), "test_either", "test_drawn"}
    assert (found["left_out"], found["not_reached"]) == (
        4,
        ["lib.py:11", "lib.py:25", "settings.py"],
    )
    assert "4 calls left out for lack of time, 3 changes not reached" in found["title"]


def test_a_test_that_now_reaches_an_old_graph_break_does_not_block(project):
    project.write("tests/test_it.py", TESTS.replace("breaks(X, False)", "breaks(X + 1, True)"))
    project.write("lib.py", "# Every line moves.\n" + LIBRARY)
    assert project.run("--against=HEAD", "--minutes=0").returncode == 0
    assert compiled(project) == {"test_no_break"}


def test_the_base_runs_a_test_after_those_that_it_needs(project):
    needy = "def test_needy(): lib.SWITCH[0], lib.second(X)\n"
    project.write(
        "tests/test_it.py", TESTS.replace("def test_second(): lib.second(X)\n", "") + needy
    )
    project.commit()
    project.write("lib.py", LIBRARY.replace('"usual") * 2', '"usual") * (2 if x.any() else 3)'))
    project.run("--against=HEAD", "--minutes=0")
    assert blocking(project.fold()) == {"test_needy": "graph"}


@pytest.mark.nightly
def test_the_minutes_run_from_the_first_test_and_then_end_the_compiling(project):
    hangs = """
def test_z(request):
    lib.unrelated(X)
    options = request.config.option
    time.sleep(0 if options.compileci_survey or options.compileci_eager_pass else 200)
"""
    project.write("tests/conftest.py", "import time; time.sleep(3)")
    project.write("tests/test_it.py", "import time\n" + TESTS + hangs)
    project.commit()
    assert project.run("--minutes=0.05").returncode == 0
    assert compiled(project)
    assert "test_z" not in compiled(project)


def test_with_enough_time_all_is_compiled_and_a_test_that_is_left_out_mends_nothing(project):
    project.write("lib.py", LIBRARY.replace("x - 1", "x - 1" + WRONG))
    project.commit()
    assert project.run("--minutes=10", workers=2).returncode == 1
    found = project.fold()
    assert (found["left_out"], "test_unrelated" in blocking(found)) == (0, True)

    project.cli("accept", "--reason=Planted.")
    project.commit()
    assert project.run("--minutes=0").returncode == 0
    assert not compiled(project)
    project.cli("accept")
    assert "test_unrelated" in (project.root / "tests/known_failures.yaml").read_text()
