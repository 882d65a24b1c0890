"""A change to a library is judged by subject, on real torch and against a real base."""

import re
import shlex

import pytest

from sandbox import short

pytestmark = pytest.mark.torch

CELL = "compile-eager-dynamic"
MATRIX = """
torch: {stable: 2.16.0}
packages: [torchvision]
configs: [{backend: eager, shapes: dynamic}]
suite: {path: tests, compile: lib.*, eager_failures: report}
retry: {times: 0}
"""
LIBRARY = """\
import torch
def old(x): return x + 1 if (x * 2).sum() > 0 else x
def scale(x): return x * 2
def shift(x): return x + 1
def _halve(x): return x / 2
class Codec:
    def decode(self, x):
        y = x * 2
        return y + 1
"""
TESTS = """\
import pytest, torch, lib
def test_old(): lib.old(torch.rand(3))
def test_scale():
    lib.scale(torch.rand(3))
    raise KeyError("owned by other CI")
def test_shift(): lib.shift(torch.rand(3))
def test_decode(): lib.Codec().decode(torch.rand(3))
def test_broken(): raise KeyError("owned by other CI")
"""
RENAMED = TESTS.replace("def test_", "def test_the_") + "def test_more(): lib.old(torch.rand(4))\n"


@pytest.fixture
def library(sandbox):
    sandbox.write("matrix.yaml", MATRIX)
    sandbox.write("lib.py", LIBRARY)
    sandbox.write("tests/test_it.py", TESTS)
    sandbox.commit()
    return sandbox


def change(library, source):
    (library.root / "tests" / "test_it.py").unlink()
    library.write("tests/test_moved.py", RENAMED)
    library.write("lib.py", source)
    library.commit()


def test_three_faults_block_in_two_shards_and_name_their_subjects(library):
    change(
        library,
        LIBRARY.replace(
            "return y + 1", "for _ in range(2): y = _halve(y) + y.sum().item()\n        return y"
        )
        .replace("return x * 2", "return x * 2 + torch.compiler.is_compiling()")
        .replace("def shift", "@torch.compiler.disable\ndef shift"),
    )
    for shard in ("1/2", "2/2"):
        library.cli("run", CELL, "--against=HEAD^", "--workers=1", "--shard", shard)
    found = [test for test in library.fold()["tests"] if test["verdict"] != "removed"]
    assert {
        short(test): (test["verdict"], test["functions"], test["places"]) for test in found
    } == {
        "test_the_scale": ("new", ["lib.scale"], ["lib.py:3"]),
        "test_the_shift": ("new", ["lib.shift"], ["lib.py:4"]),
        "test_the_decode": ("new", ["lib.Codec.decode"], ["lib.py:10 in decode"]),
        "test_the_broken": ("eager_failure", [], ["tests/test_moved.py:8 in test_the_broken"]),
    }
    assert library.causes()["test_the_shift"] == "no longer compared: lib.shift (left to eager)"

    library.cli("accept", "--reason=Intended.")
    accepted = (library.root / "tests" / "known_failures.yaml").read_text()
    assert (accepted.count("cause:"), "KeyError" in accepted) == (3, False)


def test_a_refactoring_is_green_and_trunks_record_spares_a_run_of_the_base(library):
    library.write("matrix.yaml", MATRIX.replace("times: 0", "times: 1"))
    library.commit()
    first = library.cli("run", CELL, "--workers=1")
    assert "OK to merge: 2 eager failures, 3 passed, 4 of 4 functions compared" in first.stdout
    assert "retrying" not in first.stderr
    library.cli("record", "reports", "--history=history")

    helper = "\n\ndef _helper(x): return x + 1 if (x * 2).sum() > 0 else x\n"
    change(library, LIBRARY.replace("x + 1 if (x * 2).sum() > 0 else x", "_helper(x)") + helper)
    done = library.cli("run", CELL, "--against=HEAD^", "--workers=1", "--history=history")
    assert (done.returncode, "running its tests" in done.stderr) == (0, False)
    assert library.fold()["conclusion"] == "success"


