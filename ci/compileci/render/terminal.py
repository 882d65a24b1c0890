"""Render the summary that a session ends with, which says what the comment says."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from compileci.common.console import count, inert
from compileci.render import advice, commands, diff, outline, rewrites
from compileci.render.coverage import COLUMNS, UNIMPORTED_LABEL, Coverage
from compileci.render.excerpts import excerpt
from compileci.render.groups import FindingGroup
from compileci.render.markup import shorten
from compileci.render.outline import VerdictSection
from compileci.render.recompiles import NOT_MEASURED, WHY_NOT, Recompiles
from compileci.triage.model import Judgement

_MAX_LISTED = 5
_MAX_FUNCTIONS = 20
_EXCERPT_LINES = 8
#: In a brief summary, a section has this many full entries.
_BRIEF_ENTRIES = 5
#: After its full entries, a section has this many causes of one line each.
_BRIEF_LINES = 10


def summary(judgement: Judgement, reports: str | None = None) -> str:
    """Render a judgement as plain text. The answer comes last, where a terminal leaves the reader.

    `reports` is the folder that a run has just written. If it is given, the summary is brief, and
    says what to do next.
    """
    sections, coverage = outline.sections(judgement), Coverage.from_judgement(judgement)
    is_brief = reports is not None
    steps = [*advice.next_steps(judgement, coverage, reports)] if reports else []
    repeated, places = outline.repeated_cells(judgement), outline.not_reached(judgement)
    carried, others = outline.carried_summary(judgement)
    parts = [
        *(_section(judgement, s, is_brief=is_brief) for s in sections if not s.urgent),
        _coverage(coverage, _MAX_FUNCTIONS if is_brief else len(coverage.counts)),
        _recompiles(Recompiles.from_judgement(judgement), is_brief=is_brief),
        _news(judgement, _BRIEF_LINES if is_brief else None),
        _rewrites(judgement),
        *(_section(judgement, s, is_brief=is_brief) for s in sections if s.urgent),
        _obstacles(judgement),
        _table(judgement),
        [
            f"NARROWED: {outline.narrowed_notice(judgement)}: {words}"
            for words in outline.selections(judgement)
        ],
        [f"NOT REACHED by any call, though changed: {', '.join(_abridge(places))}"]
        if places
        else [],
        [f"SKIPPED: {', '.join(_abridge(repeated))}: {outline.REPEATED}"] if repeated else [],
        [
            *([f"CARRIED: {carried} {', '.join(others)}".rstrip()] if carried else []),
            *(
                f"NOT CARRIED: {outline.NOT_CARRIED} {why}"
                for why in _abridge(outline.why_none_carried(judgement))
            ),
        ],
        [
            f"FALLBACK: {asked} was NOT tested. These are the results of {ran}: {reason}."
            for asked, ran, reason in outline.fallbacks(judgement)
        ],
        ["NEXT", *(f"  {step}" for step in steps)] if steps else [],
        [outline.title(judgement)],
    ]
    return inert("\n\n".join(filter(None, map("\n".join, parts)))) + "\n"


def columns(rows: Sequence[Sequence[str]], left: int) -> str:
    """Return rows as an aligned table: the first `left` columns to the left, the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            value.ljust(width) if index < left else value.rjust(width)
            for index, (value, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def _section(judgement: Judgement, section: VerdictSection, *, is_brief: bool) -> Iterator[str]:
    yield f"{section.heading} - {section.summary}"
    if section.advice:
        yield f"  {section.advice}"
    full = _BRIEF_ENTRIES if is_brief else len(section.groups)
    for group in section.groups[:full]:
        yield from _entry(judgement, group, urgent=section.urgent)
    for group in section.groups[full : full + _BRIEF_LINES]:
        where = f" in {group.subjects[0]}" if group.subjects else ""
        where += f" at {group.places[0]}" if group.places else ""
        yield f"  {shorten(group.first.cause or '', 160)}{where} ({count(group.size, 'test')})"
    if (rest := len(section.groups) - full - _BRIEF_LINES) > 0:
        yield f"  and {count(rest, 'more cause')}"


def _entry(judgement: Judgement, group: FindingGroup, *, urgent: bool) -> Iterator[str]:
    first = group.first
    header = outline.header_of(judgement, first)
    label = f" [{outline.EAGER_LABEL}]" if first.eager else ""
    yield f"  {first.cause or first.evidence}{label}"
    if group.subjects:
        yield f"    function: {', '.join(_abridge(group.subjects))}"
    yield from (f"    at: {place}" for place in _abridge(group.places))
    yield from (f"    {test}" for test in _abridge(group.tests))
    yield f"    in: {', '.join(_abridge(group.cells))}"
    yield from (f"    also as: {cause}" for cause in _abridge(group.other_causes))
    if first.cause:
        yield f"    evidence: {' '.join(filter(None, [*first.evidence.split(), first.link]))}"
    if urgent:
        lines = excerpt(first.excerpt).splitlines()[:_EXCERPT_LINES]
        yield from (f"    | {shorten(line, 300)}" for line in lines)
        yield f"    rerun: {commands.rerun(header, first)}"
        if here := commands.rerun_here(header, first):
            yield f"    or in the same environment: {here}"
    if bisect := commands.bisect(header, first):
        yield f"    bisect: {bisect}"


def _table(judgement: Judgement) -> Iterator[str]:
    yield columns([outline.TABLE_COLUMNS, *map(outline.table_row, judgement.cells)], 2)
    if note := outline.table_note(judgement):
        yield note


def _obstacles(judgement: Judgement) -> Iterator[str]:
    if found := outline.obstacles(judgement):
        yield f"INCOMPLETE - {count(len(found), 'problem')}"
    if any(obstacle.blocks for obstacle, _ in found):
        yield f"  {advice.INCOMPLETE}"
    for obstacle, cells in found:
        yield f"  {obstacle.message}{'' if obstacle.blocks else ' (does not block)'}"
        if cells:
            yield f"    in: {', '.join(_abridge(cells))}"
        if obstacle.rule:
            yield f"    {obstacle.rule}: {obstacle.remedy}"
        if obstacle.log:
            yield textwrap.indent(obstacle.log, "    | ")


def _coverage(coverage: Coverage, limit: int) -> Iterator[str]:
    if coverage.counts:
        yield f"FUNCTIONS - {coverage.summary}"
    if 0 < len(coverage.table_rows) <= _MAX_FUNCTIONS:
        yield textwrap.indent(columns([COLUMNS, *coverage.table_rows], 1), "  ")
    for gap in coverage.gaps:
        where = f" in {', '.join(_abridge(list(gap.cells)))}" if gap.cells else ""
        yield f"  {gap.reason}{where}: {', '.join(_abridge(gap.subjects, limit))}"
    if coverage.unimported:
        yield f"  {UNIMPORTED_LABEL}: {', '.join(_abridge(coverage.unimported, limit))}"


def _recompiles(found: Recompiles, *, is_brief: bool) -> Iterator[str]:
    if found.summary:
        yield f"RECOMPILES - {found.summary}"
    if names := found.recompiling:
        shown = _abridge(names, _MAX_FUNCTIONS if is_brief else len(names))
        yield f"  compile again: {', '.join(shown)}"
    if found.unmeasured and not is_brief:
        yield f"  {NOT_MEASURED}, as {WHY_NOT}: {', '.join(found.unmeasured)}"


def _rewrites(judgement: Judgement) -> Iterator[str]:
    if judgement.rewrites:
        yield f"{rewrites.HEADING} - {rewrites.summarize(judgement)}"
    for each in judgement.rewrites:
        yield f"  {each.function}: {rewrites.describe(each)}"
        for drift in each.differences[:1]:
            yield from (f"    {line}" for line in diff.describe_drift(each.function, drift))
    if rewrites.count_differing(judgement):
        yield f"  {rewrites.ADVICE} {rewrites.command(judgement)}"


def _news(judgement: Judgement, limit: int | None) -> Iterator[str]:
    """Yield the changes to the rules and to graphs, and the known failures that were not seen."""
    lists = {
        "CHANGES TO THE RULES": [
            f"{kind}: {detail}"
            for kind, details in judgement.loosened.items()
            for detail in details
        ],
        "GRAPHS": [
            f"{function}: {text} in {', '.join(_abridge(cells))}"
            for function, text, cells in outline.graph_changes(judgement)
        ],
        "KNOWN, BUT NOT SEEN": [f"{cause} in {cell}" for cell, cause in judgement.unused_known],
    }
    for heading, lines in lists.items():
        shown = _abridge(lines, limit or len(lines))
        yield from [heading, *(f"  {line}" for line in shown)] if lines else []
    if judgement.unused_known:
        yield f"  {advice.NOT_SEEN}"


def _abridge(texts: list[str], limit: int = _MAX_LISTED) -> list[str]:
    """Return the first `limit` texts, and then one that says how many more there are."""
    return [*texts[:limit], f"and {len(texts) - limit:,} more"] if len(texts) > limit else texts
