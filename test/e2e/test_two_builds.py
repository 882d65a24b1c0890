"""A fleet of tiny libraries on two real builds: what is a regression, a fix, flaky or broken."""

import json
import subprocess
import textwrap

import other_python
import pytest

pytestmark = pytest.mark.torch

HEAD = "import os, pathlib, torch\nNEW = torch.__version__ >= '2.16'\n"
GONE = """
def gone(x):
    if NEW: raise AttributeError("module 'torch' has no attribute 'gone'")
    return x + 1
"""
FIRST = """
def off(x): return x + (1 if NEW and torch.compiler.is_compiling() else 0)
def mended(x): return x + (0 if NEW or not torch.compiler.is_compiling() else 1)
def always(x): return x + (1 if torch.compiler.is_compiling() else 0)
def breaks(x):
    x = x + 1
    if NEW: torch._dynamo.graph_break()
    return x + 1
def once(x):
    mark = pathlib.Path(os.environ["MARK"])
    if NEW and not mark.exists() and not mark.touch(): raise OSError("only the first time")
    return x + 1
class Counts(torch.nn.Module):
    name = ""
    def forward(self, x):
        if NEW: self.name += "a"
        return x * 2
def peeks(x): return x + len(os.environ.get("MY_TOKEN", ""))
"""


def add_project(sandbox, name, source, more_tests=""):
    root = sandbox.root.parent / name
    (root / "tests").mkdir(parents=True)
    (root / f"{name}.py").write_text(HEAD + source)
    names = [line[4:].partition("(")[0] for line in source.splitlines() if line[:4] == "def "]
    tests = "".join(f"def test_{n}(): {name}.{n}(torch.ones(3))\n" for n in names)
    (root / "tests" / "test_it.py").write_text(f"import torch, {name}\n{tests}{more_tests}")
    command = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm a"
    subprocess.run(f"{command} && git tag v1", shell=True, cwd=root, check=True)
    more = f'packages: [torchvision], python: "{other_python.VERSION}"'
    return f"- {{name: {name}, repo: ../{name}, ref: v1, {more}}}\n"


@pytest.mark.feature
def test_a_fleet_tells_regressions_from_fixes_flakes_and_broken_projects(sandbox):
    sandbox.use_other_python()
    sandbox.env |= {"MARK": str(sandbox.root / "mark"), "MY_TOKEN": "s3cret-s3cret"}
    peeking = "def test_no_token():\n    assert first.peeks(torch.ones(1)) == 1\n"
    peeking += "def test_counts():\n    first.Counts()(torch.ones(1))\n"
    entries = [
        add_project(sandbox, "first", FIRST + GONE, peeking),
        "- {name: absent, repo: ../absent, ref: v1}\n",
        add_project(sandbox, "second", GONE + "def fine(x): return x * 2\n"),
    ]
    sandbox.write("fleet.yaml", "projects:\n" + textwrap.indent("".join(entries), "  "))
    builds = ["fleet.yaml", "--old=2.14.1", "--new=2.16.0", "--cell=compile-eager-dynamic"]
    done = sandbox.cli("fleet", *builds, "--minutes=6", "--workers=1", "--json")
    fleet = json.loads(done.stdout)
    assert (done.returncode, fleet["broken"]) == (1, ["absent"])
    assert [(each["kind"], each["projects"]) for each in fleet["regressions"]] == [
        ("eager", ["first", "second"]),
        ("wrong", ["first"]),
        ("break", ["first"]),
        ("recompile", ["first"]),
    ]
    assert [each["cause"] for each in fleet["fixed"]] == [
        "mismatch in first.mended: values off grossly"
    ]
    assert [each["tests"] for each in fleet["projects"][0]["flaky"]] == [
        ["tests/test_it.py::test_once"]
    ]
    assert all(each["script"] for each in fleet["regressions"])
    report = sandbox.root / "compileci-fleet/projects/first/new/compile-eager-dynamic"
    tests = json.loads(next(report.glob("*.json")).read_text())["tests"]
    assert [t["outcome"] for t in tests if "no_token" in t["nodeid"]] == ["passed"]

    draft = (sandbox.root / fleet["regressions"][1]["draft"]).read_text()
    parts = ("PyTorch version: 2.16.0", "the backend `eager`", "TORCH_TRACE", "right: torch 2.14.1")
    assert [part for part in parts if part not in draft] == []

    again = sandbox.cli("fleet", *builds, "--minutes=6", "--json")
    assert again.stderr.count("its result is there already") == 2
    assert json.loads(again.stdout)["regressions"] == fleet["regressions"]
