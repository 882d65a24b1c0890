#!/usr/bin/env python3
"""Time `compileci report` on large runs against json.load, with history and with known failures."""

from __future__ import annotations

import argparse
import itertools
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from compileci.results import writing
from compileci.results.folding import read_run
from compileci.results.header import Header, InstalledBuild, Policy
from compileci.results.history import History

CELLS, SHARDS = 8, 5
ONLY_LOAD = """
import json, pathlib, sys, time
began = time.perf_counter()
for path in pathlib.Path(sys.argv[1]).rglob("*.json"):
    with path.open() as file:
        json.load(file)
print(time.perf_counter() - began)
"""


def entry(test: str, rng: random.Random, *, plain: bool) -> dict[str, Any]:
    """As the plugin or the harness writes it. One in a hundred fails, with one of 50 causes."""
    found: dict[str, Any] = {"nodeid": test, "lineno": 17, "outcome": "passed"}
    found |= {
        s: {"duration": rng.random(), "outcome": "passed"} for s in ("setup", "call", "teardown")
    }
    if plain:
        found["keywords"] = [
            test.rpartition("::")[2],
            "parametrize",
            "pytestmark",
            "test_ops.py",
            "",
        ]
    else:
        stats = {"function": "resize_image", "calls": 3, "graphs": 1, "recompiles": 0}
        found["metadata"] = {"compileci": stats | {"graph_breaks": []}}
    if rng.random() < 0.01:
        message = f"RuntimeError: fault {rng.randrange(50)} at {hex(rng.getrandbits(48))}"
        found["outcome"] = "failed"
        found["call"] |= {
            "outcome": "failed",
            "crash": {"path": "/lib/ops.py", "lineno": 3, "message": message},
            "longrepr": "lib/ops.py:3: in resize\n    return interpolate(x)\n" * 20
            + f"E   {message}",
        }
    return found


def write_run(
    folder: Path,
    results: int,
    *,
    plain: bool,
    cells: int = CELLS,
    shards: int = SHARDS,
    day: int = 0,
) -> None:
    rng = random.Random(folder.name)
    tests = [f"test/test_ops.py::test_kernel[case-{n}-float32]" for n in range(results // cells)]
    planned = [tests[shard::shards] for shard in range(shards)]
    for cell in range(cells):
        for shard, own in enumerate(planned, start=1):
            header = Header(
                cell=f"cell-{cell}",
                shard=shard,
                shards=shards,
                started=day * 86_400 + shard,
                commit=folder.name,
                state="finished",
                plan=f"plan-{cell}",
                planned=planned,
                build=InstalledBuild(packages={"torch": "2.16.0"}, python="3.11"),
            )
            entries = writing.Entries({test: [entry(test, rng, plain=plain)] for test in own})
            report = writing.build_report(header, entries, "/project", 60)
            if plain:
                del report["compileci"]
            writing.write(writing.report_path(folder, header.cell, shard, shards), report)


def fold(folder: Path, *options: str) -> tuple[float, float]:
    """Seconds and peak megabytes of the whole command, start-up included."""
    command = ["report", f"{folder}/head", "--format=markdown", *options]
    began = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "compileci", *command], stdout=subprocess.DEVNULL
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != 1:
        sys.exit("the fold did not find the new failures")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def with_history() -> None:
    """One cell of five shards, with 6 runs in history, and then with ten copies of each."""
    for results in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as name:
            folder, history = Path(name), History(Path(name, "history"))
            with ProcessPoolExecutor(1) as pool:  # or its memory would count as the fold's
                pool.submit(write_run, folder / "head", results, plain=False, cells=1, day=99)
            seconds, megabytes = min(fold(folder) for _ in range(3))
            print(f"{results:,} results, without history: {seconds:.2f} s, {megabytes:.0f} MB")
            for day in range(6):
                with ProcessPoolExecutor(1) as pool:
                    pool.submit(record_run, history, folder / str(day), results, day).result()
            records = sorted(history.folder.glob("*/*.json.gz"))
            for copies in (1, 10):
                for year, path in itertools.product(range(1970, 1970 + copies)[1:], records):
                    shutil.copy(path, path.with_name(f"{year}{path.name[4:]}"))
                took, held = min(fold(folder, f"--history={history.folder}") for _ in range(3))
                print(
                    f"  with {6 * copies} runs: {took:.2f} s ({took / seconds:.2f}x), "
                    f"{held:.0f} MB ({held / megabytes:.2f}x)"
                )


def record_run(history: History, folder: Path, results: int, day: int) -> None:
    write_run(folder, results, plain=False, cells=1, day=day)
    history.record(read_run(folder).cells["cell-0"], folder)
    shutil.rmtree(folder)


def with_known_failures() -> None:
    """3,000 failures, without entries and with a pattern for each."""
    tests = [f"t.py::test_{n}" for n in range(3000)]
    causes = {test: f"ValueError: kind{n}x" for n, test in enumerate(tests)}
    listed = [{"tests": f"*{t[4:]}", "cause": causes[t], "reason": "Old."} for t in tests[1:]]
    calls = {t: {"outcome": "failed", "crash": {"message": causes[t]}} for t in tests}
    entries = {t: [{"nodeid": t, "outcome": "failed", "call": calls[t]}] for t in tests}
    for known in ([], listed):
        policy = Policy(known_failures=known)
        header = Header(
            cell="c", started=0, state="finished", plan="p", planned=[tests], policy=policy
        )
        report = writing.build_report(header, writing.Entries(entries), "/project", 60)
        with tempfile.TemporaryDirectory() as name:
            writing.write(writing.report_path(Path(name, "head"), "c", 1, 1), report)
            print(f"{len(known):,} entries: {min(fold(Path(name)) for _ in range(3))[0]:.2f} s")


def sizes() -> None:
    for plain in (True, False):
        for results in (20_000, 200_000):
            with tempfile.TemporaryDirectory() as name:
                for side in ("head", "base"):
                    write_run(Path(name, side), results, plain=plain)
                load = [sys.executable, "-c", ONLY_LOAD, name]
                rounds = [
                    (float(subprocess.check_output(load)), *fold(Path(name), f"--base={name}/base"))
                    for _ in range(3)
                ]
            loading, folding, megabytes = map(min, zip(*rounds, strict=True))
            print(
                f"{'plain' if plain else 'compileci'} reports, {results:,} results a side: "
                f"json.load {loading:.2f} s, fold {folding:.2f} s ({folding / loading:.1f}x), "
                f"{megabytes:.0f} MB"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["sizes", "history", "known"], nargs="?", default="sizes")
    {"sizes": sizes, "history": with_history, "known": with_known_failures}[
        parser.parse_args().what
    ]()


if __name__ == "__main__":
    main()
