#!/usr/bin/env python3
"""Time `compileci diff` on one edited function of a library, with its test file.

The function is edited so that its result stays the same, and is put back afterwards. Keep the
machine idle.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmark_affected import edit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("function", help="the one to edit, as FILE:NAME")
    parser.add_argument("tests", help="its test file")
    parser.add_argument("--python", required=True, help="has the project and its tests' needs")
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    file = given.checkout / given.function.partition(":")[0]
    original, seconds = file.read_bytes(), []
    command = [sys.executable, "-m", "compileci", "diff", "--against=HEAD", "--json"]
    command += [f"--python={given.python}", "--no-install", "--", given.tests]
    edit(given.checkout, given.function, " * 1")
    try:
        for _ in range(given.runs):
            began = time.perf_counter()
            done = subprocess.run(command, cwd=given.checkout, stdout=subprocess.PIPE, check=False)
            seconds.append(time.perf_counter() - began)
    finally:
        file.write_bytes(original)
    for each in json.loads(done.stdout)["functions"]:
        print("{function}: {eager}, {calls} calls, {variations} variations".format(**each))
    print(f"median {statistics.median(seconds):.1f} s, slowest {max(seconds):.1f} s")


if __name__ == "__main__":
    main()
