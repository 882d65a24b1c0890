#!/usr/bin/env python3
"""Time many trivial cases of one test, against plain pytest. Keep the machine idle."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compileci.builds import environments
from compileci.builds.resolve import BuildRequest, resolve
from compileci.matrix import load

ROOT = Path(__file__).resolve().parents[1]
STABLE = load.load(ROOT / "matrix.yaml").file.torch["stable"]
CELL = "compile-eager-static"
LIBRARY = "import torch\n\ndef double(x):\n    return x * 2\n"
TEST = """\
import pytest, torch
from library import double

@pytest.mark.parametrize("number", range({cases}))
def test_double(number):
    assert double(torch.tensor(number)) == 2 * number
"""
SUITES = {"one pass": "{path: tests}", "with compile": "{path: tests, compile: library.double}"}


def timed(command: list[str], folder: Path) -> float:
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, capture_output=True, check=True)
    return time.perf_counter() - began


def measure(python: Path, folder: Path, cases: int) -> None:
    (folder / "tests").mkdir()
    (folder / "library.py").write_text(LIBRARY)
    (folder / "tests" / "test_many.py").write_text(TEST.format(cases=cases))
    plain = timed([str(python), "-m", "pytest", "-q", "tests"], folder)
    print(f"plain pytest: {plain:.1f} s", flush=True)
    for name, suite in SUITES.items():
        matrix = f"torch: {{stable: {STABLE.version}}}\npackages: torchvision\nsuite: {suite}\n"
        (folder / "matrix.yaml").write_text(f"{matrix}configs: {{backend: eager, shapes: static}}")
        seconds = timed([sys.executable, "-m", "compileci", "run", CELL], folder)
        report = json.loads((folder / "reports" / CELL / "shard-1-of-1.json").read_bytes())
        passed = report["summary"]["passed"]
        print(f"{name}: {seconds:.1f} s, {seconds / plain:.2f}x, {passed:,} passed", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=20_000)
    cases = parser.parse_args().cases
    build = resolve(BuildRequest(STABLE, (("torchvision", None),), environments.THIS_PYTHON, "cpu"))
    with environments.open_managed(build) as environment, tempfile.TemporaryDirectory() as folder:
        measure(environment.python, Path(folder), cases)


if __name__ == "__main__":
    main()
