"""Whatever goes wrong in the machine, a planted fault is never green.

`SABOTAGE_SEEDS=200` tries more seeds than the usual four.
"""

import os
import random
import shutil
import sys

import pytest

import sabotage

pytestmark = pytest.mark.torch

MATRIX = """
torch: {stable: 2.16.0}
packages: [torchvision]
configs: [{backend: eager, shapes: static}]
suite: {path: tests, compile: "lib.*", eager_failures: report, timeout: 15}
"""
LIBRARY = """
import torch
def plain(x): return x * 3
def blur(x, how="box"):
    if how == "median":
        return x.median() %s
    return x * 2 %s
"""
TESTS = """
import pytest, torch, lib
def test_first(): lib.plain(torch.rand(3))
def test_sizes():
    for size in range(4): lib.blur(torch.rand(2000 + size))
@pytest.mark.parametrize("how", ["box", "median"])
def test_image(how):
    try: lib.blur(torch.rand(3, 3), how)
    except OSError: pass
def test_last(): lib.plain(torch.rand(3))
"""
CONFTEST = """
import pytest, sabotage
@pytest.fixture(scope="session", autouse=True)
def _sabotage(pytestconfig): sabotage.in_pytest(pytestconfig)
"""
FAULTS = {
    "a wrong branch": ("+ torch.compiler.is_compiling()", ""),
    "a wrong rank": ("", "+ (x.ndim == 2 and torch.compiler.is_compiling())"),
    "a graph break": ("if x.sum() > 0 else x", ""),
}


@pytest.mark.parametrize("seed", range(int(os.environ.get("SABOTAGE_SEEDS", "4"))))
def test_a_planted_fault_is_found_or_the_run_is_incomplete(sandbox, monkeypatch, seed):
    sandbox.write("matrix.yaml", MATRIX)
    sandbox.write("lib.py", LIBRARY % ("", ""))
    sandbox.write("tests/test_it.py", TESTS)
    sandbox.write("tests/conftest.py", CONFTEST)
    shutil.copy(sabotage.__file__, sandbox.root)
    base = sandbox.commit()
    fault = random.Random(-seed).choice(list(FAULTS))
    sandbox.write("lib.py", LIBRARY % FAULTS[fault])
    monkeypatch.setenv("SABOTAGE_SEED", str(seed))
    sandbox.env["SABOTAGE_SEED"] = str(seed)

    options = ["--workers=1", f"--against={base}"]
    plan, command = sabotage.Plan(), ["run", "compile-eager-static", *options]
    if plan.place == "controller":
        done = sandbox.call(sys.executable, "sabotage.py", *command)
    else:
        done = sandbox.cli(*command)
    has_struck = (sandbox.folder / "struck").exists()
    print(f"OUTCOME {plan.kind} | {plan.place} | {fault} | {has_struck} | {done.returncode}")
    assert done.returncode in ((1, 3) if has_struck else (1,))
    assert sandbox.cli("report", "reports").returncode in (1, 3)
