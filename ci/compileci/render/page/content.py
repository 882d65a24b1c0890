"""Gather what the page shows, as JSON. Cells, tests, rows and texts are given by their index."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from compileci.common.console import count, printable
from compileci.render import advice, outline, rewrites
from compileci.render.coverage import UNIMPORTED_LABEL, Coverage
from compileci.render.explanation import Explanation
from compileci.render.outline import VerdictSection
from compileci.render.page import entries
from compileci.render.page.gaps import gaps_of, why_results_are_missing
from compileci.render.page.grid import STATES, Grid, Look
from compileci.render.page.plots import plots
from compileci.render.page.rows import OTHER_TESTS
from compileci.render.page.texts import Numbering, TextTable
from compileci.results.cell_run import CellRun, RunFacts
from compileci.results.folding import Run
from compileci.triage.model import CellSummary, Judgement, Verdict


def page_data(judgement: Judgement, run: Run, earlier: Iterable[RunFacts]) -> dict[str, Any]:
    """Return the data that the page's scripts read.

    `marks` is a flat list, with four numbers for each mark: its cell, test, row and look.
    """
    grid, coverage = Grid(judgement, run), Coverage.from_judgement(judgement)
    sections = outline.sections(judgement)
    cells = {cell.name: index for index, cell in enumerate(judgement.cells)}
    tests, rows, texts = Numbering[str](), Numbering[str]({OTHER_TESTS: 0}), TextTable()

    def encode_member(member: entries.EntryMember) -> list[object]:
        details = member.where, member.evidence, member.error, member.traceback
        return [
            cells[member.cell],
            tests[member.test],
            [rows[row] for row in member.rows],
            [rows[name] for name in member.subjects],
            *map(texts.add_by_line, details),
            [
                [texts.add_by_line(caption), texts.add_by_word(line)]
                for caption, line in member.commands
            ],
        ]

    def encode_entry(entry: entries.PageEntry) -> dict[str, Any]:
        members = list(map(encode_member, entry.members))
        told = entry.explanation and _explanation_data(entry.explanation)
        encoded = {"text": printable(entry.text), "members": members, "explanation": told}
        return entry._asdict() | encoded

    def encode_causes(chosen: Iterable[VerdictSection]) -> list[dict[str, Any]]:
        return list(map(encode_entry, entries.cause_entries(judgement, list(chosen), run, grid)))

    marks: list[int] = []
    looks = Numbering[Look]()
    unseen = {cell.name: grid.rows.subjects - cell.reach.keys() for cell in judgement.cells}
    for mark in grid.marks():
        marks += cells[mark.cell], tests[mark.test], rows[mark.row], looks[mark.look]
        unseen[mark.cell].discard(mark.row)
    gaps = [
        [cells[cell.name], rows[gap.subject], gap.state, texts.add_by_line(gap.reason)]
        for cell in judgement.cells
        for gap in gaps_of(cell, run.cells[cell.name], sorted(unseen[cell.name]))
    ]
    counts = [
        [cells[cell.name], rows[name], each.calls, each.compared, each.graphs]
        for cell in judgement.cells
        for name, each in cell.reach.items()
    ]
    causes = encode_causes(each for each in sections if each.verdict not in entries.NEWS)
    news = encode_causes(each for each in sections if each.verdict in entries.NEWS)
    breaks = list(map(encode_entry, entries.graph_break_entries(judgement, run, grid)))
    return {
        "commit": judgement.commit,
        "hasUncommittedEdits": judgement.has_uncommitted_edits,
        "base": judgement.base_commit,
        "states": STATES,
        "cells": [_cell_data(cell, run.cells[cell.name]) for cell in judgement.cells],
        "tests": list(map(printable, tests)),
        "rows": list(map(printable, rows)),
        "hasSubjects": bool(grid.rows.subjects),
        "looks": [look._asdict() for look in looks],
        "marks": marks,
        "gaps": gaps,
        "counts": counts,
        "causes": causes,
        "news": news,
        "breaks": breaks,
        "advice": [*_advice(judgement, sections), *_fixes(judgement)],
        "notices": list(_notices(judgement, coverage)),
        "tableNote": outline.table_note(judgement),
        "plots": list(plots(judgement, run, earlier)),
        **texts.to_json(),
    }


def _explanation_data(told: Explanation) -> dict[str, Any]:
    """Return an explanation for the page. Only its `lines` hold the user's text."""
    advice = [("Likelier cause", told.likelier), ("Usual remedy", told.remedy)]
    return {
        "headline": told.headline(),
        "lines": printable("\n".join(each for line in told.lines for each in line.describe())),
        "advice": [pair for pair in advice if pair[1]],
        "breakId": told.break_id,
        "link": told.link,
    }


