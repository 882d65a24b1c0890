"""Build a shard's report: a pytest-json-report document with one more key."""

from __future__ import annotations

import json
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compileci.common import files
from compileci.protocol import events
from compileci.protocol.events import Entry
from compileci.results.header import Header
from compileci.results.outcomes import Result, merge_attempts, result_of


def report_path(out: Path, cell: str, shard: int, shards: int) -> Path:
    return out / cell / f"shard-{shard}-of-{shards}.json"


@dataclass
class Entries:
    """The pytest-json-report entries that a shard has gathered so far."""

    #: Each test's attempts, oldest first.
    attempts: dict[str, list[Entry]] = field(default_factory=dict)
    collectors: dict[str, Entry] = field(default_factory=dict)
    #: Each test's attempts without the backend, which do not count as results.
    aside: dict[str, list[Entry]] = field(default_factory=dict)

    @classmethod
    def from_report(cls, document: dict[str, Any]) -> Entries:
        """Return the entries of a report that compileci wrote."""
        retried = document["compileci"].get("attempts", {})
        return cls(
            {test["nodeid"]: retried.get(test["nodeid"], [test]) for test in document["tests"]},
            {collector["nodeid"]: collector for collector in document.get("collectors", ())},
        )

    @property
    def broken_collectors(self) -> list[Entry]:
        """Return the files and folders that could not be collected."""
        return [found for found in self.collectors.values() if found["outcome"] == "failed"]

    @property
    def skipped_collectors(self) -> list[str]:
        """Return the ids of the files and folders that were skipped as a whole."""
        return [name for name, found in self.collectors.items() if found["outcome"] == "skipped"]

    def add(self, event: events.Event) -> None:
        """Store the entry in an event of the journal. Adding one twice changes nothing."""
        if isinstance(event, (events.TestEnded, events.TestRerun)):
            metadata = event.entry.get("metadata", {})
            if "compileci_astray" in metadata:
                return  # whatever stands for it comes as another event
            by_test = self.aside if "compileci_mode" in metadata else self.attempts
            attempts = by_test.setdefault(event.entry["nodeid"], [])
            if event.entry not in attempts:
                attempts.append(event.entry)
        elif isinstance(event, events.CollectorEnded):
            self.collectors[event.collector["nodeid"]] = event.collector

    def without_attempt(self, tests: list[str]) -> list[str]:
        """Return the given tests that have no attempt."""
        return [test for test in tests if test not in self.attempts]

    def results(self) -> dict[str, Result]:
        """Return each test's merged attempts, in order of id."""
        return {test: merge_attempts(attempts) for test, attempts in sorted(self.attempts.items())}


def build_report(header: Header, entries: Entries, root: str, seconds: float) -> dict[str, Any]:
    """Build a report. `tests` holds each test's first attempt, so a retry hides nothing."""
    tests = [attempts[0] for _, attempts in sorted(entries.attempts.items())]
    retried = {test: found for test, found in entries.attempts.items() if len(found) > 1}
    not_run = entries.without_attempt(header.own_tests)
    header = header.model_copy(update={"attempts": retried, "not_run": not_run})
    collectors = list(entries.collectors.values())
    if header.state != "finished" or header.problems or header.not_run:
        exitcode = 2
    else:
        failed = any(result_of(test).failures for test in tests)
        exitcode = int(failed or bool(entries.broken_collectors))
    outcomes = Counter(test["outcome"] for test in tests)
    return {
        "created": time.time(),
        "duration": seconds,
        "exitcode": exitcode,
        "root": root,
        "environment": {},
        "summary": {**outcomes, "total": len(tests), "collected": len(header.own_tests)},
        **({"collectors": collectors} if collectors else {}),
        "tests": tests,
        "compileci": header.model_dump(),
    }


def write(path: Path, report: dict[str, Any]) -> None:
    """Replace a report atomically."""
    files.replace(path, json.dumps(report).encode())
