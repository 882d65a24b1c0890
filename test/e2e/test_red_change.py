"""A contributor whose change is red sees what happened, on which lines, and what mends it."""

import json

import pytest

import compileci

pytestmark = pytest.mark.torch

CELL = "compile-eager-dynamic"
MATRIX = """
torch: {stable: 2.16.0}
packages: [torchvision]
configs: [{backend: eager, shapes: dynamic}]
suite: {path: tests, compile: lib.*}
retry: {times: 0}
"""
HELPERS = """\
import torch
def _reorder(x, order):
    return x.permute(order)
def _unused_branch(x, flag=False):
    if flag:
        return x - 1
    return x
"""
LIBRARY = """\
import torch
from ._ops import _reorder, _unused_branch
def last(x): return _unused_branch(_reorder(x, [1, 2, 0]))
def first(x): return _reorder(x, [2, 0, 1]) * 2
def clip(x):
    if (x * 2).max() > 1:
        return x - 1
    return x + 1
def stretch(x):
    return x / x.max()
def old(x): return x + (1 if torch.compiler.is_compiling() else 0)
"""
TESTS = """\
import torch, lib
def test_a():
    lib.last(torch.rand(3, 3, 3))
def test_b(): lib.first(torch.rand(2, 3, 4))
def test_c(): lib.clip(torch.ones(3))
def test_d(): lib.stretch(torch.rand(3))
def test_e(): lib.old(torch.rand(3))
"""
WRONG = "    if torch.compiler.is_compiling():\n        return x.movedim([0, 1, 2], order)\n"


@pytest.mark.feature
def test_each_finding_has_plain_words_its_lines_and_a_remedy(sandbox):
    files = {"lib/__init__.py": LIBRARY, "lib/_ops.py": HELPERS, "tests/test_it.py": TESTS}
    for name, text in {"matrix.yaml": MATRIX, **files}.items():
        sandbox.write(name, text)
    first = sandbox.run("--out=reports", cell=CELL).stdout
    assert "lib/__init__.py:6 in clip: Python branches on a tensor's values" in first
    assert "likelier cause: torch" in first
    assert sandbox.cli("accept", "reports", "--reason=old").returncode == 0
    sandbox.commit()

    helpers = HELPERS.replace("    return x.permute", f"{WRONG}    return x.permute")
    sandbox.write("lib/_ops.py", helpers.replace("x - 1", "x - 2"))
    branch = "    if x.max() == 0: return x\n    return x / x.max()"
    sandbox.write("lib/__init__.py", LIBRARY.replace("    return x / x.max()", branch))
    done = sandbox.run("--out=reports", "--against=HEAD", cell=CELL)
    assert done.stdout.lstrip().startswith("NEW FAILURES - 3 tests, 2 causes")
    assert ("failed: tests/test_it.py::test_e" in done.stderr, "1 known" in done.stderr) == (0, 1)
    comment = sandbox.cli("report", "reports", "--format=markdown").stdout
    for text in (done.stdout, comment):
        parts = [
            "changed: lib/_ops.py:4",
            "    return x.movedim([0, 1, 2], order)",
            "the change. The base is right on the same torch",
            "at (changed): lib/__init__.py:10 in stretch",
            "    if x.max() == 0: return x",
            "torch.where(condition, a, b)",
            "compileci diff",
            "compile-graph-break-site/gb/gb0170.html",
        ]
        assert [part for part in parts if part not in text] == []
        assert "lib.clip" not in text  # its old break is none of this change's business
        assert "x - 2" not in text  # no call has run that line
    assert "plus uncommitted edits" in comment
    assert "#### Graph break in `lib.stretch`: Python branches on a tensor's values" in comment

    report = json.loads(next((sandbox.root / "reports" / CELL).glob("*.json")).read_text())
    assert sandbox.cli("--version").stdout.split() == ["compileci", report["compileci"]["version"]]
    assert report["compileci"]["version"] == compileci.__version__
    stage = next(test["call"] for test in report["tests"] if test["nodeid"].endswith("test_a"))
    assert "tests/test_it.py:3: in test_a" in stage["longrepr"]
    assert "lib/__init__.py:3: in last" in stage["longrepr"]
    assert "findings.py" not in stage["longrepr"]
    [values] = [d for d in stage["crash"]["mismatch"]["calls"][0]["differences"] if d["size"]]
    assert len(values["size"]["more"]) == 2

    graphs = sandbox.cli("graphs", "stretch")
    assert "test_d: 2 graphs, 1 graph break" in graphs.stdout
    assert "usual remedy: Compute both sides" in graphs.stdout
    missing = sandbox.cli("graphs", "lib.strech")
    assert (missing.returncode, "Did you mean 'lib.stretch'" in missing.stderr) == (3, True)
