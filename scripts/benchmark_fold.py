#!/usr/bin/env python3
"""Time `compileci report` on large runs against json.load, and with history against without."""

from __future__ import annotations

import argparse
import gzip
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from compileci.results import writing
from compileci.results.folding import read_run
from compileci.results.header import Header, InstalledBuild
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


def copy_cell(path: Path, cell: str) -> None:
    is_packed = path.suffix == ".gz"
    content = gzip.decompress(path.read_bytes()) if is_packed else path.read_bytes()
    content = content.replace(b'"cell-0"', f'"{cell}"'.encode())
    copy = path.parent.with_name(cell) / path.name
    copy.parent.mkdir(exist_ok=True)
    copy.write_bytes(gzip.compress(content, compresslevel=6) if is_packed else content)


def with_history() -> None:
    """40 cells of 1,000 tests, and 60 runs of each in history. Every cell has failures."""
    with tempfile.TemporaryDirectory() as name:
        history = History(Path(name, "history"))
        for day, side in enumerate([*map(str, range(60)), "head"]):
            write_run(folder := Path(name, side), 1000, plain=False, cells=1, shards=1, day=day)
            if side != "head":
                history.record(read_run(folder).cells["cell-0"], folder)
        for number in range(1, 40):  # copying is far quicker than recording
            for path in [*Path(name, "head").glob("cell-0/*"), *history.folder.glob("cell-0/*")]:
                copy_cell(path, f"cell-{number}")
        rounds = [
            (fold(Path(name))[0], fold(Path(name), f"--history={history.folder}")[0])
            for _ in range(3)
        ]
    without, having = map(min, zip(*rounds, strict=True))
    print(f"without history {without:.2f} s, with it {having:.2f} s ({having / without:.1f}x)")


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
    parser.add_argument("what", choices=["sizes", "history"], nargs="?", default="sizes")
    {"sizes": sizes, "history": with_history}[parser.parse_args().what]()


if __name__ == "__main__":
    main()
