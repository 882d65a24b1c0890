"""A hunt on real torch: from bland tests to scripts, known failures and a kept test."""

import json
import time

import pytest

pytestmark = pytest.mark.torch

MATRIX = """
torch: {stable: 2.16.0}
packages: [torchvision]
configs: [{backend: mine, shapes: dynamic}]
retry: {times: 0}
suite: {path: tests, compile: lib.*}
"""
#: Less than the time limit of a round, which the jump of the clock must not reach.
MINUTES = 3
LIBRARY = """\
import os, torch

@torch._dynamo.register_backend(name="mine")
def _backend(graph, _):
    operators = {node.target for node in graph.graph.nodes}
    def run(*inputs):
        has_nan = any(torch.is_tensor(x) and x.ndim and x.isnan().any() for x in inputs)
        if has_nan and "cos" in operators: os.abort()
        return [y.nan_to_num() if has_nan and "sin" in operators else y for y in graph(*inputs)]
    return run

def crashes(x): return x.cos()
def labelled(x): return x + 1, str(torch.compiler.is_compiling())
def logs(x):
    if x.shape != (4, 5) or (x != 1).any(): open(os.environ["LOG"], "w")
    return x + 1
"""
TESTS = """\
import torch, lib
from compileci.harness import Call
def test_crashes(): lib.crashes(torch.rand(4, 5))
def test_labelled(): lib.labelled(torch.rand(4, 5))
def test_logs(): lib.logs(torch.ones(4, 5))
def test_wave(compile_check):
    height = torch.tensor(2.0)
    compile_check(lambda x: x.sin() * height, [Call(torch.rand(4, 5))], name="wave")
"""


def end_the_time_after_three_findings(sandbox, monkeypatch):
    """Move the controller's clock on by the hunt's minutes, so that the test need not wait."""
    clock, state = time.monotonic, sandbox.root / "compileci-hunt" / "hunt.json"

    def monotonic():
        findings = json.loads(state.read_bytes()).get("findings", ()) if state.exists() else ()
        return clock() + MINUTES * 60 * (len(findings) >= 3)

    monkeypatch.setattr(time, "monotonic", monotonic)


@pytest.mark.feature
def test_a_hunt_outlives_a_crash_and_its_findings_can_be_accepted_and_kept(sandbox, monkeypatch):
    sandbox.env["LOG"] = str(sandbox.root / "log")
    sandbox.write("matrix.yaml", MATRIX)
    sandbox.write("lib.py", LIBRARY)
    sandbox.write("tests/test_it.py", TESTS)
    earlier = {
        "format": 1,
        "seed": 3,
        "before": {"findings": [["wave", "mismatch in wave: values, with NaN or infinity"]]},
    }
    sandbox.write("compileci-hunt/hunt.json", json.dumps(earlier))
    with monkeypatch.context() as patch:
        end_the_time_after_three_findings(sandbox, patch)
        options = [f"--minutes={MINUTES}", "--seed=3", "--json"]
        done = sandbox.cli("hunt", "compile-mine-dynamic", *options)
    found = {each["function"]: each for each in json.loads(done.stdout)["findings"]}
    assert (done.returncode, set(found)) == (1, {"lib.crashes", "lib.labelled", "wave"})
    assert not (sandbox.root / "log").exists()
    assert json.loads(done.stdout)["functions"]["compile-mine-dynamic"]["lib.logs"]["refused"]
    assert found["lib.crashes"]["cause"].startswith("crash (SIGABRT)")
    assert (found["lib.crashes"]["is_new"], found["wave"]["is_new"]) == (True, False)
    assert found["wave"]["variation"] == "some NaN"

    assert "Tensor-likes are not close" in sandbox.run_script(found["wave"]["script"]).stderr

    assert not found["lib.labelled"]["script"]  # one compares no strings
    assert sandbox.cli("keep", found["lib.labelled"]["as_test"]).returncode == 0
    assert sandbox.cli("keep", found["wave"]["script"]).returncode == 0
    assert sandbox.cli("keep", found["wave"]["script"]).returncode == 2
    sandbox.write("matrix.yaml", MATRIX.replace(", compile: lib.*", ""))
    [kept] = (sandbox.root / "tests").glob("test_wave_*.py")
    sandbox.cli("run", "compile-mine-dynamic", "--workers=1", "--", "-k", kept.stem)
    assert sandbox.causes() == {"test_wave": "mismatch in wave: values off grossly"}

    sandbox.cli("accept", "compileci-hunt", "--reason=The backend's.")
    assert "hunt::wave" in (sandbox.root / "tests" / "known_failures.yaml").read_text()
