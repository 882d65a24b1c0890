"""Find the rows of the grid that a test, and each of its failures, belongs to.

`triage.support_evidence` says whom a failure counts against, so that the page agrees with the
support table. This module only finds a place for the failures that count against nobody.
"""

from __future__ import annotations

import copy
import re
from collections import defaultdict
from typing import NamedTuple

from compileci.causes.cause import Cause
from compileci.results.cell_run import CellRun
from compileci.results.folding import Run
from compileci.results.outcomes import NOT_RUN, Result
from compileci.triage.support_evidence import Evidence, gather

#: The row of the tests that belong to no subject.
OTHER_TESTS = ""


class Blame(NamedTuple):
    """The rows that a failure counts against, and those that may be at fault besides."""

    rows: list[str]
    suspects: list[str]


class Rows:
    """Each subject has a row. If the reports name no subject, each test function has one."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.subjects = {name for cell in run.cells.values() for name in cell.reach}
        self._evidence = {
            (name, test): _gather_alone(cell, test)
            for name, cell in run.cells.items()
            for test, result in cell.results.items()
            if result.failures or result.expected_errors or _homes(result)
        }
        #: The rows of what each test has compiled in any cell, in order.
        self._compiled: dict[str, dict[str, None]] = defaultdict(dict)
        for name, cell in run.cells.items():
            for test, result in cell.results.items():
                for subject, _ in result.graphs.subjects if result.graphs else ():
                    self._compiled[test] |= dict.fromkeys(self.named(name, test, subject))
        self.subjects.update(*self._compiled.values())

    def evidence(self, cell: str, test: str) -> dict[str, Evidence]:
        """Return, by row, what a test's failures and its uses of `compile_check` have shown."""
        return self._evidence.get((cell, test), {}) if self.subjects else {}

    def named(self, cell: str, test: str, subject: str) -> list[str]:
        """Return a subject's row. A checked function that a pattern matches has that name."""
        evidence = self._evidence.get((cell, test), {})
        if not evidence or subject in evidence:
            return [subject]
        home = _homes(self._run.cells[cell].results[test]).get(subject)
        return [row for row, its in evidence.items() if (its.module, its.place) == home] or [
            subject
        ]

    def blame(self, cell: str, test: str, cause: Cause) -> Blame:
        """Return the rows of one cause of a test's failure."""
        if not self.subjects:
            return Blame(self.expected(test), [])
        evidence = self.evidence(cell, test)
        suspects = [row for row, its in evidence.items() if its.doubts]
        if blamed := [row for row, its in evidence.items() if cause in its.failures]:
            return Blame(blamed, suspects)
        if cause.subject:
            return Blame(self.named(cell, test, cause.subject), suspects)
        result = self._run.cells[cell].results.get(test, NOT_RUN)
        is_eager = result.fails_eagerly or bool(cause.error and cause.error.eager)
        if suspects or (is_eager and result.reach):
            return Blame([OTHER_TESTS], suspects)
        expected = self.expected(test)
        return Blame(expected, []) if len(expected) == 1 else Blame([OTHER_TESTS], expected)

    def expected(self, test: str) -> list[str]:
        """Guess the rows of a test that did not get as far as compiling.

        They are the subjects that it has compiled in any cell, or else the one that its
        parameters begin with.
        """
        if not self.subjects:
            return [(test.partition("::")[2] or test).partition("[")[0]]
        if compiled := self._compiled.get(test):
            return list(compiled)
        first = re.split(r"[-\]]", test.partition("[")[2])[0]
        named = [name for name in (first, first.rpartition(".")[0]) if name in self.subjects]
        return named[:1] or [OTHER_TESTS]


def _gather_alone(cell: CellRun, test: str) -> dict[str, Evidence]:
    alone = copy.copy(cell)  # which keeps what the cell has cached
    alone.results = {test: cell.results[test]}
    return dict(gather(alone))


def _homes(result: Result) -> dict[str, tuple[str, str]]:
    """Return the module and the place of each function that a test gives to `compile_check`."""
    homes = result.graphs.homes if result.graphs else ()
    return {name: (module, place) for name, module, place in homes}
