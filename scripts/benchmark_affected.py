#!/usr/bin/env python3
"""Time `run --affected` after an edit to one function. Keep the machine idle.

It is held against a full run on an empty and on a warm compile cache, and against the same cell
with the backend `eager`. The checkout needs a matrix.yaml with both cells, and is left as it is.
"""

from __future__ import annotations

import argparse
import ast
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from compileci.common import cache


def compileci(folder: Path, *arguments: str) -> str:
    command = [sys.executable, "-m", "compileci", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout


def run(folder: Path, name: str, cell: str, *options: str) -> tuple[float, dict[str, Any]]:
    """Return the seconds and the report of a run that has a folder of reports to itself.

    The seconds leave out what a run on trunk traces at its end, for the sake of later runs.
    """
    out, began, tracing = f"../reports/{name}", time.perf_counter(), 0.0
    command = [sys.executable, "-m", "compileci", "run", cell, f"--out={out}", *options]
    pipes: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, text=True, **pipes) as process:
        for line in process.stderr or ():
            if "so that later runs can carry" in line:
                tracing = time.perf_counter()
    ended = time.perf_counter()
    seconds = (tracing or ended) - began
    print(f"{name}: {seconds:.0f} s, and {ended - began - seconds:.0f} s for records", flush=True)
    return seconds, json.loads(compileci(folder, "report", out, "--format=json"))


def verdicts(report: dict[str, Any]) -> object:
    tests = sorted((each["nodeid"], each["verdict"], each["cause"]) for each in report["tests"])
    return report["conclusion"], tests, [cell["passed"] for cell in report["cells"]]


def edit(folder: Path, function: str, operator: str = ".clone()") -> None:
    """Add an operator to a function, which changes its graphs and none of its results."""
    file, _, name = function.partition(":")
    lines = (folder / file).read_text().splitlines(keepends=True)
    definitions = (n for n in ast.parse("".join(lines)).body if isinstance(n, ast.FunctionDef))
    definition = next(each for each in definitions if each.name == name)
    last, first = definition.body[-1], definition.args.args[0].arg
    statement = f"{first} = {first}{operator}"
    lines.insert(last.lineno - 1, f"{' ' * last.col_offset}{statement}\n")
    (folder / file).write_text("".join(lines))


def measure(folder: Path, cell: str, function: str) -> None:
    history = "--history=../history"
    for entry in cache.list_entries("compiled"):
        entry.remove()
    cold, _ = run(folder, "full, cold", cell)
    compileci(folder, "record", "../reports/full, cold", history)
    edit(folder, function)
    os.environ["GITHUB_EVENT_NAME"] = "pull_request"
    carried, found = run(folder, "carried", cell, "--affected", history)
    eager, _ = run(folder, "backend eager", cell.replace("inductor", "eager"), history)
    warm, expected = run(folder, "full, warm", cell, history)
    [counts] = found["cells"]
    others = {reason: len(groups) for reason, groups in counts["not_carried"].items()}
    print(f"{counts['carried_groups']} groups carried over; the others: {others}")
    print("the same verdicts" if verdicts(found) == verdicts(expected) else "DIFFERENT verdicts")
    print(f"{carried / eager:.2f}x the time with the backend eager")
    print(f"{cold / carried:.1f}x faster than cold, {warm / carried:.1f}x faster than warm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("cell", help="an inductor cell; the compile caches are emptied")
    parser.add_argument("function", metavar="FILE:FUNCTION", help="its first argument is a tensor")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "checkout")
        subprocess.run(["git", "clone", "--quiet", given.checkout, folder], check=True)
        measure(folder, given.cell, given.function)


if __name__ == "__main__":
    main()