def _cell_data(cell: CellSummary, run: CellRun) -> dict[str, Any]:
    build = cell.header.build if cell.header else None
    return {
        "name": cell.name,
        "build": str(build or ""),
        "row": outline.table_row(cell)[1:],
        "lacks": why_results_are_missing(run),
    }


def _advice(judgement: Judgement, sections: list[VerdictSection]) -> Iterator[tuple[str, str]]:
    """Yield a heading and a line for each thing that keeps the run from passing.

    Neither holds any of the user's text.
    """
    for section in sections:
        if section.advice:
            yield section.heading.capitalize(), f"{section.summary}. {section.advice}"
    if any(obstacle.blocks for obstacle in judgement.obstacles):
        yield "What to do", advice.INCOMPLETE


def _fixes(judgement: Judgement) -> Iterator[tuple[str, str]]:
    """Yield a heading and a line for what has got better. Neither holds any of the user's text."""
    if fixed := [each for each in judgement.findings if each.verdict == Verdict.FIXED]:
        tests = count(len({each.nodeid for each in fixed}), "test passes", "tests pass")
        cells = count(len({each.cell for each in fixed}), "cell")
        yield "Fixed", f"{tests} now in {cells}, and failed there before."
    if judgement.rewrites:
        yield "Fewer graph breaks or recompiles", f"{rewrites.summarize(judgement)}."


def _notices(judgement: Judgement, coverage: Coverage) -> Iterator[dict[str, object]]:
    """Yield whatever qualifies the results: fallbacks, what is missing, and changed rules."""
    for asked, ran, reason in outline.fallbacks(judgement):
        yield _notice(
            "Fallback", f"{asked} was not tested. These are the results of {ran}: {reason}."
        )
    for arguments in outline.selections(judgement):
        yield _notice("Narrowed", f"{outline.narrowed_notice(judgement)}: {arguments}")
    if repeated := outline.repeated_cells(judgement):
        yield _notice("Skipped", f"{', '.join(repeated)}: {outline.REPEATED}.")
    words, others = outline.carried_summary(judgement)
    if words:
        yield _notice("Carried", f"{words} {', '.join(others)}".rstrip())
    for reason in outline.why_none_carried(judgement):
        yield _notice("Not carried", f"{outline.NOT_CARRIED} {reason}.")
    for obstacle, cells in outline.obstacles(judgement):
        text = obstacle.message + (f" (in {', '.join(cells)})" if cells else "")
        kind = "Incomplete" if obstacle.blocks else "Not blocking"
        notice = _notice(kind, f"{text}. {obstacle.remedy or ''}".strip(), obstacle.log)
        yield notice | {"cells": cells}
    if modules := coverage.unimported:
        yield _notice("Not blocking", f"There are {UNIMPORTED_LABEL}.", "\n".join(modules))
    for kind, details in judgement.loosened.items():
        yield from (_notice("Rule changed", f"{kind}: {detail}") for detail in details)


def _notice(kind: str, text: str, log: str = "") -> dict[str, object]:
    return {"kind": kind, "text": printable(text), "log": printable(log), "cells": []}
