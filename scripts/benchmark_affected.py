#!/usr/bin/env python3
"""Time `run --affected` after an edit to one function, against a full run. Keep the machine idle.

Without any function, time a run that records dependencies against one that does not.
The checkout needs a matrix.yaml, and is left as it is.
"""

from __future__ import annotations

import argparse
import ast
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any


def compileci(folder: Path, *arguments: str) -> str:
    command = [sys.executable, "-m", "compileci", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout


def run(folder: Path, cell: str, *options: str) -> tuple[float, dict[str, Any]]:
    """Its seconds, and its report as JSON."""
    began = time.perf_counter()
    compileci(folder, "run", cell, "--out=../reports", *options)
    seconds = time.perf_counter() - began
    return seconds, json.loads(compileci(folder, "report", "../reports", "--format=json"))


def verdicts(report: dict[str, Any]) -> object:
    tests = sorted((each["nodeid"], each["verdict"], each["cause"]) for each in report["tests"])
    return report["conclusion"], tests, [cell["passed"] for cell in report["cells"]]


def edit(folder: Path, function: str) -> None:
    """Put a statement that changes no result in front of the function's last one."""
    file, _, name = function.partition(":")
    lines = (folder / file).read_text().splitlines(keepends=True)
    definitions = (n for n in ast.parse("".join(lines)).body if isinstance(n, ast.FunctionDef))
    last = next(each for each in definitions if each.name == name).body[-1]
    lines.insert(last.lineno - 1, f"{' ' * last.col_offset}_edited = True\n")
    (folder / file).write_text("".join(lines))


def measure(folder: Path, cell: str, functions: list[str]) -> None:
    run(folder, cell)  # which also fills the compile cache
    compileci(folder, "record", "../reports", "--history=../history")
    for function in functions:
        edit(folder, function)
    full, expected = run(folder, cell)
    print(f"full run {full:.0f} s", flush=True)
    times = []
    for function in functions:
        subprocess.run(["git", "checkout", "--quiet", "."], cwd=folder, check=True)
        edit(folder, function)
        seconds, found = run(folder, cell, "--affected", "--history=../history")
        same = "the same" if verdicts(found) == verdicts(expected) else "DIFFERENT"
        print(
            f"{function}: {seconds:.0f} s, {found['carried']} carried, {same} verdicts", flush=True
        )
        times.append(seconds)
    print(f"median {statistics.median(times):.0f} s, {full / statistics.median(times):.1f}x faster")


def measure_recording(folder: Path, cell: str, selection: str) -> None:
    """A run with uncommitted changes cannot be trunk's, and so records nothing."""
    pairs = []
    for _ in range(3):
        (folder / "uncommitted.py").touch()
        plain, _ = run(folder, cell, "--", "-k", selection)
        (folder / "uncommitted.py").unlink()
        pairs.append((plain, run(folder, cell, "--", "-k", selection)[0]))
        print(f"without {plain:.1f} s, recording {pairs[-1][1]:.1f} s", flush=True)
    plain, recording = map(statistics.median, zip(*pairs, strict=True))
    print(f"medians: without {plain:.1f} s, recording {recording:.1f} s, {recording / plain:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("cell")
    parser.add_argument("functions", nargs="*", metavar="FILE:FUNCTION")
    parser.add_argument("-k", default="", help="without functions: the tests to run")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "checkout")
        subprocess.run(["git", "clone", "--quiet", given.checkout, folder], check=True)
        if given.functions:
            measure(folder, given.cell, given.functions)
        else:
            measure_recording(folder, given.cell, given.k)


if __name__ == "__main__":
    main()
