"""Tests that run only once: those with nothing to compile, and those that cannot run twice."""

import pytest

from real import STABLE
from sandbox import CELL, short

pytestmark = pytest.mark.torch

MATRIX = """
configs: {backend: eager, shapes: static}
retry: {times: %d}
suite: {path: tests, compile: lib.*}
"""
LIBRARY = """
import torch
SCALE, COUNT = [1], [0]
def right(x): return x * 2
def wrong(x): return x * 2 + torch.compiler.is_compiling()
def wrong_if_scaled(x): return x + (SCALE[0] - 1) * torch.compiler.is_compiling()
def counted(x):
    COUNT[0] += not torch.compiler.is_compiling()
    return x + 1
def wrong_once_(x): return x.add_(1 + (x < 2) * torch.compiler.is_compiling())
def calling(x, listener): return listener() + x
class Net(torch.nn.BatchNorm1d):
    def forward(self, x): return super().forward(x) + torch.compiler.is_compiling()
"""
ONE_TIME = """
import os, pathlib, unittest, pytest, torch, lib
from unittest import mock
X = torch.ones(3)
@pytest.mark.parametrize("sends", [True, False])
def test_sends(sends):
    if not sends: return (lib.right(X + 3), None)[1]
    with open("../sent", "a") as file: file.write("sent ")
def test_makes_a_folder(): os.mkdir("first"), lib.right(X)
def test_wrong_after_a_folder(): os.mkdir("second"), lib.wrong(X)
def test_wrong_before_a_file_is_used_up():
    size = int(pathlib.Path("job").read_text())
    class Local(lib.Net): pass
    Local(size).eval()(torch.rand(4, size, requires_grad=True))
    os.remove("job")
def test_wrong_unless_it_is_done():
    if not os.path.exists("done"): lib.wrong(X + 1), os.mkdir("done")
def test_wrong_in_place(): os.mkdir("in place"), lib.wrong_once_(X.clone())
def test_with_a_mock(): os.mkdir("third"), lib.calling(X, mock.Mock(return_value=1))
def test_wrong_and_can_run_twice():
    pathlib.Path("output").write_text("")
    before = lib.COUNT[0]
    lib.counted(X)
    assert lib.COUNT[0] == before + 1
class TestFixture(unittest.TestCase):
    @classmethod
    def setUpClass(cls): os.mkdir("fourth")
    def test_first(self): lib.right(X + 2)
    def test_wrong_second(self): lib.wrong(X + 2)
"""
IN_ORDER = """
import pathlib, torch, lib
X = torch.ones(3)
def test_sets_the_scale(): lib.SCALE[0] = 2
def test_sends():
    with open("../sent", "a") as file: file.write("sent ")
def test_needs_the_scale():
    assert lib.SCALE == [2]
    lib.right(X)
def test_wrong_with_the_scale(): lib.wrong_if_scaled(X)
def test_wrong_count(): lib.counted(X)
def test_wrong_after_it():
    lib.right(X + 1)
    assert lib.COUNT == [1]
def test_wrong_eagerly(): raise KeyError
"""


def write(sandbox, tests, retries=0):
    sandbox.write("matrix.yaml", STABLE + MATRIX % retries)
    sandbox.write("lib.py", LIBRARY)
    sandbox.write("job", "3")
    sandbox.write("tests/test_it.py", tests)


def assert_only_the_wrong_fail(sandbox):
    outcomes = sandbox.outcomes("shard-1-of-1", CELL)
    assert outcomes == {test: "failed" if "wrong" in test else "passed" for test in outcomes}
    assert (sandbox.root.parent / "sent").read_text() == "sent "


@pytest.mark.parametrize(
    ("options", "retries"),
    [pytest.param([], 0, marks=pytest.mark.feature), (["--minutes=10"], 1)],
    ids=["default", "limit"],
)
def test_a_test_that_cannot_run_twice_has_its_saved_calls_compiled(sandbox, options, retries):
    write(sandbox, ONE_TIME, retries)
    assert sandbox.run(*options).returncode == 1

    assert_only_the_wrong_fail(sandbox)
    causes = {test: cause.split()[0] for test, cause in sandbox.causes().items()}
    assert causes.pop("test_wrong_and_can_run_twice").startswith("AssertionError")
    assert set(causes.values()) == {"mismatch"}
    [cell] = sandbox.fold()["cells"]
    assert cell["functions"]["lib.calling"]["reason"].startswith("needs a saved call")
    assert cell["functions"]["lib.right"]["compared"] == 3


def test_a_test_that_rests_on_one_with_nothing_to_compile_runs_after_it(sandbox):
    write(sandbox, IN_ORDER)
    assert sandbox.run().returncode == 1

    assert_only_the_wrong_fail(sandbox)
    eager = {short(test) for test in sandbox.fold()["tests"] if test["fails_without_compiling"]}
    assert eager == {"test_wrong_eagerly"}


@pytest.mark.nightly
@pytest.mark.parametrize("options", [[], ["--minutes=10"]])
def test_a_test_that_rests_on_one_that_cannot_run_twice_is_counted(sandbox, options):
    tests = """
import os, torch, lib
def test_sets_up(): os.mkdir("folder"), lib.SCALE.append(2), lib.right(torch.ones(1))
def test_rests_on_it(): lib.SCALE[1], lib.counted(torch.ones(1))
"""
    write(sandbox, tests)
    assert sandbox.run(*options).returncode == 0
    [cell] = sandbox.fold()["cells"]
    assert cell["functions"]["lib.counted"]["reason"].startswith("needs a saved call")


def test_an_error_in_a_wide_teardown_is_reported_with_several_workers(sandbox):
    tests = """
import pytest, torch, lib
@pytest.fixture(scope="module", autouse=True)
def broken():
    yield
    raise KeyError
def test_compiles(): lib.right(torch.ones(1))
def test_last(): pass
"""
    write(sandbox, tests)
    sandbox.write("tests/test_later.py", "def test_a(): pass\ndef test_b(): pass")
    sandbox.run(workers=2)
    assert sandbox.causes()["test_last"].startswith("KeyError")


def test_the_projects_own_report_has_the_tests_that_ran_once(sandbox):
    write(sandbox, "import torch, lib\ndef test_a(): lib.right(torch.ones(1))\ndef test_b(): 1 / 0")
    sandbox.run("--", "--junitxml=all.xml")
    assert 'failures="1" skipped="0" tests="2"' in (sandbox.root / "all.xml").read_text()
