"""Record a run of trunk so that what it has lost does not become the baseline."""

from __future__ import annotations

from pathlib import Path

from compileci.results.cell_run import CellRun
from compileci.results.header import Standing
from compileci.results.history import History
from compileci.triage.classify_test import CellJudge
from compileci.triage.evidence import Evidence
from compileci.triage.model import BLOCKS_TRUNK


def record(history: History, cell: CellRun, root: Path) -> bool:
    """Add a run to history, with its `Standing`. Return False if it is there already."""
    return history.record(
        cell, root, standing_after(Evidence(cell, None, None, history.runs, trunk=True))
    )


def standing_after(evidence: Evidence) -> Standing:
    """Keep trunk's earlier state for each subject and test whose loss still blocks."""
    judge = CellJudge.with_recorded_entries(evidence, evidence.cell.policy, has_base=False)
    findings, baseline = judge.findings(), judge.baseline
    blocking = [each for each in findings if each.is_of_a_subject and each.verdict in BLOCKS_TRUNK]
    subjects, ledgers = {}, {}
    for finding in blocking:
        for name in (cause.subject for cause in finding.causes):
            if before := baseline.subjects and baseline.subjects.on_base(name):
                subjects[name] = before
        ledger = baseline.ledger_before(finding.nodeid) or {}
        ledgers[finding.nodeid] = {name: counts._asdict() for name, counts in ledger.items()}
    calls = {
        test: list(baseline.calls_before(test))
        for test in _tests_in_series_with(evidence.cell, set(ledgers))
    }
    return Standing(
        subjects=subjects,
        compiled_calls=calls,
        ledgers=ledgers,
        known_failures=(baseline.known_before or []) if blocking else None,
        renames=evidence.all_renames,
    )


def _tests_in_series_with(cell: CellRun, tests: set[str]) -> list[str]:
    """Return the tests whose calls share graphs with those of these tests that compile again."""
    results = cell.results
    calls = (call for test in tests & results.keys() for call in results[test].compiled_calls)
    series = {call.series for call in calls if call.guard}
    return [t for t, r in results.items() if any(c.series in series for c in r.compiled_calls)]
