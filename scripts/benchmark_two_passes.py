#!/usr/bin/env python3
"""Measure what a suite with `compile` patterns costs. Keep the machine idle."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compileci.builds import environments
from compileci.builds.resolve import BuildRequest, resolve
from compileci.common import cache
from compileci.matrix import load

ROOT = Path(__file__).resolve().parents[1]
CELL = "compile-inductor-dynamic"
LIBRARY = """
from torch import nn

class Table(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = nn.Embedding(50_000, 1_000)

    def forward(self, ids):
        return self.rows(ids)
"""
TESTS = """
import os, resource, pytest, torch, table

@pytest.fixture(autouse=True)
def peak():
    yield
    with open(os.environ["PEAKS"], "a") as file:
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10, file=file)

def test_lookup():
    table.Table()(torch.arange(3))
"""


def peaks(python: Path, options: list[str]) -> list[int]:
    """In MB, of each process that runs the test."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "table.py").write_text(LIBRARY)
        Path(folder, "test_table.py").write_text(TESTS)
        log = Path(folder, "peaks.txt")
        env = os.environ | {"PYTHONPATH": str(ROOT / "ci"), "PEAKS": str(log)}
        command = [str(python), "-m", "pytest", *options]
        subprocess.run(command, cwd=folder, env=env, capture_output=True, check=True)
        return list(map(int, log.read_text().split()))


def memory() -> None:
    stable = load.load(ROOT / "matrix.yaml").file.torch["stable"]
    wanted = BuildRequest(stable, (("torchvision", None),), environments.THIS_PYTHON, "cpu")
    with environments.open_managed(resolve(wanted)) as environment:
        [plain] = peaks(environment.python, [])
        print(f"plain pytest: {plain} MB")
        for backend in ("eager", "inductor"):
            options = ["-p", "compileci.harness.plugin", "--compileci-compile=table.*"]
            options.append(f"--compileci-config=compile-{backend}-dynamic")
            found = peaks(environment.python, options)
            for name, peak in zip(("eager", "compiled"), found, strict=True):
                print(f"backend {backend}, {name} pass: {peak} MB, {peak / plain:.2f}x")


def time_of(command: list[str]) -> None:
    for entry in cache.list_entries("compiled"):
        entry.remove()
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        subprocess.run([*command, "run", CELL, "--out", out], capture_output=True, check=False)
        seconds = time.perf_counter() - began
        report = [*command, "report", out, "--format", "json"]
        [cell] = json.loads(subprocess.run(report, capture_output=True, check=False).stdout)[
            "cells"
        ]
    compared = sum(bool(counts["compared"]) for counts in cell["functions"].values())
    print(f"{seconds:.0f} s, {compared} subjects compared, {seconds / compared:.1f} s for each")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="what", required=True)
    commands.add_parser("memory", help="one lookup in an embedding of 200 MB")
    timing = commands.add_parser("time", help=f"{CELL} of ./matrix.yaml; empties compile caches")
    timing.add_argument("--compileci", metavar="PATH", help="another installation's command")
    arguments = parser.parse_args()
    if arguments.what == "memory":
        memory()
    else:
        time_of(
            [arguments.compileci] if arguments.compileci else [sys.executable, "-m", "compileci"]
        )


if __name__ == "__main__":
    main()
