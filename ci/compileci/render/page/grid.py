"""Work out the page's grid: what each test has shown about each subject, in each cell."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from compileci.causes.cause import Cause, every_cause_of
from compileci.render.page.kinds import KINDS, kind_of
from compileci.render.page.rows import OTHER_TESTS, Rows
from compileci.render.page.shared_breaks import breaks_by_test
from compileci.results.folding import Run
from compileci.results.outcomes import NOT_RUN, Result
from compileci.results.subjects import ledger_of
from compileci.triage.model import Finding, Judgement

#: The states of a mark. A square shows the first that a mark has. signs.js has a sign for each.
STATES = (
    "blocks",
    "missing",
    "excused",
    "suspect",
    "breaks",
    "passed",
    "uncompared",
    "unknown",
    "skipped",
)


class Look(NamedTuple):
    """What a mark says."""

    state: str
    #: For a failure, one of `kinds.KINDS`.
    kind: str = ""


class Mark(NamedTuple):
    """What one test has shown about one subject."""

    cell: str
    test: str
    row: str
    look: Look


class Grid:
    """The grid of subjects against cells."""

    def __init__(self, judgement: Judgement, run: Run) -> None:
        self._judgement, self._run = judgement, run
        self.rows = Rows(run)
        #: By cell and test, its graph breaks.
        self.breaks = {name: breaks_by_test(cell) for name, cell in run.cells.items()}
        self._findings: dict[str, dict[str, list[Finding]]] = defaultdict(dict)
        for finding in judgement.findings:
            if finding.is_a_failure or finding.is_a_missing_result:
                self._findings[finding.cell].setdefault(finding.nodeid, []).append(finding)

    def marks(self) -> Iterator[Mark]:
        """Yield at least one mark for each test that has a result, fails or is missing."""
        for name, cell in self._run.cells.items():
            for test in {**cell.results, **self._findings[name]}:
                for row, look in self.looks(name, test).items():
                    yield Mark(name, test, row, look)

    def looks(self, cell: str, test: str) -> dict[str, Look]:
        """Return the worst that a test has shown about each row that it concerns."""
        result = self._run.cells[cell].results.get(test)
        shown = [*self._looks_of_result(cell, test, result)] if result else []
        for finding in self._findings[cell].get(test, ()):
            if finding.is_a_missing_result:
                shown += self._looks_of_result(cell, test, NOT_RUN)
            state = "blocks" if self._judgement.blocks(finding.verdict) else "excused"
            for cause in finding.causes:
                shown += self._looks_of_cause(cell, test, cause, state, is_eager=finding.eager)
        if result and not shown:
            if self.rows.subjects:
                return {OTHER_TESTS: Look("uncompared")}
            return dict.fromkeys(self.rows.expected(test), Look("passed"))
        return dict(sorted(shown, key=lambda pair: _rank(pair[1]), reverse=True))

    def _looks_of_result(self, cell: str, test: str, result: Result) -> Iterator[tuple[str, Look]]:
        """Yield rows with what a result shows of them, whatever its verdict."""
        if result.status in ("not_run", "skipped"):
            look = Look("missing" if result.status == "not_run" else "skipped")
            yield from ((row, look) for row in self.rows.expected(test))
        else:
            yield from self._looks_of_calls(cell, test, result)
        # A finding lacks the causes that a known failure has taken, and those that a test expects.
        for cause in every_cause_of(result):
            yield from self._looks_of_cause(
                cell, test, cause, "excused", is_eager=result.fails_eagerly
            )
        for row, evidence in self.rows.evidence(cell, test).items():
            if evidence.failures:
                yield row, Look("excused", kind_of(evidence.failures, fails_eagerly=False))
            if evidence.doubts:
                yield row, Look("suspect")

    def _looks_of_calls(self, cell: str, test: str, result: Result) -> Iterator[tuple[str, Look]]:
        """Yield the row of each subject that a test has called, with its state but for failures."""
        is_compared = {row: its.is_compared for row, its in self.rows.evidence(cell, test).items()}
        for name, counts in ledger_of(result).items():
            is_compared |= dict.fromkeys(self.rows.named(cell, test, name), bool(counts.compared))
        breaking = {each.subject for each in self.breaks[cell].get(test, ())}
        broken = {row for name in breaking for row in self.rows.named(cell, test, name)}
        for row, compared in is_compared.items():
            state = "breaks" if row in broken else "passed"
            yield row, Look(state if compared else "uncompared")

    def _looks_of_cause(
        self, cell: str, test: str, cause: Cause, state: str, *, is_eager: bool
    ) -> Iterator[tuple[str, Look]]:
        blame = self.rows.blame(cell, test, cause)
        look = Look(state, kind_of([cause], fails_eagerly=is_eager))
        yield from ((row, look) for row in blame.rows)
        yield from ((row, Look("suspect")) for row in blame.suspects)


def _rank(look: Look) -> tuple[int, int]:
    return STATES.index(look.state), KINDS.index(look.kind) if look.kind else 0
