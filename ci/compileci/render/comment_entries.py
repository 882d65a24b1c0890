"""Render one fault of the pull-request comment: in full, or as a line."""

from __future__ import annotations

from compileci.causes.plain_words import ERROR, FAILING_TEST, readable
from compileci.common.console import count
from compileci.render import commands, explanation, outline
from compileci.render.excerpts import excerpt
from compileci.render.explanation import Explanation
from compileci.render.groups import FindingGroup
from compileci.render.markup import block, link, span, spans
from compileci.results.places import without_function
from compileci.triage.model import Judgement, StandingBreak


def full_entry(
    judgement: Judgement, group: FindingGroup, log_link: str, *, lines: int, width: int
) -> str:
    """Return a fault with at most so many `lines` of its excerpt, and `width` of its cause."""
    first = group.first
    cheapest = ", the cheapest first" if first.cause and len(group.tests) > 1 else ""
    facts = [
        *([f"- {where[0].upper()}{where[1:]}"] if (where := _location(group, 5)) else []),
        f"- {count(len(group.tests), 'test')}{cheapest}: "
        + spans(group.tests, 3 if first.cause else 10),
        f"- {count(len(group.cells), 'cell')}: {spans(group.cells, 8)}",
        f"- Evidence: {span(readable(first.evidence), 500)} {log_link}".rstrip(),
    ]
    if not first.cause:
        return "\n".join(facts)
    facts.append(f"- Cause: {span(_name_cause(group), width)}")
    if others := group.other_causes:
        facts.append(f"- Other tests show it as {spans(others, 3)}")
    told = explanation.explain(judgement, group)
    parts = [f"#### {told.headline(spans(group.subjects, 2))}", _quote(told)]
    if (shown := excerpt(first.excerpt)) and shown != first.cause:
        parts.append(block(shown, lines, 300))
    if judgement.blocks(first.verdict):
        parts += [f"**Likelier cause:** {told.likelier}"] * bool(told.likelier)
        parts += [_remedy(told)]
    parts.append("\n".join(facts))
    header = outline.header_of(judgement, first)
    reruns = filter(None, [commands.rerun(header, first), commands.bisect(header, first)])
    return "\n\n".join(filter(None, [*parts, *map(command_block, reruns)]))


def command_block(line: str) -> str:
    """Return a command as a block, or "" if it is too long. A shortened one would not run."""
    return block(line, 1, 1000) if len(line) <= 1000 and "\n" not in line else ""


def _quote(told: Explanation) -> str:
    """Return the user's lines as a block, if the report has their text."""
    lines = [each for line in told.lines for each in line.describe()]
    is_telling = any(line.text or line.role != "at" for line in told.lines)
    return block("\n".join(lines), len(lines)) if is_telling else ""


def _remedy(told: Explanation) -> str:
    page = link(f"Dynamo's page for {told.break_id}", told.link)
    return f"**Usual remedy:** {told.remedy} {page}".rstrip() if told.remedy else ""


def break_entry(judgement: Judgement, found: StandingBreak) -> str:
    """Return a graph break that does not block, as an item of a list."""
    told = explanation.explain_break(judgement, found.cause)
    where = f"{span(told.lines[0].place)} {span(told.lines[0].text)}".strip() if told.lines else ""
    reach = f"in {spans(found.subjects, 3)} ({count(len(found.tests), 'test')})"
    return f"- {where} {reach}: {told.meaning}. {link(told.break_id, told.link)}".rstrip()


def cause_line(group: FindingGroup, width: int, *, with_place: bool) -> str:
    place = f" at {span(group.places[0], 120)}" if with_place and group.places else ""
    return f"- {span(_name_cause(group), width)}{place} ({group.size:,})"


def brief_line(group: FindingGroup) -> str:
    first = group.first
    told = explanation.explain_cause(first.main_cause, is_eager=first.eager)
    detail = span(_name_cause(group), 120) if told.kind in (ERROR, FAILING_TEST) else told.meaning
    where = f" {where}" if (where := _location(group, 1)) else ""
    changed = group.changed_lines
    if changed and set(changed).isdisjoint(map(without_function, group.places[:1])):
        where += f", after the change at {spans(changed, 1)}"
    return f"- **{told.kind}**{where}: {detail} ({count(group.size, 'test')})"


def known_line(group: FindingGroup) -> str:
    first = group.first
    eager = f"It {outline.EAGER_LABEL}. " if first.eager else ""
    place = f" at {spans(group.places, 1)}" if group.places else ""
    return (
        f"- {span(_name_cause(group))}{place}: "
        f"{spans(group.tests, 1)} in {spans(group.cells, 2)}. "
        f"{eager}{span(first.evidence, 500)} {link('upstream report', first.link)}"
    ).rstrip()


def _name_cause(group: FindingGroup) -> str:
    return readable(group.first.cause or "no cause")


def _location(group: FindingGroup, limit: int) -> str:
    """Return `in SUBJECTS at PLACES`, as far as they are known, with at most `limit` of each."""
    parts = [("in", spans(group.subjects, limit)), ("at", spans(group.places, limit))]
    return " ".join(f"{word} {names}" for word, names in parts if names)
