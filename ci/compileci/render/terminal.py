"""Render the summary that a session ends with, which says what the comment says."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence, Set

from compileci.causes.plain_words import readable
from compileci.common.console import count, inert
from compileci.render import advice, commands, diff, explanation, outline, rewrites
from compileci.render.coverage import COLUMNS, MAX_NAMES, UNIMPORTED_LABEL, Coverage
from compileci.render.excerpts import excerpt
from compileci.render.explanation import Explanation
from compileci.render.groups import FindingGroup
from compileci.render.markup import shorten
from compileci.render.outline import VerdictSection
from compileci.render.recompiles import NOT_MEASURED, WHY_NOT, Recompiles
from compileci.triage.model import Judgement

_MAX_LISTED = 5
_WIDTH = 96
_EXCERPT_LINES = 10
#: In a brief summary, a section with many faults has this many full entries.
_BRIEF_ENTRIES = 3
#: After its full entries, a section has this many causes of one line each.
_BRIEF_LINES = 10


def summary(judgement: Judgement, reports: str | None = None) -> str:
    """Render a judgement as plain text.

    What blocks comes first, and the answer last, where a terminal leaves the reader.

    `reports` is the folder that a run has just written. If it is given, the summary is brief, and
    says what to do next. That of a change then lists only the subjects that it touches.
    """
    sections, coverage = outline.sections(judgement), Coverage.from_judgement(judgement)
    is_brief = reports is not None
    touched = judgement.touched if is_brief else None
    steps = [*advice.next_steps(judgement, coverage, reports)] if reports else []
    repeated, places = outline.repeated_cells(judgement), outline.not_reached(judgement)
    carried, others = outline.carried_summary(judgement)
    parts = [
        *(_section(judgement, s, is_brief=is_brief) for s in sections if s.urgent),
        _obstacles(judgement),
        _rewrites(judgement),
        *(_section(judgement, s, is_brief=is_brief) for s in sections if not s.urgent),
        _news(judgement, _BRIEF_LINES if is_brief else None),
        _breaks(judgement, touched, _BRIEF_LINES if is_brief else None),
        _coverage(coverage, touched, is_brief=is_brief),
        _recompiles(Recompiles.from_judgement(judgement).only_of(touched), is_brief=is_brief),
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
    groups = outline.without_the_untouched(judgement, section) if is_brief else section.groups
    full = _BRIEF_ENTRIES if is_brief and len(groups) > _BRIEF_ENTRIES + 2 else len(groups)
    for group in groups[:full]:
        yield from _entry(judgement, group, urgent=section.urgent)
    for group in groups[full : full + _BRIEF_LINES]:
        where = f" in {group.subjects[0]}" if group.subjects else ""
        where += f" at {group.places[0]}" if group.places else ""
        cause = shorten(readable(group.first.cause or ""), 160)
        yield f"  {cause}{where} ({count(group.size, 'test')})"
    if (rest := len(groups) - full - _BRIEF_LINES) > 0:
        yield f"  and {count(rest, 'more cause')}"


def _entry(judgement: Judgement, group: FindingGroup, *, urgent: bool) -> Iterator[str]:
    first = group.first
    header = outline.header_of(judgement, first)
    if urgent and first.cause:
        yield from _explain(judgement, group)
    else:
        label = f" [{outline.EAGER_LABEL}]" if first.eager else ""
        yield f"  {readable(first.cause or first.evidence)}{label}"
        yield from [f"    function: {', '.join(_abridge(group.subjects))}"] * bool(group.subjects)
        yield from (f"    at: {place}" for place in _abridge(group.places))
    yield from (f"    {test}" for test in _abridge(group.tests))
    yield f"    in: {', '.join(_abridge(group.cells))}"
    yield from (f"    also as: {cause}" for cause in _abridge(group.other_causes))
    if first.cause:
        words = [*readable(first.evidence).split(), first.link]
        yield f"    evidence: {' '.join(filter(None, words))}"
    if urgent:
        yield f"    rerun: {commands.rerun(header, first)}"
        if here := commands.rerun_here(header, first):
            yield f"    or in the same environment: {here}"
    if bisect := commands.bisect(header, first):
        yield f"    bisect: {bisect}"


def _explain(judgement: Judgement, group: FindingGroup) -> Iterator[str]:
    """Yield what has happened in a fault that blocks, where, and what to do."""
    told, first = explanation.explain(judgement, group), group.first
    yield f"\n  {told.headline(', '.join(_abridge(group.subjects)))}"
    yield from (f"    {each}" for line in told.lines for each in line.describe())
    yield from (f"    also at: {place}" for place in _abridge(group.places[1:], 3))
    lines = excerpt(first.excerpt).splitlines()[:_EXCERPT_LINES]
    yield from (f"    | {shorten(line, 300)}" for line in lines)
    yield from (f"    {line}" for line in describe_advice(told))
    yield f"    cause: {readable(first.cause or '')}"


def describe_advice(told: Explanation) -> Iterator[str]:
    """Yield whose a fault probably is, its remedy and its page, as far as they are known."""
    page = told.link and f"{told.break_id}, {told.link}"
    for label, text in [("likelier cause", told.likelier), ("usual remedy", told.remedy)]:
        yield from textwrap.wrap(text and f"{label}: {text}", _WIDTH, subsequent_indent="  ")
    yield from [f"dynamo's id: {page}"] * bool(page)


def _breaks(judgement: Judgement, touched: Set[str] | None, limit: int | None) -> Iterator[str]:
    if not (breaks := outline.standing_breaks(judgement, touched)):
        return
    yield f"GRAPH BREAKS - {outline.summarize_breaks(breaks, touched)}"
    yield f"  {advice.BREAKS}"
    for each in breaks[:limit]:
        told = explanation.explain_break(judgement, each.cause)
        yield f"  {each.cause.place or 'at an unknown place'}: {told.meaning}"
        yield from (f"      {line.text}" for line in told.lines if line.text)
        yield f"    in: {', '.join(_abridge(each.subjects, 3))} ({count(len(each.tests), 'test')})"
    if rest := len(breaks) - len(breaks[:limit]):
        yield f"  and {count(rest, 'more place')}"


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


def _coverage(whole: Coverage, touched: Set[str] | None, *, is_brief: bool) -> Iterator[str]:
    coverage = whole.only_of(touched)
    if coverage.counts:
        yield f"FUNCTIONS - {whole.summary}"
    if touched is None and 0 < len(coverage.table_rows) <= MAX_NAMES:
        yield textwrap.indent(columns([COLUMNS, *coverage.table_rows], 1), "  ")
    for gap in coverage.gaps:
        label = gap.reason + (f" in {', '.join(_abridge(list(gap.cells)))}" if gap.cells else "")
        modules = gap.by_module()
        if len(gap.subjects) <= MAX_NAMES:
            yield f"  {label}: {', '.join(gap.subjects)}"
        elif is_brief:
            counts = [f"{len(names):,} in {module}" for module, names in modules.items()]
            yield f"  {label} ({len(gap.subjects):,}): {', '.join(_abridge(counts))}"
        else:
            yield f"  {label} ({len(gap.subjects):,}):"
            for module, names in modules.items():
                yield from _wrap(f"{module} ({len(names):,}): {', '.join(names)}", "    ")
    if names := coverage.unimported:
        yield from _wrap(
            f"{UNIMPORTED_LABEL}: {', '.join(_abridge(names) if is_brief else names)}", "  "
        )


def _wrap(text: str, indent: str) -> list[str]:
    return textwrap.wrap(
        text, _WIDTH, initial_indent=indent, subsequent_indent=f"{indent}  ", break_long_words=False
    )


def _recompiles(found: Recompiles, *, is_brief: bool) -> Iterator[str]:
    if found.summary:
        yield f"RECOMPILES - {found.summary}"
    if names := found.recompiling:
        shown = _abridge(names, MAX_NAMES if is_brief else len(names))
        yield from _wrap(f"compile again: {', '.join(shown)}", "  ")
    if found.unmeasured and not is_brief:
        yield f"  {NOT_MEASURED}, as {WHY_NOT}:"
        yield from _wrap(", ".join(found.unmeasured), "    ")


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
