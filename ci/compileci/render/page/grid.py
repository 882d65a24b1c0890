"""The page's grid: what each test has shown about each subject, in each cell."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from compileci.causes.cause import Cause, every_cause_of
from compileci.protocol.coverage import reason_of
from compileci.results.folding import Run
from compileci.results.outcomes import Result
from compileci.results.subjects import breaks_of
from compileci.triage.model import Finding, Judgement

#: A square shows the first of these that one of its marks has. parts.js has a sign for each.
STATES = ("blocks", "missing", "excused", "breaks", "passed", "uncompared", "skipped")
#: The row of the tests that belong to no subject.
OTHER_TESTS = ""


class Mark(NamedTuple):
    """What one test has shown about one subject."""

    cell: str
    test: str
    row: str
    state: str


class Grid:
    """It has a row for each subject. If the reports name none, a row is a test function."""

    def __init__(self, judgement: Judgement, run: Run) -> None:
        self._judgement, self._run = judgement, run
        self._failures: dict[tuple[str, str], list[Finding]] = defaultdict(list)
        for finding in judgement.findings:
            if finding.is_a_failure:
                self._failures[finding.cell, finding.nodeid].append(finding)
        #: By test, what it has compiled in any cell.
        self._compiled: dict[str, dict[str, None]] = defaultdict(dict)
        for cell in run.cells.values():
            for test, result in cell.results.items():
                self._compiled[test].update(dict.fromkeys(_compiled_by(result)))
        self._subjects = {name for names in self._compiled.values() for name in names}
        self._subjects.update(name for cell in run.cells.values() for name in cell.reach)

    @property
    def has_subjects(self) -> bool:
        """Whether its rows are subjects."""
        return bool(self._subjects)

    def marks(self) -> Iterator[Mark]:
        """At least one for each result."""
        for name, cell in self._run.cells.items():
            for test, result in cell.results.items():
                for row, state in self._states(name, test, result).items():
                    yield Mark(name, test, row, state)

    def gaps(self) -> Iterator[tuple[str, str, str]]:
        """A cell, a subject that it has not compared, and the reason."""
        for cell in self._judgement.cells:
            for name, counts in cell.reach.items():
                if reason := reason_of(counts):
                    yield cell.name, name, reason

    def rows_of(self, finding: Finding) -> list[str]:
        """Those under which a finding is shown. A test that was removed has none."""
        result = self._run.cells[finding.cell].results.get(finding.nodeid)
        if result is None:
            return []
        if not finding.is_a_failure:
            return list(self._states(finding.cell, finding.nodeid, result))
        # A finding has each cause once, even if several subjects have failed with it.
        alike = (cause for cause in every_cause_of(result) if cause in finding.causes)
        return self._blamed(finding.nodeid, result, [*finding.causes, *alike])

    def _states(self, cell: str, test: str, result: Result) -> dict[str, str]:
        if result.status in ("not_run", "skipped"):
            state = "missing" if result.status == "not_run" else "skipped"
            return dict.fromkeys(self._expected(test), state)
        states = _reached(result)
        if result.status == "failed":  # also those causes that a known failure has taken
            states |= dict.fromkeys(self._blamed(test, result, every_cause_of(result)), "excused")
        for finding in self._failures.get((cell, test), ()):
            state = "blocks" if self._judgement.blocks(finding.verdict) else "excused"
            states |= {row: state for row in self.rows_of(finding) if states.get(row) != "blocks"}
        if states:
            return states
        return {OTHER_TESTS: "uncompared"} if self._subjects else {_name_of(test): "passed"}

    def _blamed(self, test: str, result: Result, causes: Iterable[Cause]) -> list[str]:
        rows: list[str] = []
        for cause in causes:
            is_eager = result.fails_eagerly or bool(cause.error and cause.error.eager)
            if cause.subject in self._subjects:
                rows.append(cause.subject)
            elif is_eager and result.reach:
                rows.append(OTHER_TESTS)
            else:
                rows += _compiled_by(result) or self._expected(test)
        return list(dict.fromkeys(rows))

    def _expected(self, test: str) -> list[str]:
        """For a test that did not get as far as compiling. Its id may begin with its subject."""
        if not self._subjects:
            return [_name_of(test)]
        if self._compiled[test]:
            return list(self._compiled[test])
        first = re.split(r"[-\]]", test.partition("[")[2])[0]
        named = [name for name in (first, first.rpartition(".")[0]) if name in self._subjects]
        return named[:1] or [OTHER_TESTS]


def _compiled_by(result: Result) -> list[str]:
    if not result.graphs:
        return []
    return list(dict.fromkeys([*dict(result.graphs.subjects), result.graphs.function]))


def _reached(result: Result) -> dict[str, str]:
    """The state of each subject that a test has called, apart from failures."""
    is_compared = dict.fromkeys(_compiled_by(result), True)
    is_compared |= {name: bool(counts.compared) for name, counts in (result.reach or {}).items()}
    states = {name: "passed" if is_compared[name] else "uncompared" for name in is_compared}
    for found in breaks_of(result):
        states[found.subject] = "breaks" if is_compared.get(found.subject) else "uncompared"
    return states


def _name_of(test: str) -> str:
    return (test.partition("::")[2] or test).partition("[")[0]
