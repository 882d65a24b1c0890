"""Work out the page's grid: what each test has shown about each subject, in each cell."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from compileci.causes.cause import Cause, every_cause_of
from compileci.protocol.coverage import why_not_compared
from compileci.results.folding import Run
from compileci.results.outcomes import Result
from compileci.results.subjects import breaks_of
from compileci.triage.model import Finding, Judgement

#: The states of a mark. A square shows the first that a mark has. parts.js has a sign for each.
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
    """The grid of subjects against cells.

    Each subject has a row. If the reports name no subject, each test function has one.
    """

    def __init__(self, judgement: Judgement, run: Run) -> None:
        self._judgement, self._run = judgement, run
        self._failures: dict[tuple[str, str], list[Finding]] = defaultdict(list)
        for finding in judgement.findings:
            if finding.is_a_failure:
                self._failures[finding.cell, finding.nodeid].append(finding)
        #: The subjects that each test has compiled in any cell, in order.
        self._compiled: dict[str, dict[str, None]] = defaultdict(dict)
        for cell in run.cells.values():
            for test, result in cell.results.items():
                self._compiled[test].update(dict.fromkeys(_compiled_subjects(result)))
        self._subjects = {name for names in self._compiled.values() for name in names}
        self._subjects.update(name for cell in run.cells.values() for name in cell.reach)

    @property
    def has_subjects(self) -> bool:
        """Return whether the rows are subjects, and not test functions."""
        return bool(self._subjects)

    def marks(self) -> Iterator[Mark]:
        """Yield the marks of all results, at least one for each."""
        for name, cell in self._run.cells.items():
            for test, result in cell.results.items():
                for row, state in self._states(name, test, result).items():
                    yield Mark(name, test, row, state)

    def gaps(self) -> Iterator[tuple[str, str, str]]:
        """Yield each cell with each subject that it has not compared, and the reason."""
        for cell in self._judgement.cells:
            for name, counts in cell.reach.items():
                if reason := why_not_compared(counts):
                    yield cell.name, name, reason

    def rows_of(self, finding: Finding) -> list[str]:
        """Return the rows under which a finding is shown. A test that was removed has none."""
        result = self._run.cells[finding.cell].results.get(finding.nodeid)
        if result is None:
            return []
        if not finding.is_a_failure:
            return list(self._states(finding.cell, finding.nodeid, result))
        # A finding has each cause once, even if several subjects have failed with it.
        alike = (cause for cause in every_cause_of(result) if cause in finding.causes)
        return self._blamed_rows(finding.nodeid, result, [*finding.causes, *alike])

    def _states(self, cell: str, test: str, result: Result) -> dict[str, str]:
        """Return the state that one result gives each row that it concerns."""
        if result.status in ("not_run", "skipped"):
            state = "missing" if result.status == "not_run" else "skipped"
            return dict.fromkeys(self._expected_rows(test), state)
        states = _reached_states(result)
        if result.status == "failed":  # also those causes that a known failure has taken
            states |= dict.fromkeys(
                self._blamed_rows(test, result, every_cause_of(result)), "excused"
            )
        for finding in self._failures.get((cell, test), ()):
            state = "blocks" if self._judgement.blocks(finding.verdict) else "excused"
            states |= {row: state for row in self.rows_of(finding) if states.get(row) != "blocks"}
        if states:
            return states
        return (
            {OTHER_TESTS: "uncompared"} if self._subjects else {_test_function_name(test): "passed"}
        )

    def _blamed_rows(self, test: str, result: Result, causes: Iterable[Cause]) -> list[str]:
        """Return the rows that these causes count against, even if a cause names no subject."""
        rows: list[str] = []
        for cause in causes:
            is_eager = result.fails_eagerly or bool(cause.error and cause.error.eager)
            if cause.subject in self._subjects:
                rows.append(cause.subject)
            elif is_eager and result.reach:
                rows.append(OTHER_TESTS)
            else:
                rows += _compiled_subjects(result) or self._expected_rows(test)
        return list(dict.fromkeys(rows))

    def _expected_rows(self, test: str) -> list[str]:
        """Guess the rows of a test that did not get as far as compiling.

        They are the subjects that it has compiled in other cells, or else the one that its
        parameters begin with.
        """
        if not self._subjects:
            return [_test_function_name(test)]
        if self._compiled[test]:
            return list(self._compiled[test])
        first = re.split(r"[-\]]", test.partition("[")[2])[0]
        named = [name for name in (first, first.rpartition(".")[0]) if name in self._subjects]
        return named[:1] or [OTHER_TESTS]


def _compiled_subjects(result: Result) -> list[str]:
    if not result.graphs:
        return []
    return list(dict.fromkeys([*dict(result.graphs.subjects), result.graphs.function]))


def _reached_states(result: Result) -> dict[str, str]:
    """Return the state of each subject that a test has called, apart from failures."""
    is_compared = dict.fromkeys(_compiled_subjects(result), True)
    is_compared |= {name: bool(counts.compared) for name, counts in (result.reach or {}).items()}
    states = {name: "passed" if is_compared[name] else "uncompared" for name in is_compared}
    for found in breaks_of(result):
        states[found.subject] = "breaks" if is_compared.get(found.subject) else "uncompared"
    return states


def _test_function_name(test: str) -> str:
    return (test.partition("::")[2] or test).partition("[")[0]
