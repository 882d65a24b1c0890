"""What the page shows, as JSON. Texts are stored once, and results refer to them by index."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from packaging.version import Version

from compileci.causes.cause import GRAPH_BREAK, of_graph_break
from compileci.common.console import printable
from compileci.render import commands, outline
from compileci.render.coverage import UNIMPORTABLE_LABEL, Coverage
from compileci.render.excerpts import excerpt
from compileci.render.groups import Group
from compileci.render.outline import Section
from compileci.results.folding import Run
from compileci.results.outcomes import Result
from compileci.results.subjects import breaks_of
from compileci.triage.model import CellSummary, Finding, Judgement, Verdict
from compileci.triage.trend import Trend

#: What a result can be, worst first. parts.js has a sign and words for each.
STATES = ("blocks", "missing", "excused", "breaks", "passed", "skipped")
#: Failures of one cause that get a traceback and a command of their own, and of all causes.
_DETAILED = (20, 3000)
_NEWS = (Verdict.FIXED, Verdict.REMOVED, Verdict.NEWLY_SKIPPED)


class _Indexes(dict[Hashable, int]):
    def __missing__(self, key: Hashable) -> int:
        self[key] = len(self)
        return self[key]


def content(judgement: Judgement, run: Run, trends: list[Trend]) -> dict[str, Any]:
    """`results` holds three numbers for each: its cell, its test and its state."""
    tests, cells = _Indexes(), {cell.name: index for index, cell in enumerate(judgement.cells)}
    # A test can have two findings. The one that blocks comes last.
    ranked = sorted(judgement.findings, key=lambda finding: judgement.blocks(finding.verdict))
    verdicts = {(f.cell, f.nodeid): f.verdict for f in ranked if f.verdict not in _NEWS}
    coverage = Coverage.of(judgement)
    results: list[int] = []
    breaks: dict[str, list[int]] = defaultdict(list)
    for name, index in cells.items():
        for test, result in run.cells[name].results.items():
            state = _state(judgement, result, verdicts.get((name, test)))
            results += (index, tests[test], STATES.index(state))
            for reason in dict.fromkeys(found.reason for found in breaks_of(result)):
                breaks[reason] += (index, tests[test])
    causes = _causes(judgement, run, cells, tests)
    subjects = _Indexes()
    return {
        "commit": judgement.commit,
        "base": judgement.base_commit,
        "states": STATES,
        "cells": list(map(_cell, judgement.cells)),
        "tests": [printable(str(test)) for test in tests],
        "subjectOf": [subjects[subject] for subject in _subjects(run, list(map(str, tests)))],
        "subjects": list(subjects),
        "results": results,
        "causes": causes,
        "breaks": _by_reason(breaks),
        "notices": _notices(judgement, coverage),
        "functions": _functions(coverage),
        "trends": list(map(_trend, trends)),
    }


def _state(judgement: Judgement, result: Result, verdict: Verdict | None) -> str:
    if result.status == "not_run":
        return "missing"
    if verdict:
        return "blocks" if judgement.blocks(verdict) else "excused"
    if result.status == "skipped":
        return "skipped"
    return "breaks" if result.graphs and result.graphs.breaks else "passed"


def _subjects(run: Run, tests: list[str]) -> list[str]:
    """The function that each test checks. One that never got that far is known by its id."""
    checked = {
        test: result.graphs.function
        for cell in run.cells.values()
        for test, result in cell.results.items()
        if result.graphs
    }
    functions = set(checked.values())

    def guess(test: str) -> str:
        name, _, parameters = (test.partition("::")[2] or test).partition("[")
        first = re.split(r"[-\]]", parameters)[0]
        return next((f for f in (first, first.rpartition(".")[0]) if f in functions), name)

    return [printable(checked.get(test) or guess(test)) for test in tests]


def _functions(coverage: Coverage) -> list[list[str | int]]:
    """Each with why it was not compared, and its counts."""
    reasons: dict[str, list[str]] = defaultdict(list)
    for gap in coverage.gaps:
        for name in gap.subjects:
            reasons[name].append(
                f"{gap.reason} in {', '.join(gap.cells)}" if gap.cells else gap.reason
            )
    return [
        [printable(name), printable("; ".join(reasons[name])), *counts[:3]]
        for name, counts in coverage.counts.items()
    ]


def _cell(cell: CellSummary) -> dict[str, Any]:
    build = cell.header.build if cell.header else None
    return {"name": cell.name, "build": str(build or ""), "row": outline.table_row(cell)[1:]}


def _causes(judgement: Judgement, run: Run, cells: dict[str, int], tests: _Indexes) -> list[Any]:
    found, room = [], _DETAILED[1]
    for section in sorted(outline.sections(judgement), key=lambda section: not section.urgent):
        for group in section.groups:
            members = group.findings
            detailed = members[: max(1, min(_DETAILED[0], room))]
            room -= len(detailed)
            found.append(
                _cause(section, group)
                | {
                    "members": [n for f in members for n in (cells[f.cell], tests[f.nodeid])],
                    "details": [_detail(judgement, run, finding) for finding in detailed],
                }
            )
    return found


def _cause(section: Section, group: Group) -> dict[str, Any]:
    first = group.first
    return {
        "where": printable(
            " at ".join(filter(None, [", ".join(group.subjects), *group.places[:1]]))
        ),
        "verdict": section.verdict.value.replace("_", " "),
        "blocks": section.urgent,
        "text": printable(first.cause or first.evidence),
        "evidence": printable(first.evidence),
        "eager": first.eager,
        "link": first.link,
    }


def _detail(judgement: Judgement, run: Run, finding: Finding) -> dict[str, Any]:
    header, result = (
        outline.header_of(judgement, finding),
        run.cells[finding.cell].results.get(finding.nodeid),
    )
    failures = result.failures if result else ()
    lines = [commands.rerun(header, finding), commands.bisect(header, finding)]
    return {
        "error": printable(excerpt(finding.excerpt)[:2000]),
        "traceback": printable(failures[0].text[-6000:]) if failures else "",
        "commands": [printable(command) for command in lines if command],
    }


def _by_reason(breaks: dict[str, list[int]]) -> list[dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for reason, members in breaks.items():
        text = printable(of_graph_break(reason).text.removeprefix(GRAPH_BREAK))
        entry = found.setdefault(text, {"text": text, "reason": printable(reason), "members": []})
        entry["members"] += members
    return sorted(found.values(), key=lambda entry: -len(entry["members"]))


def _notices(judgement: Judgement, coverage: Coverage) -> list[dict[str, str]]:
    """Whatever qualifies the results: fallbacks, what is missing, and changes to the rules."""
    found = [
        ("Fallback", f"{asked} was not tested. These are the results of {ran}: {reason}.", "")
        for asked, ran, reason in outline.fallbacks(judgement)
    ]
    for obstacle, cells in outline.obstacles(judgement):
        text = obstacle.message + (f" (in {', '.join(cells)})" if cells else "")
        kind = "Incomplete" if obstacle.blocks else "Not blocking"
        found.append((kind, f"{text}. {obstacle.remedy or ''}".strip(), obstacle.log))
    for module, error in coverage.unimportable.items():
        found.append(("Not blocking", f"{module} {UNIMPORTABLE_LABEL}.", error))
    for kind, details in judgement.loosened.items():
        found += [("Rule changed", f"{kind}: {detail}", "") for detail in details]
    return [
        {"kind": kind, "text": printable(text), "log": printable(log)} for kind, text, log in found
    ]


def _trend(trend: Trend) -> dict[str, Any]:
    """In order of version, which is not that of time when an old release was tried later."""
    order = sorted(range(len(trend.builds)), key=lambda i: Version(trend.builds[i].torch))
    rows = {
        cell: [
            count and [count.failing, count.complete] for count in map(counts.__getitem__, order)
        ]
        for cell, counts in trend.rows.items()
    }
    return {"builds": [trend.builds[i].torch.partition("+")[0] for i in order], "rows": rows}
