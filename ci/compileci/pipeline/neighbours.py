"""Run tests again after the tests that their worker had run before them."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path

from compileci.pipeline.targets import Targets
from compileci.protocol.events import Entry
from compileci.results.journal import Journal
from compileci.results.outcomes import Result, ran_before, result_of
from compileci.running.execute import Execution
from compileci.running.progress import Progress
from compileci.running.stop import Stop


def sequences(tests: list[str], results: dict[str, Result]) -> list[list[str]]:
    """For each worker that has run some of these, its tests up to the last of them."""
    found = {test: [*ran_before(test, results), test] for test in tests}
    earlier = {test for sequence in found.values() for test in sequence[:-1]}
    return [sequence for test, sequence in found.items() if test not in earlier]


def replay(
    sequence: list[str], targets: Targets, execution: Execution, stop: Stop
) -> Iterator[Entry]:
    """In one new process, as far as the targets have these tests. It ends at the first death."""
    for target, own in targets.of(sequence):
        order = list(dict.fromkeys([*own, *targets.with_siblings(own[-1:])]))
        with tempfile.NamedTemporaryFile(dir=target.scratch) as file:
            again = Execution(Journal(Path(file.name)), origins=execution.origins)
            again.opened = execution.opened
            again.progress = Progress(dict.fromkeys(order, 1.0), 1, is_guess=True, named=0)
            again.run(dataclasses.replace(target, workers=1), order, stop)
        for previous, test in zip(["", *own], own, strict=False):
            attempts = again.entries.attempts.get(test)
            if not attempts or result_of(attempts[0]).after != previous:
                break
            metadata = attempts[0].get("metadata", {}) | {"compileci_replay": True}
            yield attempts[0] | {"metadata": metadata}
