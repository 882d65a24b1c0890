"""Gather what the page shows, as JSON. Cells, tests, rows and texts are given by their index."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from compileci.common.console import printable
from compileci.render import advice, outline
from compileci.render.coverage import UNIMPORTED_LABEL, Coverage
from compileci.render.outline import VerdictSection
from compileci.render.page import entries
from compileci.render.page.grid import OTHER_TESTS, STATES, Grid
from compileci.render.page.plots import plots
from compileci.render.page.texts import Numbering, TextTable
from compileci.results.cell_run import RunFacts
from compileci.results.folding import Run
from compileci.triage.model import CellSummary, Judgement


def page_data(judgement: Judgement, run: Run, earlier: Iterable[RunFacts]) -> dict[str, Any]:
    """Return the data that the page's scripts read.

    `marks` is a flat list, with four numbers for each mark: its cell, test, row and state.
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
            *map(texts.add_by_line, details),
            [
                [texts.add_by_line(caption), texts.add_by_word(line)]
                for caption, line in member.commands
            ],
        ]

    def encode_entry(entry: entries.PageEntry) -> dict[str, Any]:
        members = list(map(encode_member, entry.members))
        return entry._asdict() | {"text": printable(entry.text), "members": members}

    marks: list[int] = []
    for mark in grid.marks():
        marks += cells[mark.cell], tests[mark.test], rows[mark.row], STATES.index(mark.state)
    gaps = [[cells[cell], rows[name], texts.add_by_line(why)] for cell, name, why in grid.gaps()]
    causes = list(map(encode_entry, entries.cause_entries(judgement, sections, run, grid)))
    breaks = list(map(encode_entry, entries.graph_break_entries(judgement, run)))
    return {
        "commit": judgement.commit,
        "base": judgement.base_commit,
        "states": STATES,
        "cells": list(map(_cell_data, judgement.cells)),
        "tests": list(map(printable, tests)),
        "rows": list(map(printable, rows)),
        "hasSubjects": grid.has_subjects,
        "results": sum(len(cell.results) for cell in run.cells.values()),
        "marks": marks,
        "gaps": gaps,
        "causes": causes,
        "breaks": breaks,
        "advice": list(_advice(judgement, sections)),
        "notices": list(_notices(judgement, coverage)),
        "functions": _function_rows(coverage),
        "tableNote": outline.table_note(judgement),
        "plots": list(plots(judgement, run, earlier)),
        **texts.to_json(),
    }


def _function_rows(coverage: Coverage) -> list[list[str | int]]:
    """Return a row for each subject: its name, why it was not compared, and its counts."""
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


def _cell_data(cell: CellSummary) -> dict[str, Any]:
    build = cell.header.build if cell.header else None
    return {"name": cell.name, "build": str(build or ""), "row": outline.table_row(cell)[1:]}


def _advice(judgement: Judgement, sections: list[VerdictSection]) -> Iterator[tuple[str, str]]:
    """Yield a heading and a line for each thing that keeps the run from passing.

    Neither holds any of the user's text.
    """
    for section in sections:
        if section.advice:
            yield section.heading.capitalize(), f"{section.summary}. {section.advice}"
    if any(obstacle.blocks for obstacle in judgement.obstacles):
        yield "What to do", advice.INCOMPLETE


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
