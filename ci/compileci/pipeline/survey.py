"""Run tests with the eager pass alone, and let those runs stand for the tests that are left out."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from compileci.protocol.events import GroupNoted
from compileci.running.execute import Execution
from compileci.running.pytest_process import PytestTarget


def with_changes(target: PytestTarget, changes: Path, *, is_a_survey: bool) -> PytestTarget:
    """Return a target whose workers describe each group. `changes` is a file of `Changes`."""
    options = [f"--compileci-changes={changes}", *["--compileci-survey"] * is_a_survey]
    return dataclasses.replace(target, arguments=[*options, *target.arguments])


def adopt_results(
    execution: Execution, noted: dict[str, GroupNoted], tests: Iterable[str], why: str = "left_out"
) -> None:
    """Make the survey's run of each test its result, unless it has one or was not described.

    Its chosen calls are counted under `why`, a field of `SubjectCounts`.
    """
    for test in tests:
        if test in execution.entries.attempts or test not in noted:
            continue
        ledger = {subject: Counter(each) for subject, each in noted[test].counts[test].items()}
        for counts in ledger.values():
            counts.update({why: counts.pop("left_out", 0)})
        for entry in execution.entries.aside.get(test, ()):
            metadata = entry["metadata"] | {
                "compileci_calls": {s: dict(+c) for s, c in ledger.items()}
            }
            del metadata["compileci_mode"]
            if any(counts["left_out"] for counts in ledger.values()):
                metadata["compileci_left_out"] = True
            execution.add(entry | {"metadata": metadata})
