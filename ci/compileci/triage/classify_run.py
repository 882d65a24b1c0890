"""Judge a whole run."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable

from compileci.causes.known import KnownFailure, KnownIndex
from compileci.common.console import count
from compileci.common.yamlfile import keep_valid
from compileci.matrix.schema import LogRule
from compileci.results.cell_run import CellRun
from compileci.results.diffs import gravest_by_function
from compileci.results.folding import Run
from compileci.results.header import Policy
from compileci.results.history import TRUNK_EVENTS
from compileci.results.plan import Plan
from compileci.results.subjects import costs_of
from compileci.triage import obstacles
from compileci.triage.classify_test import CellJudge
from compileci.triage.earlier_runs import carry_over_unsettled
from compileci.triage.evidence import Evidence, TrunkRuns
from compileci.triage.graph_changes import graph_changes
from compileci.triage.model import CellSummary, Finding, Judgement, Obstacle
from compileci.triage.rule_changes import rule_changes
from compileci.triage.standing_breaks import list_standing_breaks


def judge(
    head: Run,
    base: Run | None = None,
    *,
    plan: Plan | None = None,
    trunk_runs: TrunkRuns | None = None,
    trunk: bool = False,
    pending: bool = False,
    log_rules: Iterable[LogRule] = (),
) -> Judgement:
    """Return the verdicts on a run, against its base and trunk's history.

    With `pending`, shards that have sent nothing are taken to be still running.
    """
    headers = [header for cell in head.cells.values() for header in cell.headers]
    events = {plan.event} if plan else {header.event for header in headers}
    commits = [header.commit for header in sorted(headers, key=lambda h: h.started, reverse=True)]
    judgement = Judgement(
        trunk=trunk or not events.isdisjoint(TRUNK_EVENTS),
        whole=all(cell.whole for cell in head.cells.values()),
        commit=next(iter(commits), plan.commit if plan else None),
        base_commit=_base_commit(head, base, plan),
    )
    rewrites = gravest_by_function(each for header in headers for each in header.rewrites).values()
    judgement.rewrites = sorted(rewrites, key=lambda each: (each.eager != "differs", each.function))
    rules = [*log_rules, *keep_valid(LogRule, headers[0].policy.log_rules if headers else [])]
    judgement.obstacles += [
        obstacles.from_problem(None, problem, rules) for problem in head.problems
    ]
    for cell in head.cells.values():
        stored = base.cells.get(cell.name) if base else None
        evidence = Evidence(cell, stored, judgement.base_commit, trunk_runs, judgement.trunk)
        if judgement.trunk and not evidence.base_commit and evidence.history:
            previous = evidence.history[0].header
            evidence.base_commit = previous.commit if previous else None
        has_base = not judgement.trunk and bool(base or judgement.base_commit)
        of_the_base = Run({cell.name: stored}) if stored else None
        again = functools.partial(
            judge, base=of_the_base, trunk_runs=trunk_runs, trunk=judgement.trunk
        )
        left = carry_over_unsettled(cell, head.earlier, again)
        judgement.obstacles += left.obstacles
        _judge_cell(judgement, evidence, rules, left.findings, has_base=has_base, pending=pending)
    judgement.graph_breaks = list_standing_breaks(head.cells.values())
    if base:
        _compare_cells(judgement, head, base, plan)
    if head.problems or not all(cell.complete for cell in head.cells.values()):
        judgement.obstacles += [
            obstacles.from_problem(None, log, rules, blocks=False) for log in head.stray_logs
        ]
        # Unstable cells block nothing, but a run in which nothing at all was tested is not green.
        tested = any(cell.passed or cell.failed for cell in judgement.cells)
        if not tested and judgement.conclusion == "success":
            judgement.obstacles.append(Obstacle(None, "no test was executed in any cell"))
    return judgement


def _base_commit(head: Run, base: Run | None, plan: Plan | None) -> str | None:
    asked = (h.base.commit for cell in head.cells.values() for h in cell.headers if h.base)
    stored = (h.commit for cell in (base.cells.values() if base else ()) for h in cell.headers)
    return next(filter(None, [*asked, plan.base if plan else None, *stored]), None)


def _judge_cell(
    judgement: Judgement,
    evidence: Evidence,
    rules: list[LogRule],
    earlier: list[Finding],
    *,
    has_base: bool,
    pending: bool,
) -> None:
    """Add one cell's findings, summary, obstacles and loosened rules to the judgement."""
    cell = evidence.cell
    # A change cannot loosen the rules that judge it: they are the base's, or else the strictest.
    policy = (evidence.policy or Policy()) if has_base else cell.policy
    cell_judge = CellJudge.with_recorded_entries(evidence, policy, has_base=has_base)
    findings = [*earlier, *cell_judge.findings()]
    judgement.findings += findings
    judgement.cells.append(_summarize_cell(evidence, findings))
    if has_base and cell_judge.unanswered:
        what = f"the uncompared calls of {count(len(cell_judge.unanswered), 'test')}"
        judgement.obstacles.append(obstacles.open_question(evidence, policy, what))
    judgement.graph_changes += graph_changes(evidence, cell_judge.baseline)
    judgement.unused_known += [
        (cell.name, e.cause[0]) for e in _find_unused(cell_judge.known, cell)
    ]
    judgement.obstacles += [
        obstacles.with_advice(
            obstacles.from_problem(cell.name, problem, rules, blocks=policy.blocking), cell
        )
        for problem in cell.problems
    ]
    if judgement.trunk and cell.header and (fallback := cell.header.fallback):
        message = f"{fallback.cell} was not tested, since {fallback.reason}"
        judgement.obstacles.append(Obstacle(cell.name, message, policy.blocking))
    if shards := cell.missing_shards:
        kind, what = ("pending", "still running") if pending else ("missing", "no report")
        message = f"{what}: shard {', '.join(shards)}"
        judgement.obstacles.append(Obstacle(cell.name, message, policy.blocking, kind))
    if has_base and evidence.policy and cell.header:
        for kind, detail in rule_changes(cell.name, evidence.policy, cell.policy):
            _flag_loosening(judgement, kind, detail)
    if cell_judge.baseline.subjects:
        for name in cell_judge.baseline.subjects.no_longer_called():
            _flag_loosening(judgement, "function no longer called", name)
        for name in cell_judge.baseline.subjects.no_longer_repeated():
            _flag_loosening(judgement, "function no longer checked for recompiles", name)
    elif (has_base or evidence.was_asked_by_subject) and cell.has_all_results:
        judgement.obstacles += obstacles.unanswered_subjects(evidence, policy)
    if has_base:
        judgement.obstacles += obstacles.unanswered_counts(evidence, policy)
    if has_base and (error := evidence.error) and evidence.base_tests is None:
        judgement.obstacles += obstacles.base_not_tested(judgement, cell, error)


