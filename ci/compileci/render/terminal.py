"""The summary that a session ends with. It says what the comment says."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from compileci.common.console import count, inert
from compileci.render import commands, outline
from compileci.render.excerpts import excerpt
from compileci.render.markup import shorten
from compileci.render.outline import Section
from compileci.triage.model import Judgement

_LISTED = 5
_FUNCTIONS = 20
_EXCERPT_LINES = 8


def summary(judgement: Judgement) -> str:
    """Plain text. The answer comes last, where a terminal leaves the reader."""
    sections = outline.sections(judgement)
    parts = [
        *(_section(judgement, section) for section in sections if not section.urgent),
        _reach(judgement),
        _news(judgement),
        *(_section(judgement, section) for section in sections if section.urgent),
        _obstacles(judgement),
        [columns([outline.TABLE_COLUMNS, *map(outline.table_row, judgement.cells)], 2)],
        [
            f"FALLBACK: {asked} was NOT tested. These are the results of {ran}: {reason}."
            for asked, ran, reason in outline.fallbacks(judgement)
        ],
        [outline.title(judgement)],
    ]
    return inert("\n\n".join(filter(None, map("\n".join, parts)))) + "\n"


def columns(rows: Sequence[Sequence[str]], left: int) -> str:
    """An aligned table. The first `left` columns are aligned left, the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            value.ljust(width) if index < left else value.rjust(width)
            for index, (value, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def _section(judgement: Judgement, section: Section) -> Iterator[str]:
    yield f"{section.heading} - {section.summary}"
    for group in section.groups:
        first = group.first
        header = outline.header_of(judgement, first)
        label = f" [{outline.EAGER_LABEL}]" if first.eager else ""
        yield f"  {first.cause or first.evidence}{label}"
        yield from (f"    {test}" for test in _some(group.tests))
        yield f"    in: {', '.join(_some(group.cells))}"
        if first.cause:
            yield f"    evidence: {' '.join(filter(None, [*first.evidence.split(), first.link]))}"
        if section.urgent:
            lines = excerpt(first.excerpt).splitlines()[:_EXCERPT_LINES]
            yield from (f"    | {shorten(line, 200)}" for line in lines)
            yield f"    rerun: {commands.rerun(header, first)}"
            if here := commands.rerun_here(header, first):
                yield f"    or in the same environment: {here}"
        if bisect := commands.bisect(header, first):
            yield f"    bisect: {bisect}"


def _obstacles(judgement: Judgement) -> Iterator[str]:
    if found := outline.obstacles(judgement):
        yield f"INCOMPLETE - {count(len(found), 'problem')}"
    for obstacle, cells in found:
        yield f"  {obstacle.message}{'' if obstacle.blocks else ' (does not block)'}"
        if cells:
            yield f"    in: {', '.join(_some(cells))}"
        if obstacle.rule:
            yield f"    {obstacle.rule}: {obstacle.remedy}"
        elif obstacle.log:
            yield "    not recognised; the log ends:"
        if obstacle.log:
            yield textwrap.indent(obstacle.log, "    | ")


def _reach(judgement: Judgement) -> Iterator[str]:
    if found := outline.reach(judgement):
        line, gaps = outline.reach_summary(found)
        yield f"FUNCTIONS - {line}"
        rows = [(name, *map(str, counts[:3])) for name, counts in found.items() if counts.calls]
        if 0 < len(rows) <= _FUNCTIONS:
            yield textwrap.indent(columns([outline.REACH_COLUMNS, *rows], 1), "  ")
        yield from (
            f"  {why}: {', '.join(_some(names, _FUNCTIONS))}" for why, names in gaps.items()
        )
    modules = outline.unimportable(judgement).items()
    lines = [f"  {module} {outline.UNIMPORTABLE_LABEL}: {error}" for module, error in modules]
    yield from _some(lines, _FUNCTIONS)


def _news(judgement: Judgement) -> Iterator[str]:
    lists = {
        "CHANGES TO THE RULES": [
            f"{kind}: {detail}"
            for kind, details in judgement.loosened.items()
            for detail in details
        ],
        "GRAPHS": [
            f"{function}: {text} in {', '.join(_some(cells))}"
            for function, text, cells in outline.graph_changes(judgement)
        ],
        "KNOWN, BUT NOT SEEN": [f"{cause} in {cell}" for cell, cause in judgement.unused_known],
    }
    for heading, lines in lists.items():
        yield from [heading, *(f"  {line}" for line in lines)] if lines else []


def _some(texts: list[str], most: int = _LISTED) -> list[str]:
    return [*texts[:most], f"and {len(texts) - most:,} more"] if len(texts) > most else texts
