"""Runs tests again after their neighbours: the tests that their worker had run before them."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path

from compileci.pipeline.targets import Targets
from compileci.protocol.events import Entry
from compileci.results.outcomes import Result, ran_before, result_of
from compileci.running.execute import Execution
from compileci.running.progress import Progress
from compileci.running.stop import Stop


def worker_sequences(tests: list[str], results: dict[str, Result]) -> list[list[str]]:
    """Return what each worker ran, in order, up to the last of these tests that it ran."""
    by_test = {test: [*ran_before(test, results), test] for test in tests}
    earlier = {test for sequence in by_test.values() for test in sequence[:-1]}
    return [sequence for test, sequence in by_test.items() if test not in earlier]


def replay(
    sequence: list[str], targets: Targets, execution: Execution, stop: Stop
) -> Iterator[Entry]:
    """Run a sequence of tests in one new process for each suite, and yield their entries.

    Tests that the targets lack are left out. A suite's entries end where its process first died.
    """
    for target, tests in targets.group_by_target(sequence):
        order = list(dict.fromkeys([*tests, *targets.with_siblings(tests[-1:])]))
        with tempfile.NamedTemporaryFile(dir=target.scratch) as file:
            rerun = execution.fork(Path(file.name))
            rerun.progress = Progress(dict.fromkeys(order, 1.0), 1, is_guess=True, named=0)
            rerun.run(dataclasses.replace(target, workers=1), order, stop)
        for previous, test in zip(["", *tests], tests, strict=False):
            attempts = rerun.entries.attempts.get(test)
            if not attempts or result_of(attempts[0]).after != previous:
                break
            metadata = attempts[0].get("metadata", {}) | {"compileci_replay": True}
            yield attempts[0] | {"metadata": metadata}
