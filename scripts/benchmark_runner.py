#!/usr/bin/env python3
"""Time compileci against plain pytest on the same tests and build. Keep the machine idle."""

from __future__ import annotations

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from compileci.builds import environments
from compileci.builds.resolve import BuildRequest, resolve
from compileci.common import cache
from compileci.matrix import load
from compileci.matrix.cells import Cell

ROOT = Path(__file__).resolve().parents[1]
MATRIX = load.load(ROOT / "matrix.yaml")
EIGHT = [f"compile-{b}-{s}*-stable" for b in ("eager", "inductor") for s in ("static", "dynamic")]
#: 32 tests of colour, geometry, boxes and keypoints.
KERNELS = (
    "test_kernel[ and (brightness or invert or horizontal_flip or normalize or resize_keypoints "
    "or posterize or clamp or to_dtype_image or resize_mask or solarize_image)"
)
#: About 30 s of work in compile-eager-dynamic on two cores.
SHORT = "test_kernel[ and (adjust or flip or crop or pad)"

Outcomes = dict[tuple[str, str], str]


def timed(command: list[str], env: dict[str, str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, cwd=ROOT, env=os.environ | env, capture_output=True, check=False)
    return time.perf_counter() - began


def outcomes(cell: str, report: Path) -> Outcomes:
    return {(cell, t["nodeid"]): t["outcome"] for t in json.loads(report.read_bytes())["tests"]}


def plain(python: Path, cells: list[Cell], selection: str) -> tuple[float, Outcomes]:
    """`pytest -n auto`, each cell with its own empty cache. Precompiled headers are shared."""
    seconds = 0.0
    found: Outcomes = {}
    with tempfile.TemporaryDirectory() as folder:
        for cell in cells:
            report = Path(folder, f"{cell.name}.json")
            command = [
                *(str(python), "-m", "pytest", "test/kernels", "--rootdir=.", "-k", selection),
                *("-n", "auto", "-p", "compileci.harness.plugin", "-p", "no:cacheprovider"),
                *cell.config.options,
                *("--json-report", "--json-report-omit=log", f"--json-report-file={report}"),
            ]
            caches = {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/{cell.name}", "TMPDIR": folder}
            seconds += timed(command, {"PYTHONPATH": str(ROOT / "ci"), **caches})
            found |= outcomes(cell.name, report)
    return seconds, found


def ours(
    launcher: list[str], cells: list[Cell], selection: str, env: dict[str, str]
) -> tuple[float, Outcomes]:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", *(word.format(out=out) for word in launcher)]
        seconds = timed([*command, "test/kernels", "-k", selection], env)
        found: Outcomes = {}
        for cell in cells:
            found |= outcomes(cell.name, Path(out, cell.name, "shard-1-of-1.json"))
    return seconds, found


def eight_cells(python: Path, times: int) -> None:
    cells = MATRIX.select(EIGHT)
    launcher = ["compileci", "run", *EIGHT, "--out={out}", "--"]
    rounds: dict[str, list[float]] = defaultdict(list)
    for _ in range(times):
        baseline, expected = plain(python, cells, KERNELS)
        print(f"plain pytest: {baseline:.0f} s, {len(expected) // len(cells)} tests a cell")
        rounds["plain pytest"].append(baseline)
        for preload, state in itertools.product(("on", "off"), ("cold", "again")):
            for entry in cache.list_entries("compiled") if state == "cold" else ():
                entry.remove()
            seconds, found = ours(launcher, cells, KERNELS, {"COMPILECI_PRELOAD": preload})
            name = f"{state}, fork server {preload}"
            same = "the same" if found == expected else "DIFFERENT"
            print(f"{name}: {seconds:.0f} s, {same} outcomes", flush=True)
            rounds[name].append(seconds)
    medians = {name: statistics.median(each) for name, each in rounds.items()}
    for name, seconds in medians.items():
        print(f"median of {name}: {seconds:.0f} s, {medians['plain pytest'] / seconds:.2f}x")


def overhead(python: Path, times: int) -> None:
    cells = MATRIX.select(["compile-eager-dynamic-stable"])
    session = ["nox", "-s", cells[0].name, "--", "--out={out}"]
    pairs = [
        (plain(python, cells, SHORT)[0], ours(session, cells, SHORT, {})[0]) for _ in range(times)
    ]
    bare, nox = map(statistics.median, zip(*pairs, strict=True))
    print(f"bare pytest {bare:.1f} s, session {nox:.1f} s: {nox / bare:.2f}x (median of {times})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["cells", "overhead"], help="cells empties compile caches")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    benchmark = {"cells": eight_cells, "overhead": overhead}[given.what]
    wanted = BuildRequest(
        MATRIX.file.torch["stable"], (("torchvision", None),), environments.THIS_PYTHON, "cpu"
    )
    with environments.open_managed(resolve(wanted)) as environment:
        benchmark(environment.python, given.rounds)


if __name__ == "__main__":
    main()