def _flag_loosening(judgement: Judgement, kind: str, detail: str) -> None:
    if detail not in judgement.loosened.setdefault(kind, []):
        judgement.loosened[kind].append(detail)


def _summarize_cell(evidence: Evidence, findings: list[Finding]) -> CellSummary:
    """Return a cell's row, with counts that follow the findings and so agree with the title."""
    cell = evidence.cell
    statuses = {test: result.status for test, result in cell.results.items()}
    for finding in findings:
        if finding.is_a_failure:
            statuses[finding.nodeid] = "failed"
        elif finding.is_a_missing_result:
            statuses[finding.nodeid] = "not_run"
    counts = Counter(statuses.values())
    predictions = [h.predicted_seconds for h in cell.headers if h.predicted_seconds is not None]
    return CellSummary(
        cell.name,
        sorted(cell.headers, key=lambda header: header.plan is None),
        counts["passed"] + counts["left_out"],
        counts["failed"],
        counts["skipped"],
        counts["not_run"],
        evidence.failing_on_base,
        max((report.seconds for report in cell.reports), default=0.0),
        max(predictions, default=None),
        cell.reach if cell.whole else {},
        cell.is_repeated,
        costs_of(cell.results) if cell.whole else {},
        cell.carried,
        evidence.all_renames,
        sum(counts.left_out for counts in cell.reach.values()),
        cell.places,
    )


def _find_unused(entries: KnownIndex, cell: CellRun) -> list[KnownFailure]:
    """Return the entries whose tests have all passed, as far as they have run."""
    statuses = defaultdict(set)
    for test, result in cell.results.items() if any(entries) else ():
        for entry in entries.naming(test):
            statuses[id(entry)].add(result.status)
    passed = (entry for entry in entries if statuses[id(entry)] - {"skipped"} == {"passed"})
    return [entry for entry in passed if not entry.is_about_passing_tests]


def _compare_cells(judgement: Judgement, head: Run, base: Run, plan: Plan | None) -> None:
    """Note the cells that only the base has, and the base's own problems.

    Without a plan, such a cell may have died before it wrote anything.
    """
    matrix = next((cell.policy.cells for cell in head.cells.values() if cell.header), None)
    for name in sorted(base.cells.keys() - head.cells.keys()):
        if matrix is not None and name not in matrix:
            _flag_loosening(judgement, "cell dropped", name)
        elif plan is None:
            message = "the base ran this cell, and this run has no report of it (nor a --plan)"
            judgement.obstacles.append(Obstacle(name, message, kind="missing"))
    # A base that is simply not there excuses nothing, so it need not block a run that passes.
    judgement.obstacles += [
        Obstacle(None, f"base: {p.message}", not base.absent) for p in base.problems
    ]
