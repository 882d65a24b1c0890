#!/usr/bin/env python3
"""Time a pull request to a whole library under `--minutes 0`, against plain pytest on its tests.

The checkout needs a committed matrix.yaml. One function is edited, and put back afterwards. Keep
the machine idle.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from benchmark_affected import edit


def measure(command: list[str], folder: Path) -> tuple[int, float, int]:
    """Return a command's exit code and seconds, and the most megabytes of one of its processes."""
    began, peak = time.perf_counter(), 0
    with psutil.Popen(command, cwd=folder, stdout=sys.stderr) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, *(each.memory_info().rss for each in family))
            time.sleep(0.25)
    return process.returncode, time.perf_counter() - began, peak >> 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("function", help="the one to edit, as FILE:NAME")
    parser.add_argument("--python", required=True, help="has the project and its tests' needs")
    parser.add_argument("--cell", default="compile-inductor-dynamic")
    parser.add_argument("--shard", default="1/1")
    parser.add_argument("--workers", default="2")
    parser.add_argument("pytest_args", nargs="*", help="after --, for both sides")
    given = parser.parse_intermixed_args()
    folder, file = given.checkout, given.checkout / given.function.partition(":")[0]
    original = file.read_bytes()
    with tempfile.TemporaryDirectory() as out:
        run = [sys.executable, "-m", "compileci", "run", given.cell, f"--shard={given.shard}"]
        run += ["--minutes=0", "--against=HEAD", f"--python={given.python}", "--no-install"]
        run.append(f"--workers={given.workers}")
        edit(folder, given.function, " * 1")  # which NumPy and TorchScript have too
        try:
            code, seconds, peak = measure([*run, f"--out={out}", "--", *given.pytest_args], folder)
        finally:
            file.write_bytes(original)
        [report] = Path(out).glob("*/shard-*.json")
        tests = json.loads(report.read_bytes())["tests"]
        # Like a shard, plain pytest collects the whole suite.
        Path(out, "only_these.py").write_text(
            f"IDS = {sorted(test['nodeid'] for test in tests)!r}\n"
            "def pytest_collection_modifyitems(items):\n"
            "    wanted = set(IDS); items[:] = [i for i in items if i.nodeid in wanted]\n"
        )
        plain = ["env", f"PYTHONPATH={out}", given.python, "-m", "pytest", "-p", "only_these"]
        plain += ["-q", "--tb=no", "--continue-on-collection-errors", *given.pytest_args]
        _, plain_seconds, plain_peak = measure(plain, folder)
    ledgers = (test.get("metadata", {}).get("compileci_calls", {}) for test in tests)
    counts = [item for ledger in ledgers for item in ledger.items()]
    compared = {name for name, each in counts if each.get("compared")}
    print(f"{len(tests):,} tests; {len(compared)} of {len(dict(counts))} called subjects compared")
    print("blocked" if code else "green")
    print(f"plain pytest: {plain_seconds:.0f} s, {plain_peak:,} MB")
    print(f"compileci: {seconds:.0f} s ({seconds / plain_seconds:.2f}x), ", end="")
    print(f"{peak:,} MB ({peak / plain_peak:.2f}x)")


if __name__ == "__main__":
    main()
