"""`compileci diff` on real torch, and the same comparison in a pull request."""

import json
import os
from pathlib import Path

import pytest

import rewrites
from real import STABLE, stable_python
from rewrites import function

pytestmark = pytest.mark.torch

MATRIX = (
    STABLE
    + """
configs: [{backend: eager, shapes: dynamic}]
retry: {times: 0}
suite: {path: tests, compile: lib.*}
"""
)
BRANCH = "if x.max() > 1: return x / x.max()\nreturn x + 0"
MENDED = "return x / torch.where(x.max() > 1, x.max(), 1)"
#: Both mend a graph break, and pass their tests.
MENDS = {"faithful": function(BRANCH, MENDED), "drifts": function(BRANCH, "return x.clamp(max=1)")}


def rewrite_on_a_branch(sandbox, chosen):
    """Commit the old code to main, and leave the new code uncommitted on a branch."""
    rewrites.write_library(sandbox, chosen, is_rewritten=False)
    sandbox.commit()
    sandbox.git("switch", "--quiet", "--create", "rewrite")
    rewrites.write_library(sandbox, chosen, is_rewritten=True)


def diff(sandbox, *arguments):
    """Return the exit code, and the JSON with each function under the name of its module."""
    out = f"--out={sandbox.folder / 'scripts'}"
    done = sandbox.cli("diff", f"--python={stable_python()}", "--json", out, *arguments)
    found = json.loads(done.stdout)
    by_gravity = reversed(found["functions"])
    return done.returncode, found, {each["function"].split(".")[1]: each for each in by_gravity}


def read_tree(root):
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in list_files(root)}


def list_files(root):
    return [Path(folder, name) for folder, _, names in os.walk(root) for name in names]


@pytest.mark.feature
def test_uncommitted_rewrites_are_held_against_the_base_without_a_matrix(sandbox):
    (sandbox.root / "matrix.yaml").unlink()
    chosen = MENDS | {"breaks": function(MENDED, BRANCH), "unreached": rewrites.OPEN["unreached"]}
    rewrite_on_a_branch(sandbox, chosen | rewrites.UNTOUCHED)
    before = read_tree(sandbox.root)
    code, _, found = diff(sandbox)
    assert read_tree(sandbox.root) == before
    assert code == 1
    assert {name: (each["eager"], each["breaks"]) for name, each in found.items()} == {
        "faithful": ("same", [1, 0]),
        "drifts": ("differs", [1, 0]),
        "breaks": ("same", [0, 1]),
        "unreached": ("not_compared", [None, None]),
        "_helpers": ("not_compared", [None, None]),
    }
    assert [name for name, each in found.items() if each["worse"]] == ["breaks"]
    assert found["faithful"]["variations"] > 50

    script = found["drifts"]["script"]
    assert "compileci" not in Path(script).read_text()
    assert "AssertionError" in sandbox.run_script(script).stderr
    sandbox.git("stash", "--quiet")
    assert sandbox.run_script(script).returncode == 0


def test_no_refactoring_differs_and_every_fault_does(sandbox):
    sandbox.env["LOG"] = str(sandbox.folder / "log")
    rewrite_on_a_branch(sandbox, rewrites.ALL)
    sandbox.write("matrix.yaml", MATRIX)
    _, whole, found = diff(sandbox)
    assert {name: each["eager"] for name, each in found.items()} == {
        **dict.fromkeys(rewrites.REFACTORINGS, "same"),
        **dict.fromkeys(rewrites.FAULTS, "differs"),
        **dict.fromkeys(rewrites.OPEN, "not_compared"),
    }
    kinds = {name: found[name]["differences"][0]["kind"] for name in rewrites.FAULTS}
    assert kinds == {name: each.kind for name, each in rewrites.FAULTS.items()}
    assert [name for name in rewrites.FAULTS if not found[name]["script"]] == ["crash"]
    scripts = {name: found[name]["script"] for name in rewrites.FAULTS if name != "crash"}
    unsure = [name for name, file in scripts.items() if "It passes" not in Path(file).read_text()]
    assert unsure == ["constructor", "renamed_and_wrong"], "these hold objects of the change"
    assert not [name for name in rewrites.REFACTORINGS if found[name]["worse"]]
    assert not [line for line in whole["lines_not_run"] if "path_for_compiling" in line]
    assert (sandbox.folder / "log").read_text() == ".", "only its test may write"


def test_a_wrong_path_for_compiling_and_a_deleted_branch_that_no_call_has_run(sandbox):
    for_compiling = f"if torch.compiler.is_compiling(): return x.clamp(max=1)\n{BRANCH}"
    rare = "if os.environ.get('UNSET'):\n    return -x\nreturn x + 1"
    chosen = {"path": function(BRANCH, for_compiling), "gone": function(rare, "return 1 + x")}
    sandbox.write("matrix.yaml", MATRIX)
    rewrite_on_a_branch(sandbox, chosen)
    code, whole, found = diff(sandbox)
    assert (code, found["path"]["eager"], found["path"]["compiled"]) == (1, "same", "differs")
    assert whole["lines_not_run"] == ["lib/gone.py:6 of the base, which is gone"]


def test_a_test_that_newly_fails_is_red_and_one_that_cannot_be_collected_is_incomplete(sandbox):
    sandbox.write("matrix.yaml", MATRIX + "project: .\n")
    sandbox.write("setup.py", "import setuptools; setuptools.setup(name='lib', packages=['lib'])")
    rewrite_on_a_branch(sandbox, {"faithful": MENDS["faithful"]})
    before = read_tree(sandbox.root)
    assert diff(sandbox)[0] == 0
    assert read_tree(sandbox.root) == before, "installing the project has written to it"
    sandbox.write("tests/test_more.py", "import lib.absent\n")
    code, whole, _ = diff(sandbox)
    assert (code, len(whole["problems"])) == (3, 1)
    sandbox.write("tests/test_more.py", "from lib._limits import TOP\ndef test(): assert TOP == 16")
    code, whole, _ = diff(sandbox)
    assert (code, whole["newly_failing"]) == (1, ["tests/test_more.py::test"])


def test_a_pull_request_hears_of_its_mended_breaks_and_is_not_blocked_by_a_drift(sandbox):
    sandbox.write("matrix.yaml", MATRIX)
    rewrite_on_a_branch(sandbox, MENDS | {"plain": rewrites.FAULTS["levels"]})
    sandbox.commit()
    assert sandbox.run("--against=main", cell="compile-eager-dynamic").returncode == 0
    found = {each["function"]: each["eager"] for each in sandbox.fold()["rewrites"]}
    assert found == {"lib.drifts.f": "differs", "lib.faithful.f": "same"}
    comment = sandbox.cli("report", "reports", "--format=markdown").stdout
    assert "changed eager behaviour" in comment.splitlines()[0]
    assert "good news, 2 functions compile better, but 1 does something else" in comment
    [command] = [line for line in comment.splitlines() if line.startswith("compileci diff")]
    again = sandbox.cli(*command.split()[1:])
    assert (again.returncode, "lib.drifts.f" in again.stdout) == (1, True)
