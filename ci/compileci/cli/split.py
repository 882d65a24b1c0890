"""`compileci split`: split tests into shards by their timings."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from compileci.cli import options, output
from compileci.common import console
from compileci.common.errors import Exit, UsageError
from compileci.sharding import timings
from compileci.sharding.split import split

#: A year. Anything longer is not a test's time in seconds.
_MAX_SECONDS = 3e7


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--timings", type=Path, required=True, metavar="FILE", help="JSON: {test id: seconds}")
    add("--shards", type=options.small_count, required=True, metavar="N", help="how many lists")
    add("--tests", type=Path, metavar="FILE", help="one test id a line; by default those timed")


def execute(arguments: argparse.Namespace) -> Exit:
    recorded = _read_timings(arguments.timings)
    tests = _read_tests(arguments.tests) if arguments.tests else set(recorded)
    if not tests:
        raise UsageError(f"{arguments.tests or arguments.timings} names no test")
    known = timings.lookup(tests, recorded)
    console.say(
        f"{len(known):,} of {len(tests):,} tests ({len(known) / len(tests):.0%}) have a timing"
    )
    output.emit(json.dumps(split(timings.estimate_all(tests, known, {}), arguments.shards)) + "\n")
    return Exit.OK


def _read_timings(path: Path) -> dict[str, float]:
    try:
        found = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON: {error}") from None
    if not isinstance(found, dict):
        raise UsageError(f"{path} must hold one object of test ids and seconds")
    for test, seconds in found.items():
        if type(seconds) not in (int, float) or not 0 <= seconds < _MAX_SECONDS:
            raise UsageError(f"{path}: the time of {test} is {seconds!r}, not a number of seconds")
    return found


def _read_tests(path: Path) -> set[str]:
    try:
        return {line.strip() for line in path.read_text("utf-8-sig").split("\n")} - {""}
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text: {error}") from None
