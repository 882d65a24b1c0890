#!/usr/bin/env python3
"""Score the split on real timings, against the lower bound and against pytest-split."""

from __future__ import annotations

import argparse
import gzip
import json
import statistics
from collections import namedtuple
from pathlib import Path
from typing import Any

from pytest_split.algorithms import Algorithms

from compileci.sharding import timings
from compileci.sharding.split import split

COUNTS = range(4, 17)
Timings = dict[str, float]
Item = namedtuple("Item", "nodeid")


def read(path: Path) -> Any:
    return json.loads(gzip.decompress(path.read_bytes()))


def score(shards: list[list[str]], actual: Timings) -> float:
    """The slowest shard over the lower bound."""
    bound = max(sum(actual.values()) / len(shards), *actual.values())
    return max(sum(actual[test] for test in shard) for shard in shards) / bound


def ours(known: Timings, tests: Timings, count: int) -> list[list[str]]:
    return split(timings.estimate_all(tests, timings.lookup(tests.keys(), known), {}), count)


def theirs(algorithm: Any, known: Timings, tests: Timings, count: int) -> list[list[str]]:
    groups = algorithm.value(count, [Item(test) for test in tests], known)
    return [[item.nodeid for item in group.selected] for group in groups]


def tables(data: Any) -> list[Timings]:
    """A flat file is one table; PyTorch's has one for each environment and config."""
    if all(isinstance(value, dict) for value in data.values()):
        return [table for value in data.values() for table in tables(value)]
    return [data] if sum(data.values()) else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fresh", nargs="+", type=Path, help="gzipped JSON: {test id: seconds}")
    parser.add_argument(
        "--stale", nargs=2, type=Path, action="append", default=[], metavar=("OLD", "NEW")
    )
    arguments = parser.parse_args()
    for path in arguments.fresh:
        scores = [score(ours(t, t, count), t) for t in tables(read(path)) for count in COUNTS]
        over = sum(found > 1.01 for found in scores)
        print(f"{path.name}: worst {max(scores):.4f}, {over} of {len(scores)} splits over 1.01")
    pairs = [(read(old), read(new), count) for old, new in arguments.stale for count in COUNTS]
    if pairs:
        print(f"stale, compileci: {statistics.fmean(score(ours(*p), p[1]) for p in pairs):.4f}")
        for algorithm in Algorithms:
            mean = statistics.fmean(score(theirs(algorithm, *pair), pair[1]) for pair in pairs)
            print(f"stale, pytest-split {algorithm.name}: {mean:.4f}")


if __name__ == "__main__":
    main()
