"""`--compileci-compile` without the controller."""

import subprocess
import sys

TESTS = """
import torch, lib
def test_right():
    open("runs", "a").write("x")
    lib.double(torch.rand(3))
def test_wrong(): lib.wrong(torch.rand(3))
"""


def test_each_test_runs_twice_and_is_compared(tmp_path):
    (tmp_path / "test_it.py").write_text(TESTS)
    (tmp_path / "lib.py").write_text(
        "import torch\ndef double(x): return x * 2\n"
        "def wrong(x): return x + torch.compiler.is_compiling()"
    )
    pytest = [sys.executable, "-m", "pytest", "-p", "compileci.harness.plugin"]
    options = ["--compileci-compile=lib.*", "--compileci-config=compile-eager-static"]
    done = subprocess.run([*pytest, *options], cwd=tmp_path, capture_output=True, check=False)
    assert b"1 failed, 1 passed" in done.stdout
    assert b"lib.wrong differs from eager" in done.stdout
    assert b"compared 2 of the 2 subjects" in done.stdout
    assert (tmp_path / "runs").read_text() == "xx"
