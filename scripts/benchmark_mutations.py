#!/usr/bin/env python3
"""Edit one module at random, and compare the verdicts of `run --affected` with those of a full run.

The checkout needs a matrix.yaml, and is left as it is. Other options go to `compileci run`.
It exits with 1 if any verdict differs.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

from mutations import Mutator, graft

from compileci.cli.invocation import Invocation
from compileci.cli.main import main as run_command

INVOCATION = Invocation()  # so that torch is imported once


def compileci(*arguments: str) -> str:
    with tempfile.TemporaryFile("w+") as out, Path(os.devnull).open("w") as nothing:
        with redirect_stdout(out), redirect_stderr(nothing):
            run_command(arguments, INVOCATION)
        if INVOCATION.stop.signals:
            sys.exit("cancelled")
        out.seek(0)
        return out.read()


def git(*arguments: str) -> None:
    who = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
    subprocess.run(["git", *who, *arguments], check=True, capture_output=True)


def judged(run: list[str]) -> dict[str, Any]:
    shutil.rmtree("../reports", ignore_errors=True)  # with the records of earlier edits
    compileci("run", "--out=../reports", *run)
    report: dict[str, Any] = json.loads(
        compileci("report", "../reports", "--base=../trunk", "--format=json")
    )
    return report


def verdicts(report: dict[str, Any]) -> object:
    """With each cell's counts of tests, calls and graphs."""
    tests = sorted(
        (each["nodeid"], each["verdict"], str(each["cause"])) for each in report["tests"]
    )
    keys = ("passed", "failed", "skipped", "not_run", "functions", "compiled")
    return (
        report["conclusion"],
        tests,
        [[cell.get(key) for key in keys] for cell in report["cells"]],
    )


def measure(mutator: Mutator, run: list[str], count: int) -> bool:
    graft(mutator.module)
    git("add", "--all")
    git("commit", "--message=graft")
    compileci("run", "--out=../trunk", *run)
    print(compileci("record", "../trunk", "--history=../history"), end="", flush=True)
    kinds = list(mutator.kinds)
    mutator.rng.shuffle(kinds)
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for number, kind in zip(range(1, count + 1), itertools.cycle(kinds)):
        git("checkout", ".")
        mutator.kinds[kind]()
        found = judged(["--affected", "--history=../history", *run])
        expected = judged(run)
        cell = found["cells"][0]
        others = {reason: len(groups) for reason, groups in cell.get("not_carried", {}).items()}
        counts = {
            "mutations": 1,
            "blocking": int(expected["conclusion"] != "success"),
            "groups carried": cell.get("carried_groups", 0),
            "groups": cell.get("carried_groups", 0) + sum(others.values()),
            "different": int(verdicts(found) != verdicts(expected)),
        }
        for name in (kind, "all"):
            totals[name].update(counts)
        print(number, kind, counts, cell.get("why_none_carried", others), flush=True)
        if counts["different"]:
            subprocess.run(["git", "--no-pager", "diff"], check=False)
            print(found["title"], expected["title"], sep="\n", flush=True)
    for kind, counted in totals.items():
        print(f"{kind}: {', '.join(f'{number} {what}' for what, number in counted.items())}")
    return not totals["all"]["different"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("cell")
    parser.add_argument("module", type=Path, help="from the top of the checkout")
    parser.add_argument("--conftest", type=Path, default=Path("conftest.py"))
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    given, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        git("clone", str(given.checkout), f"{scratch}/checkout")
        os.chdir(f"{scratch}/checkout")
        mutator = Mutator(given.module, given.conftest, random.Random(given.seed))
        is_alike = measure(mutator, [given.cell, *options], given.count)
    sys.exit(not is_alike)


if __name__ == "__main__":
    main()
