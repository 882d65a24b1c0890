"""Describe what keeps a run incomplete: its problems, and what the base has not answered."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from compileci.causes import logs
from compileci.common.console import count
from compileci.matrix.schema import LogRule
from compileci.results.cell_run import CellRun
from compileci.results.header import Policy, Problem
from compileci.results.subjects import (
    breaks_of,
    recompiling_in_test,
    repeats_of,
    uncompared_subjects,
)
from compileci.triage.evidence import ABSENT, Evidence
from compileci.triage.model import Judgement, Obstacle


def unanswered_subjects(evidence: Evidence, policy: Policy) -> Iterator[Obstacle]:
    """Yield an obstacle for the breaks, gaps and recompiles that only the base could excuse."""
    if doubtful := _subjects_with_doubtful_breaks_or_gaps(
        evidence, with_breaks=policy.graph_breaks == "block"
    ):
        what = f"the graph breaks or the gaps in coverage of {count_functions(doubtful)}"
        yield open_question(evidence, policy, what)
    if policy.recompiles == "block" and (doubtful := _recompiling_subjects(evidence)):
        yield open_question(evidence, policy, f"the recompiles of {count_functions(doubtful)}")


def count_functions(names: set[str]) -> str:
    return count(len(names), "function")


def open_question(evidence: Evidence, policy: Policy, what: str) -> Obstacle:
    """Return the obstacle that the base could not say whether something is new."""
    error = evidence.error or Problem(message=evidence.why_no_base())
    message = f"the base could not say whether {what} are new: {error.message}"
    return Obstacle(evidence.cell.name, message, policy.blocking, log=_end_of(error.log))


def base_not_tested(judgement: Judgement, cell: CellRun, error: Problem) -> Iterator[Obstacle]:
    """Yield a note that the base could not be tested, unless an obstacle says so already.

    The note does not block: where nothing needs excusing, a change may mend a base that cannot run.
    """
    if not any(o.cell == cell.name and error.message in o.message for o in judgement.obstacles):
        message = f"the base could not be tested, so removed tests would go unseen: {error.message}"
        yield Obstacle(cell.name, message, blocks=False)


def _end_of(log: str) -> str:
    return "\n".join(log.splitlines()[-20:])


def from_problem(
    cell: str | None, problem: Problem, rules: list[LogRule], *, blocks: bool = True
) -> Obstacle:
    """Return a problem as an obstacle, with a remedy if a rule recognises its log."""
    if problem.kind == "cancelled":
        return Obstacle(cell, problem.message, blocks, "cancelled")
    error = logs.find_last_error(problem.log)
    if found := logs.recognise(f"{problem.message}\n{problem.log}", rules):
        rule, line = found
        log = error if error and line in error else "" if line == problem.message else line
        return Obstacle(cell, problem.message, blocks, "error", rule.name, rule.remedy, log)
    return Obstacle(cell, problem.message, blocks, log=error or _end_of(problem.log))


def with_advice(obstacle: Obstacle, cell: CellRun) -> Obstacle:
    """Add the packages that a failed collection lacked, if the run itself knows them."""
    advice = "; ".join(cell.header.missing) if cell.header else ""
    if advice and obstacle.log and obstacle.rule in (None, "import error"):
        return replace(obstacle, rule=obstacle.rule or "missing plugin", remedy=advice)
    return obstacle


def _recompiling_subjects(evidence: Evidence) -> set[str]:
    repeated = (call for result in evidence.cell.results.values() for call in repeats_of(result))
    return {call.subject for call in repeated if call.recompiles}


def unanswered_counts(evidence: Evidence, policy: Policy) -> Iterator[Obstacle]:
    """Yield an obstacle for the counts that only the base's result of the same test can judge."""
    growing = {
        subject
        for test, result in evidence.cell.results.items()
        for subject in recompiling_in_test(result)
        if evidence.on_base(test) is None
    }
    if policy.recompiles == "block" and growing:
        yield open_question(evidence, policy, f"the further graphs of {count_functions(growing)}")
    if policy.compile_work == "block" and (names := _subjects_with_unanswered_work(evidence)):
        yield open_question(evidence, policy, f"the compile counts of {count_functions(names)}")


def _subjects_with_unanswered_work(evidence: Evidence) -> set[str]:
    """Return the subjects that are compiled in a test of which the base has no result."""
    return {
        subject
        for test, result in evidence.cell.results.items()
        if result.graphs and result.graphs.work and evidence.on_base(test) is None
        for subject, _, _ in result.graphs.work
    }


def _subjects_with_doubtful_breaks_or_gaps(evidence: Evidence, *, with_breaks: bool) -> set[str]:
    """Return the subjects whose graph breaks or gaps the base has not shown to be old."""
    results = evidence.cell.results
    gaps = uncompared_subjects(results).keys()
    found: set[str] = set()
    for test, result in results.items():
        breaking = {each.subject for each in breaks_of(result)} if with_breaks else set()
        uncompared = gaps & (result.reach or {})
        if evidence.was_asked_by_subject:
            found |= breaking | uncompared
        elif (breaking or uncompared) and evidence.cell.headers:
            before = evidence.on_base(test)
            was_not_run = before is ABSENT or (before and before.status == "skipped")
            if before is None or (was_not_run and not _base_lacks_subjects(evidence)):
                found |= breaking | uncompared
            elif before.reach and not _base_lacks_subjects(evidence):
                found |= uncompared - uncompared_subjects({test: before}).keys()
    return found


def _base_lacks_subjects(evidence: Evidence) -> bool:
    """Return whether the base can only be compared test by test."""
    return not any(run.has_subjects for run in evidence.base_runs_on_this_build)
