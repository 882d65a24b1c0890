"""A hunt on real torch: from bland tests to scripts, known failures and a kept test."""

import json
import os
import subprocess

from real import call, python_of

MATRIX = """
torch: {stable: 2.16.0}
packages: [torchvision]
configs: [{backend: mine, shapes: dynamic}]
retry: {times: 0}
suite: {path: tests, compile: lib.*}
"""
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
def logs(x):
    if x.isnan().any(): open(os.environ["LOG"], "w")
    return x + 1
"""
TESTS = """\
import torch, lib
from compileci.harness import Call
def test_crashes(): lib.crashes(torch.rand(4, 5))
def test_logs(): lib.logs(torch.rand(4, 5))
def test_wave(compile_check):
    height = torch.tensor(2.0)
    compile_check(lambda x: x.sin() * height, [Call(torch.rand(4, 5))], name="wave")
"""


def test_a_hunt_outlives_a_crash_and_its_findings_can_be_accepted_and_kept(sandbox, monkeypatch):
    def compileci(*arguments):
        return call("-m", "compileci", *arguments, cwd=sandbox.root)

    monkeypatch.setenv("LOG", str(sandbox.root / "log"))
    sandbox.write("matrix.yaml", MATRIX)
    sandbox.write("lib.py", LIBRARY)
    sandbox.write("tests/test_it.py", TESTS)
    earlier = {
        "format": 1,
        "seed": 3,
        "before": {"findings": [["wave", "mismatch in wave: values, with NaN or infinity"]]},
    }
    sandbox.write("compileci-hunt/hunt.json", json.dumps(earlier))
    done = compileci("hunt", "compile-mine-dynamic", "--minutes=0.6", "--seed=3", "--json")
    found = {each["function"]: each for each in json.loads(done.stdout)["findings"]}
    assert (done.returncode, set(found)) == (1, {"lib.crashes", "wave"})
    assert not (sandbox.root / "log").exists()
    assert found["lib.crashes"]["cause"].startswith("crash (SIGABRT)")
    assert (found["lib.crashes"]["is_new"], found["wave"]["is_new"]) == (True, False)
    assert found["wave"]["variation"] == "some NaN"

    script = [python_of("2.16.0"), found["wave"]["script"]]
    env = os.environ | {"PYTHONPATH": "."}
    alone = subprocess.run(script, cwd=sandbox.root, env=env, capture_output=True, check=False)
    assert b"Tensor-likes are not close" in alone.stderr

    assert compileci("keep", found["wave"]["script"]).returncode == 0
    assert compileci("keep", found["wave"]["script"]).returncode == 2
    sandbox.write("matrix.yaml", MATRIX.replace(", compile: lib.*", ""))
    [kept] = (sandbox.root / "tests").glob("test_wave_*.py")
    compileci("run", "compile-mine-dynamic", "--workers=1", "--", "-k", kept.stem)
    assert sandbox.causes() == {"test_wave": "mismatch in wave: values off grossly"}

    compileci("accept", "compileci-hunt", "--reason=The backend's.")
    assert "hunt::wave" in (sandbox.root / "tests" / "known_failures.yaml").read_text()