OLD_BREAKS = """\
import torch
_KEPT = {}
def _table():
    if not _KEPT: _KEPT["scale"] = torch.ones(2).sum().item()
    return _KEPT["scale"]
def first(x): return x * _table() + 1
def second(x): return x * _table() + 2
@torch.compiler.disable
def _slow(x): return x + 1
def outer(x): return _slow(x * 2) * 2
def wrapped(x): return x + 1 if x.sum() > 0 and x.max() > 0 else x
def longer(x): return x + 2 if x.sum() > 0 else x
def checked(x, debug):
    x = x * 2
    if debug and x.isnan().any(): raise ValueError
    return x + 1
def each(x, then):
    then(x * 2)
    return x + 1
def _halve(x): return x / 2
def looping(x):
    x = _halve(x)
    if x.sum() < 0: raise KeyError
    for _ in range(2): x = x * 2
    return x
class Safe(torch.nn.Module):
    def __init__(self, safe=False):
        super().__init__()
        self.safe = safe
    def forward(self, x): return x * 2 if self.safe and x.sum() > 0 else x + 1
class Codec:
    def decode(self, x): return x * 3
"""
THEIR_TESTS = """\
import helpers, pytest, torch, lib
from unittest import mock
X = torch.ones(3)
def test_first(): lib.first(X)
def test_second(): lib.second(X)
def test_outer(): lib.outer(X)
def test_wrapped(): lib.wrapped(X)
def test_longer(): lib.longer(X)
@pytest.mark.parametrize("debug", [True, False])
def test_checked(debug): lib.checked(X, debug)
def test_looping(): lib.looping(X)
def test_safe(): lib.Safe(safe=True)(X)
def test_default(): lib.Safe()(X)
def test_each(): lib.each(X, lambda x: x)
def test_decode(): lib.Codec().decode(X)
"""
WITH_CALLBACKS = """\
def test_callback(): lib.each(X, lambda x: print(1))
def test_mock(): lib.each(X, mock.Mock())
def test_mock_with_a_spec(): lib.each(X, mock.create_autospec(lambda x: x))
def test_callback_of_a_helper(): lib.each(X, helpers.show)
def test_callback_that_branches(): lib.each(X, lambda x: bool(x.sum() > 0) and print(1))
"""


@pytest.mark.feature
def test_beside_old_breaks_only_the_new_ones_block(library):
    library.write("lib.py", OLD_BREAKS)
    library.write("tests/helpers.py", "def show(x): print(2)")
    library.write("tests/test_it.py", THEIR_TESTS)
    library.commit()
    library.write(
        "lib.py",
        OLD_BREAKS.replace("_slow", "_slower")
        .replace("x.sum() > 0 and x.max() > 0", "(x.sum() > 0\n    and x.max() > 0)")
        .replace("x + 2 if x.sum() > 0", "x + 2 if x.sum() > 0 and x.min() > 0")
        .replace("if debug and", "if")
        .replace("safe=False", "safe=True")
        .replace("if x.sum() < 0: raise KeyError\n    ", "")
        .replace("range(2): x = x * 2", "range(2): x = x * 2 if x.sum() > 0 else x")
        .replace("class Codec", "class Base")
        .replace("x * 3", "x * 3 if x.sum() > 0 else x\nclass Codec(Base): pass"),
    )
    first = "def test_first(): lib.first(X)\n"
    library.write("tests/test_it.py", THEIR_TESTS.replace(first, "") + first + WITH_CALLBACKS)
    library.commit()
    done = library.cli("run", CELL, "--against=HEAD^", "--workers=1")
    blocking = {short(test) for test in library.fold()["tests"] if test["blocks"]}
    new = {"longer", "checked[False]", "decode", "looping", "default"}
    assert blocking == {f"test_{name}" for name in new}

    [command] = re.findall(r"rerun: compileci (.*test_longer.*)", done.stdout)
    assert "2 graph breaks" in library.cli(*shlex.split(command)).stdout


def test_calls_that_reach_other_subjects_are_always_chosen(library):
    library.write("matrix.yaml", MATRIX.replace("eager_failures: report", "max_compiles: 1"))
    library.write(
        "lib.py",
        "import torch\n"
        "def rare(x): return x + torch.compiler.is_compiling()\n"
        "def rarer(x): return x - 1\n"
        "def pick(x, n): return rare(x) if n == 3 else rarer(x) if n == 4 else x * n\n",
    )
    library.write(
        "tests/test_it.py",
        "import torch, lib\ndef test_pick(): [lib.pick(torch.ones(2), n) for n in (1, 2, 3, 4)]",
    )
    done = library.cli("run", CELL, "--workers=1")
    assert list(library.causes()) == ["test_pick"]
    assert "(33%)" in done.stdout


def test_a_callback_of_the_test_fails_no_full_graph(library):
    library.write("matrix.yaml", MATRIX.replace("dynamic}", "dynamic, fullgraph: true}"))
    library.write("lib.py", OLD_BREAKS)
    library.write("tests/helpers.py", "def show(x): print(2)")
    library.write("tests/test_it.py", THEIR_TESTS + WITH_CALLBACKS)
    chosen = ["--", "-k", "callback or mock or longer or decode"]
    library.cli("run", f"{CELL}-fullgraph", "--workers=1", *chosen)
    assert list(library.causes()) == ["test_longer"]
    [cell] = library.fold()["cells"]
    assert cell["functions"]["lib.each"]["reason"].startswith("the test's own callback or mock")
